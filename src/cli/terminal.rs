//! The operator at a terminal, or the lack of one: progress, prompts, and how a run stands.

use std::io::IsTerminal;
use std::time::Duration;

use super::asking::{self, Asking};
use super::context::Context;
use super::output::{self, Format};
use super::screen;
use crate::clock::Clock;
use crate::machine::{Question, Record, Run};
use crate::model::{cut_to, printable};
use crate::notify::Notifier;
use crate::report::{self, Narrated, Narrator, Notices, Page};
use crate::runner::{self, Answer, Operator, Prompt, State, Status, WaitKind, Waiting};

pub struct Terminal {
    format: Format,
    yes: bool,
    narrator: Narrator,
    stall: Duration,
    asking: Asking,
    notices: Notices,
    notifier: Notifier,
    /// As the last command left it.
    before: Option<Status>,
    last: Option<Status>,
}

impl Terminal {
    pub fn new(context: &Context, yes: bool) -> Self {
        let before = context.folder.status::<Status>().unwrap_or_default();
        Self {
            format: context.format,
            yes,
            narrator: Narrator::default(),
            stall: context.playbook.timing.stall,
            asking: Asking::default(),
            notices: Notices::new(&context.ekslift, before.as_ref()),
            notifier: Notifier::new(&context.playbook.notify.hooks, Clock::system()),
            before,
            last: None,
        }
    }

    /// Asked each time: a container's terminal learns its size only after the process has started.
    fn is_live(&self) -> bool {
        self.format == Format::Text && screen::is_available()
    }

    fn show(&mut self, line: Option<Narrated>) {
        let Some(line) = line else { return };
        if self.format == Format::Json {
            return output::json_line(&line);
        }
        let page = line.page();
        if !page.as_str().is_empty() {
            self.asking.interrupt();
            output::progress(&page);
        }
    }

    /// Brings the live view, and whoever is to be notified, up to date.
    fn follow(&mut self, status: Status) {
        self.notices.of(&status).inspect(|notice| self.notifier.send(notice));
        for trouble in self.notifier.troubles() {
            self.asking.interrupt();
            output::note(trouble);
        }
        if self.is_live() && !self.asking.is_open() {
            screen::show(&status, status.updated_at, "Ctrl-C halts");
        }
        self.last = Some(status);
    }

    /// Takes the live view down, and sees the last notifications off.
    pub async fn close(mut self, error: Option<&runner::Error>) {
        self.asking.withdraw();
        if self.is_live() {
            screen::close(self.last.as_ref());
        }
        let stranded = match (self.last, error) {
            (Some(last), _) => Some(last).filter(|last| last.state == State::Running),
            // A scheduled `resume` that cannot even begin leaves the fence up, with nobody there to see why.
            (None, Some(runner::Error::Call(_))) if !std::io::stderr().is_terminal() => {
                self.before.filter(|before| before.state.is_open())
            }
            (None, _) => None,
        };
        if let Some((status, error)) = stranded.zip(error) {
            self.notifier.send(&self.notices.of_failure(&status, &error.to_string(), Clock::system().now()));
        }
        self.notifier.finish().await.into_iter().for_each(output::note);
    }
}

/// A pipeline's account says nothing of who started it, so `EKSLIFT_OPERATOR` can add a name.
pub fn whoami() -> String {
    const LONGEST: usize = 100;
    let user = whoami::username().unwrap_or_else(|_| "someone".into());
    let account = whoami::hostname().map_or_else(|_| user.clone(), |host| format!("{user}@{host}"));
    match std::env::var("EKSLIFT_OPERATOR").unwrap_or_default().trim() {
        "" => account,
        name => format!("{} ({account})", cut_to(LONGEST, printable(name))),
    }
}

impl Operator for Terminal {
    fn name(&self) -> String {
        whoami()
    }

    fn recorded(&mut self, record: &Record, run: &Run) {
        if run.stop().is_some() {
            self.asking.withdraw();
        }
        let line = self.narrator.event(record, run);
        self.show(line);
    }

    fn moved(&mut self, status: &Status) {
        // The next wait is moments away, and is most often the same one. Dropping it would make the view blink.
        let goes_on = |last: &Status| {
            let still_holds = |waiting: &Waiting| {
                matches!(waiting.kind, WaitKind::Work | WaitKind::Soak)
                    && waiting.until.is_some_and(|until| status.updated_at < until)
            };
            let place = |status: &Status| (status.phase, status.wave.as_ref().map(|wave| wave.number));
            let is_between_waits =
                status.state == State::Running && !status.stopping && status.waiting.is_none();
            is_between_waits && place(last) == place(status) && last.waiting.as_ref().is_some_and(still_holds)
        };
        self.follow(match self.last.clone().filter(goes_on) {
            Some(Status { waiting, blockers, .. }) => Status { waiting, blockers, ..status.clone() },
            None => status.clone(),
        });
    }

    fn waiting(&mut self, status: &Status) {
        if status.waits_for(WaitKind::Answer).is_none() {
            self.asking.withdraw();
            let line = self.narrator.wait(status, self.stall);
            self.show(line.filter(|line| !(line.is_heartbeat() && self.is_live())));
        }
        self.follow(status.clone());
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
        if self.yes || refused || !asking::is_possible() {
            let agreed = self.yes && !needs_a_person && !refused;
            if shown_anyway || !(self.yes || needs_a_person) {
                output::progress(page.end());
            }
            return if agreed { Answer::Yes(format!("{} with --yes", self.name())) } else { Answer::No };
        }

        screen::hide();
        match self.asking.ask(&mut page, question, report::name_to_type(prompt, run)) {
            Some(true) => Answer::Yes(self.name()),
            Some(false) => Answer::No,
            None => Answer::Pending,
        }
    }

    fn has_answered(&self) -> bool {
        self.asking.has_answer()
    }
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
