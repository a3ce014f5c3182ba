//! The operator of a test, who answers questions and acts when the journal reaches a point.

use std::sync::Arc;
use std::time::Duration;

use ekslift_core::journal::{Event, Record};
use ekslift_core::machine::{Prompt, Question, Run};
use ekslift_core::status::Status;
use ekslift_model::clock::Clock;
use ekslift_runner::{Answer, Frontend, Halts};
use ekslift_sim::Sim;

use crate::tests::crash_injector::CrashInjector;

/// What a hook can reach while a command is running.
#[derive(Clone)]
pub struct Hands {
    pub sim: Sim,
    pub clock: Clock,
    pub(super) halts: Halts,
    pub(super) crash_injector: Arc<CrashInjector>,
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
        self.crash_injector.crash_in(0);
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

impl Frontend for Script {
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
        if self.approves && !needs_a_person { Answer::Yes(self.name()) } else { Answer::Nobody }
    }

    fn has_answered(&self) -> bool {
        false
    }
}
