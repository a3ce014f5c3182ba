//! The operator at a terminal, or the lack of one: progress, prompts and signals.

use std::io::IsTerminal;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::termios::{QueueSelector, tcflush};
use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use super::exit::{Exit, Fault, Outcome};
use super::output::{self, Format};
use crate::clock::Clock;
use crate::machine::{Question, Record, Run};
use crate::report::{self, BOLD, Narrated, Narrator, PLAIN, Page, WARN};
use crate::runner::{self, Answer, Halts, Network, Operator, Prompt, Session, Status};

pub struct Terminal {
    format: Format,
    yes: bool,
    narrator: Narrator,
    stall: Duration,
    /// The question that is on the screen, and the thread that waits for its answer.
    asking: Option<(String, JoinHandle<String>)>,
    /// The run has moved on from that question, or something has been printed below it.
    interrupted: bool,
}

impl Terminal {
    pub fn new(context: &Context, yes: bool) -> Self {
        let (format, stall) = (context.format, context.playbook.timing.stall);
        Self { format, yes, narrator: Narrator::default(), stall, asking: None, interrupted: false }
    }

    fn show(&mut self, line: Option<Narrated>) {
        let Some(line) = line else { return };
        if self.format == Format::Json {
            return output::json_line(&line);
        }
        let page = line.page();
        if self.asking.is_some()
            && !page.as_str().is_empty()
            && !std::mem::replace(&mut self.interrupted, true)
        {
            output::progress(Page::default().end());
        }
        output::progress(&page);
    }
}

pub fn whoami() -> String {
    let user = whoami::username().unwrap_or_else(|_| "someone".into());
    whoami::hostname().map_or_else(|_| user.clone(), |host| format!("{user}@{host}"))
}

impl Operator for Terminal {
    fn name(&self) -> String {
        whoami()
    }

    fn recorded(&mut self, record: &Record, run: &Run) {
        let line = self.narrator.event(record, run);
        self.show(line);
    }

    fn waiting(&mut self, status: &Status) {
        if self.asking.is_none() {
            let line = self.narrator.wait(status, self.stall);
            self.show(line);
        }
    }

    fn ask(&mut self, prompt: &Prompt, run: &Run) -> Answer {
        let mut page = Page::default();
        let question = report::prompt(page.end(), prompt, run);
        let (needs_a_person, shown_anyway) = match prompt {
            Prompt::ClearHalt | Prompt::Machine(Question::DeleteUnready(_)) => (true, false),
            Prompt::Machine(Question::Approve(_)) => (false, false),
            Prompt::Rollback(..) | Prompt::Abort(_) => (false, true),
        };
        let refused = matches!(prompt, Prompt::Rollback(_, plan) if plan.is_blocked());
        if self.yes || refused || !(std::io::stdin().is_terminal() && std::io::stderr().is_terminal()) {
            let agreed = self.yes && !needs_a_person && !refused;
            if shown_anyway || !(self.yes || needs_a_person) {
                output::progress(page.end());
            }
            return if agreed { Answer::Yes(format!("{} with --yes", self.name())) } else { Answer::No };
        }

        let (asked, reader) = match self.asking.take() {
            Some((asked, reader)) if asked == question && reader.is_finished() => {
                let line = reader.join().unwrap_or_default();
                output::progress(Page::default().end());
                let agreed = ["y", "yes"].contains(&line.trim().to_lowercase().as_str());
                return if agreed { Answer::Yes(self.name()) } else { Answer::No };
            }
            Some((asked, reader)) if !reader.is_finished() => (asked == question, reader),
            // An answer to some other question is no answer to this one.
            _ => (false, read_answer()),
        };
        if std::mem::take(&mut self.interrupted) || !asked {
            output::progress(page.put(BOLD, &question).put(PLAIN, " [y/N] "));
        }
        self.asking = Some((question, reader));
        Answer::Pending
    }

    fn has_answered(&self) -> bool {
        !self.interrupted && self.asking.as_ref().is_some_and(|(_, reader)| reader.is_finished())
    }
}

fn read_answer() -> JoinHandle<String> {
    // A key pressed during the last long wait must not answer a question that nobody has seen.
    let _ = tcflush(std::io::stdin(), QueueSelector::IFlush);
    std::thread::spawn(|| std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default())
}

/// Ctrl-C, SIGTERM and the terminal's closing halt the run. A second Ctrl-C exits at once.
fn halt_on_signals(halts: Halts, ekslift: String) -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Under `nohup`, stderr is no terminal, and the hang-up has to stay ignored.
    let mut hangup = std::io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
    tokio::spawn(async move {
        let reason = tokio::select! {
            _ = interrupt.recv() => "Ctrl-C",
            _ = terminate.recv() => "SIGTERM",
            Some(()) = async { hangup.as_mut()?.recv().await } => "its terminal closed",
        };
        halts.signal(&whoami(), reason);
        output::progress(
            Page::default()
                .end()
                .line(WARN, "Halting. Ctrl-C again exits at once, perhaps before the fence is back."),
        );
        interrupt.recv().await;
        output::progress(Page::default().end());
        output::next(format_args!("`{ekslift} halt --reason TEXT` makes sure of the fence"));
        std::process::exit(128 + SignalKind::interrupt().as_raw_value());
    });
    Ok(())
}

/// Opens the store and does `work` in a session, with progress on the terminal.
pub async fn in_session(
    context: &Context,
    network: Network,
    yes: bool,
    work: impl AsyncFnOnce(&mut Session) -> Result<Run, runner::Error>,
) -> Result<Run, Fault> {
    let mut store = context.folder.open()?;
    for repair in store.repairs() {
        output::progress(Page::default().put(WARN, "repaired").line(PLAIN, format_args!(": {repair}")));
    }
    let (halts, mut terminal) = (Halts::in_folder(context.folder.clone()), Terminal::new(context, yes));
    halt_on_signals(halts.clone(), context.ekslift.clone())?;
    Ok(work(&mut Session::new(
        &context.playbook,
        &context.versions,
        network,
        &mut store,
        &mut terminal,
        halts,
    ))
    .await?)
}

/// Says how a command has left the run, and last of all what to do next.
pub fn conclude(context: &Context, run: &Run, clock: &Clock) -> Outcome {
    show_outcome(context, &Status::of(run, clock.now()));
    Ok(Exit::of_run(run))
}

pub fn show_outcome(context: &Context, status: &Status) {
    if context.format == Format::Text {
        let mut page = Page::default();
        report::outcome(&mut page, status);
        output::progress(Page::default().end());
        output::result(&page);
    }
    show_next_moves(context, status);
}

/// A run that this folder does not hold has to be taken over first.
pub fn show_next_moves(context: &Context, status: &Status) {
    let Some(mut moves) = report::next_moves(status, &context.ekslift) else { return };
    if context.folder.runs().is_ok_and(|runs| !runs.contains(&status.run)) {
        for command in ["resume", "rollback"].map(|command| format!("`{} {command}", context.ekslift)) {
            moves = moves.replace(&command, &format!("{command} --take-over"));
        }
    }
    output::next(moves);
}
