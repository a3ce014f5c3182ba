//! The commands that a test can give, and how one ended.

use ekslift_core::journal::{Event, Limits, Reason, Record, Stop};
use ekslift_core::machine::Run;
use ekslift_model::upgrade::{Phase, Scope};
use ekslift_report::Narrator;
use ekslift_runner::{Launch, Resume};

use crate::Exit;

#[derive(Clone, Copy)]
pub enum Command {
    Run(Limits),
    Resume(Resume),
    Rollback {
        scope: Option<Scope>,
        delete_unready: bool,
        take_over: bool,
    },
    /// With `--wait`.
    Stay(Launch),
    Abort,
    HaltFromOutside,
}

impl Command {
    pub const RUN: Self = Self::Run(Limits { until: None, not_after: None });
    pub const RESUME: Self = Self::resume(false, false);
    pub const CLEAR_HALT: Self = Self::resume(true, false);
    pub const TAKE_OVER: Self = Self::resume(false, true);
    pub const ROLLBACK: Self = Self::Rollback { scope: None, delete_unready: false, take_over: false };
    pub const ROLLBACK_DELETING: Self =
        Self::Rollback { scope: None, delete_unready: true, take_over: false };

    const fn resume(clear_halt: bool, take_over: bool) -> Self {
        Self::Resume(Resume { limits: Limits { until: None, not_after: None }, clear_halt, take_over })
    }

    pub fn until(phase: Phase) -> Self {
        Self::Run(Limits { until: Some(phase), not_after: None })
    }

    pub fn rollback(scope: Scope) -> Self {
        Self::Rollback { scope: Some(scope), delete_unready: false, take_over: false }
    }
}

/// How a command ended.
pub struct Ended {
    /// `None` if it was killed.
    pub exit: Option<Exit>,
    pub error: Option<String>,
    pub stop: Option<Stop>,
    pub(super) records: Vec<Record>,
}

impl Ended {
    #[track_caller]
    pub fn exits(self, exit: Exit) -> Self {
        assert_eq!(self.exit, Some(exit), "{}", self.story());
        self
    }

    #[track_caller]
    pub fn was_killed(self) {
        assert_eq!(self.exit, None, "{}", self.story());
    }

    #[track_caller]
    pub fn stops(self, exit: Exit, reason: Reason) -> Stop {
        assert_eq!(
            (self.exit, self.stop.as_ref().map(|stop| stop.reason)),
            (Some(exit), Some(reason)),
            "{}",
            self.story()
        );
        self.stop.unwrap()
    }

    #[track_caller]
    pub fn halts(self, reason: Reason) -> Stop {
        self.stops(Exit::Halted, reason)
    }

    pub fn story(&self) -> String {
        let mut narrator = Narrator::default();
        let line = |end: usize| {
            let run = Run::replay(&self.records[..=end]).unwrap();
            narrator.event(&self.records[end], &run).map(|line| match &self.records[end].event {
                Event::Excused { blockers } => format!(
                    "{} {} {:?}\n",
                    line.time.strftime("%T"),
                    line.message,
                    blockers.iter().map(|it| &it.message).collect::<Vec<_>>()
                ),
                _ => format!("{} {}\n", line.time.strftime("%T"), line.message),
            })
        };
        format!(
            "\n{}{:#?}\n{:?}",
            (0..self.records.len()).filter_map(line).collect::<String>(),
            self.stop,
            self.error
        )
    }
}
