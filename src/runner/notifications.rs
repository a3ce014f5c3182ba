//! Tells the playbook's webhooks when a run's state changes.

use ekslift_adapters::notify::Notifier;
use ekslift_core::status::{State, Status};
use ekslift_model::clock::Clock;
use ekslift_playbook::Settings;
use ekslift_report::Notices;

use crate::error::Error;

/// The notifications of one command. They go out in the background, and a failure to send never delays the run.
pub struct Notifications {
    notices: Notices,
    notifier: Notifier,
    clock: Clock,
    /// The run's status as the previous command left it.
    before: Option<Status>,
}

impl Notifications {
    /// `ekslift` is the command with its global flags, for the next moves that a notice suggests.
    pub fn new(settings: &Settings, ekslift: &str, before: Option<Status>, clock: Clock) -> Self {
        let notices = Notices::new(ekslift, before.as_ref(), settings.timing.poll * 12);
        Self { notices, notifier: Notifier::new(&settings.notify.hooks, clock.clone()), clock, before }
    }

    /// Sends the notices that this status calls for. Returns the errors of the sends that have failed so far.
    pub fn follow(&mut self, status: &Status) -> Vec<String> {
        self.notices.of(status).iter().for_each(|notice| self.notifier.send(notice));
        self.notifier.take_errors()
    }

    /// Reports an error that leaves the run with no runner, and waits for the last notices to go out.
    pub async fn finish(
        mut self,
        last: Option<Status>,
        error: Option<&Error>,
        is_attended: bool,
    ) -> Vec<String> {
        let stranded = match (last, error) {
            (Some(last), _) => Some(last).filter(|last| last.state == State::Running),
            // Notify if an unattended `resume` cannot even start: the fence stays up, and nobody sees the error.
            (None, Some(Error::Call(_))) if !is_attended => {
                self.before.filter(|before| before.state.is_open())
            }
            (None, _) => None,
        };
        if let Some((status, error)) = stranded.zip(error) {
            self.notifier.send(&self.notices.of_failure(&status, &error.to_string(), self.clock.now()));
        }
        self.notifier.finish().await
    }
}
