//! The operator of a test, who answers questions and acts when the journal reaches a point.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Clock;
use crate::machine::{Event, Question, Record, Run};
use crate::runner::{Answer, Halts, Operator, Prompt, Status};
use crate::sim::Sim;
use crate::tests::fuse::Fuse;

/// What a hook can reach while a command is running.
#[derive(Clone)]
pub struct Hands {
    pub sim: Sim,
    pub clock: Clock,
    pub(super) halts: Halts,
    pub(super) fuse: Arc<Fuse>,
}

impl Hands {
    pub fn halt(&self) {
        self.halts.signal("the operator", "a test");
    }

    pub fn forget_halt(&self) {
        self.halts.clear().unwrap();
    }

    /// At its next write.
    pub fn kill(&self) {
        self.fuse.blow_in(0);
    }

    pub fn later(&self, delay: Duration, act: impl FnOnce(&Hands) + Send + 'static) {
        let hands = self.clone();
        tokio::spawn(async move {
            hands.clock.sleep(delay).await;
            act(&hands);
        });
    }
}

type Act = Box<dyn FnOnce(&Hands)>;
type Trigger = Box<dyn Fn(&Event, &Run) -> bool>;

/// An operator who approves everything, as `--yes` does.
pub struct Script {
    pub(super) hands: Hands,
    pub(super) hooks: Vec<(Trigger, Act)>,
    pub approves: bool,
    pub asked: Vec<Question>,
    pub waits: Vec<Status>,
}

impl Script {
    pub(super) fn new(hands: Hands) -> Self {
        Self { hands, hooks: Vec::new(), approves: true, asked: Vec::new(), waits: Vec::new() }
    }
}

impl Operator for Script {
    fn name(&self) -> String {
        "the operator".into()
    }

    fn recorded(&mut self, record: &Record, run: &Run) {
        for (_, act) in
            self.hooks.extract_if(.., |(trigger, _)| trigger(&record.event, run)).collect::<Vec<_>>()
        {
            act(&self.hands);
        }
    }

    fn waiting(&mut self, status: &Status) {
        self.waits.push(status.clone());
    }

    fn ask(&mut self, prompt: &Prompt, _: &Run) -> Answer {
        if let Prompt::Machine(question) = prompt {
            self.asked.push((*question).clone());
        }
        let needs_a_person =
            matches!(prompt, Prompt::ClearHalt | Prompt::Machine(Question::DeleteUnready(_)));
        if self.approves && !needs_a_person { Answer::Yes(self.name()) } else { Answer::No }
    }

    fn has_answered(&self) -> bool {
        false
    }
}
