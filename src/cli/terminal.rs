//! The command line's frontend for a run, with or without a terminal: progress, prompts and the final status.

use std::io::IsTerminal;
use std::time::Duration;

use ekslift_core::journal::Record;
use ekslift_core::machine::{Prompt, Question, Run};
use ekslift_core::status::{State, Status, WaitKind, Waiting};
use ekslift_model::clock::Clock;
use ekslift_model::text::{cut_to, printable};
use ekslift_report::{Narrated, Narrator, Page};
use ekslift_runner::{Answer, Frontend, Notifications};

use super::context::Context;
use super::output::Format;
use super::prompt::TerminalPrompt;
use super::{output, prompt, screen};

/// The CLI's `Frontend`: it prints a run's progress, asks for approvals and sends notifications.
pub struct Terminal {
    format: Format,
    yes: bool,
    narrator: Narrator,
    stall: Duration,
    asking: TerminalPrompt,
    notifications: Notifications,
    last: Option<Status>,
    /// The question that has been printed with nobody to answer it, since the last record.
    is_question_printed: bool,
}

impl Terminal {
    pub fn new(context: &Context, yes: bool) -> Self {
        let in_cluster =
            context.cluster.open.as_ref().map(|open| open.status(&context.playbook, Clock::system().now()));
        let here = context.state_dir.status::<Status>().unwrap_or_default();
        let before = in_cluster.into_iter().chain(here).max_by_key(|status| status.updated_at);
        Self {
            format: context.format,
            yes,
            narrator: Narrator::default(),
            stall: context.playbook.timing.stall,
            asking: TerminalPrompt::default(),
            notifications: Notifications::new(&context.playbook, &context.ekslift, before, Clock::system()),
            last: None,
            is_question_printed: false,
        }
    }

    /// Whether the live view is in use. Never cached: a container's terminal gets its size after the process starts.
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
        for error in self.notifications.follow(&status) {
            self.asking.interrupt();
            output::note(error);
        }
        if self.is_live() && !self.asking.is_open() {
            screen::show(&status, status.updated_at, "Ctrl-C halts");
        }
        self.last = Some(status);
    }

    /// Takes the live view down, and waits for the last notifications to be sent.
    pub async fn close(mut self, error: Option<&ekslift_runner::Error>) {
        self.asking.withdraw();
        if self.is_live() {
            screen::close(self.last.as_ref());
        }
        let errors = self.notifications.finish(self.last, error, std::io::stderr().is_terminal()).await;
        errors.into_iter().for_each(output::note);
    }
}

/// Who is running this command, as `user@host`. A pipeline's account does not say who started it, so
/// `EKSLIFT_OPERATOR` can add a name.
pub fn whoami() -> String {
    const LONGEST: usize = 100;
    let user = whoami::username().unwrap_or_else(|_| "someone".into());
    let account = whoami::hostname().map_or_else(|_| user.clone(), |host| format!("{user}@{host}"));
    match std::env::var("EKSLIFT_OPERATOR").unwrap_or_default().trim() {
        "" => account,
        name => format!("{} ({account})", cut_to(LONGEST, printable(name))),
    }
}

impl Frontend for Terminal {
    fn name(&self) -> String {
        whoami()
    }

    fn recorded(&mut self, record: &Record, run: &Run) {
        if run.stop().is_some() {
            self.asking.withdraw();
        }
        self.is_question_printed &= !record.event.is_progress();
        let line = self.narrator.event(record, run);
        self.show(line);
    }

    fn note(&mut self, text: &str) {
        output::note(text);
    }

    fn moved(&mut self, status: &Status) {
        // Between two waits, keep showing the last one. The next is usually the same, so the view would blink.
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
        if status.waits_for(WaitKind::Answer).is_none() || !prompt::is_possible() {
            self.asking.withdraw();
            let line = self.narrator.wait(status, self.stall);
            self.show(line.filter(|line| !(line.is_heartbeat() && self.is_live())));
        }
        self.follow(status.clone());
    }

    fn ask(&mut self, prompt: &Prompt, run: &Run) -> Answer {
        let mut page = Page::default();
        let question = ekslift_report::prompt(page.end(), prompt, run);
        let (needs_a_person, shown_anyway) = match prompt {
            Prompt::ClearHalt | Prompt::Machine(Question::DeleteUnready(_)) => (true, false),
            Prompt::Machine(Question::Approve(_)) => (false, false),
            Prompt::Rollback(..) | Prompt::Abort(_) => (false, true),
        };
        let refused = matches!(prompt, Prompt::Rollback(_, plan) if plan.is_blocked());
        let is_reserved =
            matches!(prompt, Prompt::Machine(Question::Approve(it)) if run.needs_person_for(it));
        let yes = self.yes && !is_reserved;
        if yes || refused || !prompt::is_possible() {
            if shown_anyway
                || !(yes || needs_a_person || std::mem::replace(&mut self.is_question_printed, true))
            {
                output::progress(page.end());
            }
            let agreed = yes && !needs_a_person && !refused;
            return if agreed { Answer::Yes(format!("{} with --yes", self.name())) } else { Answer::Nobody };
        }

        screen::hide();
        match self.asking.ask(&mut page, question, ekslift_report::name_to_type(prompt, run)) {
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
        ekslift_report::outcome(&mut page, status);
        output::progress(Page::default().end());
        output::result(&page);
    }
    show_next_moves(context, status);
}

/// Prints the commands to give next, with `--take-over` if this state directory does not have the run.
pub fn show_next_moves(context: &Context, status: &Status) {
    if let Some(moves) =
        ekslift_report::next_moves(status, &context.ekslift, is_held_elsewhere(context, status))
    {
        output::next(moves);
    }
}

/// Whether going on with the run from this state directory takes `--take-over`.
pub fn is_held_elsewhere(context: &Context, status: &Status) -> bool {
    let here = context.state_dir.status::<Status>().unwrap_or_default();
    match here {
        Some(here) if here.run == status.run => {
            here.holder.zip(status.holder.as_ref()).is_some_and(|(a, b)| a != *b)
        }
        _ => context.state_dir.runs().is_ok_and(|runs| !runs.contains(&status.run)),
    }
}
