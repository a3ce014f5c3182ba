//! Exit codes, and the one place where errors and the states of a run become them.

use std::process::ExitCode;

use serde_json::json;

use super::output::{self, Format};
use crate::aws::ConfigError;
use crate::machine::{self, Reason, Run};
use crate::model::{Failure, FailureKind, Finding, cause_chain};
use crate::playbook::{Diagnostic, PlaybookError};
use crate::report::{BAD, PLAIN, Page};
use crate::runner;
use crate::sim::{ScenarioError, ServeError};
use crate::store::StoreError;

pub const CODES: &str = "\
Exit codes:
  0  did what was asked        4  halted
  1  unexpected error          5  paused for an approval, a window or a time limit
  2  bad usage or input        6  credentials need renewing
  3  blocked by a finding      7  another runner holds the run";

pub type Outcome = Result<Exit, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Unexpected = 1,
    BadInput = 2,
    Blocked = 3,
    Halted = 4,
    Paused = 5,
    Credentials = 6,
    Held = 7,
}

impl Exit {
    pub fn of_run(run: &Run) -> Self {
        let automatic = run.rollback.is_some_and(|request| request.automatic);
        match run.stop().map(|stop| stop.reason) {
            None if automatic && run.outcome == Some(machine::Outcome::RolledBack) => Self::Halted,
            None if run.outcome == Some(machine::Outcome::Done) && run.has_failed_verification() => {
                Self::Blocked
            }
            None | Some(Reason::Until | Reason::ImagesPinned) => Self::Done,
            Some(Reason::Approval | Reason::TimeLimit | Reason::Window) => Self::Paused,
            Some(Reason::Blocked) => Self::Blocked,
            Some(Reason::Credentials) => Self::Credentials,
            Some(_) => Self::Halted,
        }
    }

    pub fn of_findings(findings: &[Finding]) -> Self {
        if findings.iter().any(Finding::holds_run) { Self::Blocked } else { Self::Done }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// A command's failure: the cause, and the next move.
#[derive(Debug)]
pub struct Fault {
    pub exit: Exit,
    pub message: String,
    hint: Option<String>,
    diagnostics: Vec<Diagnostic>,
}

impl Fault {
    pub fn new(exit: Exit, message: impl ToString, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..Self::bare(exit, message.to_string()) }
    }

    /// For a fault of another cluster's run, whose hint must not be pasted with this one's playbook.
    pub fn of_another_cluster(mut self) -> Self {
        if let Some(hint) = self.hint.as_mut().filter(|hint| hint.contains("`ekslift ")) {
            *hint = format!("with the other cluster's playbook: {}", hint.replace("`ekslift ", "`"));
        }
        self
    }

    fn bare(exit: Exit, message: String) -> Self {
        Self { exit, message, hint: None, diagnostics: Vec::new() }
    }

    /// `ekslift` is the command with its global flags, so that what the hint names can be pasted.
    pub fn report(mut self, format: Format, ekslift: &str) -> Exit {
        self.hint = self.hint.map(|hint| hint.replace("`ekslift ", &format!("`{ekslift} ")));
        if format == Format::Json {
            let Self { message, hint, diagnostics, .. } = &self;
            output::json_line(
                &json!({ "event": "error", "error": message, "hint": hint, "diagnostics": diagnostics }),
            );
        }
        output::diagnostics(&self.diagnostics);
        let mut page = Page::default();
        page.put(BAD, "error");
        // A parser's message can quote several lines of its input.
        for (index, line) in self.message.lines().enumerate() {
            page.line(PLAIN, format_args!("{}{line}", if index == 0 { ": " } else { "  " }));
        }
        output::progress(&page);
        if let Some(hint) = &self.hint {
            output::next(hint);
        }
        self.exit
    }
}

impl From<PlaybookError> for Fault {
    fn from(error: PlaybookError) -> Self {
        let message = format!("the playbook has {}", crate::model::count(error.diagnostics.len(), "error"));
        let hint = "follow the help above; `ekslift validate` checks the playbook offline";
        Self { diagnostics: error.diagnostics, ..Self::new(Exit::BadInput, message, hint) }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        let (exit, then) = match failure.kind {
            FailureKind::Credentials => (Exit::Credentials, "; `ekslift resume` then continues an open run"),
            FailureKind::NotFound | FailureKind::Refused | FailureKind::Offline => (Exit::BadInput, ""),
            FailureKind::Denied => (Exit::Blocked, ""),
            FailureKind::Busy | FailureKind::Transient => (Exit::Unexpected, ""),
        };
        Self::new(exit, &failure, failure.fix() + then)
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        let (exit, then) = match error {
            StoreError::Locked { .. } => (Exit::Held, "; if it hangs, killing its process is safe"),
            StoreError::NewerFormat { .. } => (Exit::BadInput, ""),
            _ => (Exit::Unexpected, ""),
        };
        Self::new(exit, &error, error.hint() + then)
    }
}

impl From<runner::Error> for Fault {
    fn from(error: runner::Error) -> Self {
        use runner::Error::*;
        match error {
            Store(error) => error.into(),
            Call(failure) => failure.into(),
            Journal(error) => error.into(),
            Misfit { message, hint } => Self::new(Exit::BadInput, message, hint),
            Held { message, hint } => Self::new(Exit::Held, message, hint),
            Blocked => Self::new(Exit::Blocked, error, "mend or waive it, or choose a smaller `--scope`"),
            NotApproved => {
                Self::new(Exit::Paused, error, "to approve it, answer `y` at a terminal, or add `--yes`")
            }
        }
    }
}

impl From<machine::IllegalEvent> for Fault {
    fn from(error: machine::IllegalEvent) -> Self {
        let hint = "report this as a fault in ekslift; to go on, move the state folder aside \
                    and run `ekslift resume --take-over`";
        Self::new(Exit::Unexpected, error, hint)
    }
}

impl From<ConfigError> for Fault {
    fn from(error: ConfigError) -> Self {
        Self::new(Exit::BadInput, &error, error.hint())
    }
}

impl From<ScenarioError> for Fault {
    fn from(error: ScenarioError) -> Self {
        Self::bare(Exit::BadInput, cause_chain(&error))
    }
}

impl From<ServeError> for Fault {
    fn from(error: ServeError) -> Self {
        let ours = matches!(error, ServeError::Listen(_) | ServeError::Certificate(_));
        Self::bare(if ours { Exit::Unexpected } else { Exit::BadInput }, cause_chain(&error))
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::bare(Exit::Unexpected, cause_chain(&error))
    }
}
