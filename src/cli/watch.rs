//! `ekslift status --watch`: someone else's run, in the live view or line by line.

use std::io::IsTerminal;
use std::time::Duration;

use ekslift_core::status::{State, Status};
use ekslift_model::clock::Clock;
use ekslift_report::{DIM, PLAIN, Page, live};
use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use super::exit::Outcome;
use super::output::Format;
use super::terminal::{show_next_moves, show_outcome};
use super::{output, screen, status};
use crate::{CliError, Exit};

/// The longest poll interval while the runner is on this machine, since its status file is cheap to read.
const LOCAL_POLL: Duration = Duration::from_secs(1);

pub async fn follow(context: &Context, first: Status) -> Outcome {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let last = tokio::select! {
        last = until_it_stops(Watcher { context, told: None }, first) => last,
        _ = interrupt.recv() => Ok(None),
        _ = terminate.recv() => Ok(None),
    };
    if is_live(context) {
        screen::close(last.as_ref().ok().and_then(Option::as_ref));
    }
    match (last?, context.format) {
        (Some(last), Format::Text) => show_outcome(context, &last),
        (Some(last), Format::Json) => {
            output::json_line(&last);
            show_next_moves(context, &last);
        }
        (None, _) => {}
    }
    Ok(Exit::Done)
}

fn is_live(context: &Context) -> bool {
    context.format == Format::Text && std::io::stdout().is_terminal() && screen::is_available()
}

/// Follows the run, and returns its last status. `None` if the run has closed elsewhere, or stdout has closed.
async fn until_it_stops(mut watcher: Watcher<'_>, mut status: Status) -> Result<Option<Status>, CliError> {
    let (context, clock) = (watcher.context, Clock::system());
    let mut last_error = None;
    while status.state == State::Running {
        watcher.tell(&status, clock.now());
        if output::is_unread() {
            return Ok(None);
        }
        let poll = context.playbook.timing.poll;
        clock.sleep(if context.state_dir.runner_alive() { poll.min(LOCAL_POLL) } else { poll }).await;
        match status::current(context).await {
            Ok(Some((next, _))) if next.continues(&status.run) => (status, last_error) = (next, None),
            Ok(_) => {
                output::note(format_args!("run {} has closed; its own state folder knows how", status.run));
                return Ok(None);
            }
            // Keep watching: the API server can be briefly unavailable during a control-plane upgrade.
            Err(error) if error.exit == Exit::Unexpected => {
                if last_error.replace(error.message.clone()).is_none() {
                    output::note(format_args!("{}; still watching", error.message));
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Some(status))
}

struct Watcher<'a> {
    context: &'a Context,
    /// The status that was last printed, the word that summed it up, and when.
    told: Option<(Status, &'static str, Timestamp)>,
}

impl Watcher<'_> {
    fn tell(&mut self, status: &Status, now: Timestamp) {
        let is_live = is_live(self.context);
        if is_live {
            screen::show(status, now, "Ctrl-C stops watching");
        }
        let (style, word) = live::assessment(status, now);
        let (format, stall) = (self.context.format, self.context.playbook.timing.stall);
        if let Some((told, told_word, at)) = &self.told {
            let is_due = !is_live && now.duration_since(*at) >= ekslift_report::heartbeat(stall);
            if !is_due && word == *told_word && !has_changed(told, status, format) {
                return;
            }
        }
        let is_first = self.told.replace((status.clone(), word, now)).is_none();
        if format == Format::Json {
            return output::json_line(status);
        }
        let mut page = Page::default();
        if is_first && !is_live {
            ekslift_report::status(&mut page, status, now);
            page.end();
        }
        page.put(DIM, now.strftime("%H:%M:%S  ")).put(style, format_args!("{word:12}"));
        let on = waits_for(status).map(|on| format!(": waiting for {on}")).unwrap_or_default();
        page.put(PLAIN, format_args!("{}{on}", status.phase));
        output::result(page.line(DIM, if is_live { String::new() } else { live::outlook(status) }));
    }
}

fn waits_for(status: &Status) -> Option<&str> {
    status.waiting.as_ref().map(|waiting| &*waiting.on)
}

/// Timestamps do not count, so a heartbeat is no change. In text, nor is the moment between two waits.
fn has_changed(old: &Status, new: &Status, format: Format) -> bool {
    let has_moved_on = waits_for(old) != waits_for(new);
    old.phase != new.phase
        || match format {
            Format::Text => has_moved_on && new.waiting.is_some(),
            Format::Json => {
                has_moved_on || old.blockers != new.blockers || old.pools != new.pools || old.wave != new.wave
            }
        }
}
