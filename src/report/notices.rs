//! Decides which statuses are worth a notification, so that each event is sent only once.

use ekslift_core::journal::Reason;
use ekslift_core::status::{State, Status, WaitKind};
use ekslift_model::RunId;
use ekslift_model::upgrade::{Cause, Phase};
use ekslift_playbook::{Notice, Topic};

use crate::page::between;
use crate::status;

const MOST_BLOCKERS: usize = 20;

/// The identity of a notification: two statuses with the same run, topic, phase and detail are sent only once.
type News = (RunId, Topic, Phase, String);

/// The source of a run's notifications, which remembers the last one so as not to repeat it.
pub struct Notices {
    /// The `ekslift` command with its global flags, for suggesting what to run next.
    ekslift: String,
    told: Option<News>,
}

impl Notices {
    /// `before` is the status that the last command left, so that a scheduled `resume` which only pauses again sends
    /// nothing.
    pub fn new(ekslift: &str, before: Option<&Status>) -> Self {
        Self { ekslift: ekslift.into(), told: before.filter(|it| it.state != State::Running).and_then(news) }
    }

    pub fn of(&mut self, status: &Status) -> Option<Notice> {
        let Some(news) = news(status) else {
            // The run is working again. Forget the last notification, so that the same stop is reported if it recurs.
            if status.waiting.is_some() && !status.stopping {
                self.told = None;
            }
            return None;
        };
        let topic = news.1;
        (self.told.replace(news.clone()) != Some(news)).then(|| self.notice(topic, status, message(status)))
    }

    /// The notification for an error that the runner could not record as a halt.
    pub fn of_failure(&self, last: &Status, error: &str, now: jiff::Timestamp) -> Notice {
        let status = Status { updated_at: now, ..last.clone() }.with_runner(false);
        self.notice(Topic::Halt, &status, format!("the runner stopped at {}: {error}", status.phase))
    }

    fn notice(&self, event: Topic, status: &Status, message: String) -> Notice {
        Notice {
            event,
            time: status.updated_at,
            run: status.run.clone(),
            cluster: status.cluster.clone(),
            from: status.from,
            to: status.to,
            hop: status.hop.as_ref().map(|hop| hop.number),
            hops: status.hop.as_ref().map(|hop| hop.of),
            ticket: status.ticket.clone(),
            state: status.state.into_str(),
            phase: status.phase,
            message,
            blockers: status.blockers.iter().take(MOST_BLOCKERS).cloned().collect(),
            next: status::next_moves(status, &self.ekslift, false),
        }
    }
}

fn news(status: &Status) -> Option<News> {
    let why = || status.message.clone().unwrap_or_default();
    let (topic, detail) = match (status.state, status.reason) {
        (State::Done | State::RolledBack | State::Aborted, _) => (Topic::Finish, status.state.to_string()),
        (State::Running, _) if status.hop.as_ref().is_some_and(|hop| hop.leads_on) => {
            (Topic::Hop, String::new())
        }
        (State::Halted, _) => (Topic::Halt, why()),
        (State::Paused, Some(Reason::Approval)) => (Topic::Approval, String::new()),
        // Compare the resume time and not the message, which changes as it counts the minutes down.
        (State::Paused, Some(Reason::Window)) => (Topic::Pause, format!("{:?}", status.resume_at)),
        (State::Paused, _) => (Topic::Pause, why()),
        _ if status.waits_for(WaitKind::Answer).is_some() => (Topic::Approval, String::new()),
        _ if awaits_owner(status) && status.waits_for(WaitKind::Work).is_some() => {
            (Topic::Approval, status.waiting.as_ref()?.on.clone())
        }
        _ => (Topic::Stall, status.waits_for(WaitKind::Stall)?.since.to_string()),
    };
    Some((status.run.clone(), topic, status.phase, detail))
}

/// Whether the run is waiting for a change under the `external` driver. Like an approval, that needs a person to act.
fn awaits_owner(status: &Status) -> bool {
    status.blockers.iter().any(|blocker| blocker.cause == Cause::Owner)
}

fn message(status: &Status) -> String {
    let (phase, now) = (status.phase, status.updated_at);
    let waiting = if status.state == State::Running { status.waiting.as_ref() } else { None };
    match waiting {
        Some(waiting) if waiting.kind == WaitKind::Answer => {
            let is_first = status.hop.as_ref().is_some_and(|hop| hop.can_step_back);
            let ends = is_first.then(|| format!("; it ends the way back to {}", status.from.previous()));
            format!("{phase} needs approval, at the terminal where it is running{}", ends.unwrap_or_default())
        }
        Some(waiting) if waiting.kind != WaitKind::Stall => format!("{phase} is waiting for {}", waiting.on),
        Some(waiting) => {
            let limit = waiting.until.map(|until| format!(", and giving up in {}", between(now, until)));
            let waited = between(waiting.since, now);
            format!(
                "stalled at {phase}: waiting for {}, {waited} so far{}",
                waiting.on,
                limit.unwrap_or_default()
            )
        }
        None if status.hop.as_ref().is_some_and(|hop| hop.leads_on) => {
            status.message.clone().unwrap_or_default()
        }
        None => format!("{}{}", status.state, status::detail(status)),
    }
}
