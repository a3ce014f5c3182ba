//! Pauses and halts. Both put the fence back, and say what they could not stop.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::{Course, Decision, HaltRequest, Timer, UpdateIntent, UpdateProgress};
use crate::model::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: Reason,
    /// The halt that a person's own came on top of.
    pub after: Option<Reason>,
    pub message: String,
    pub blockers: Vec<Blocker>,
    pub in_flight: Vec<Blocker>,
    /// Why the fence could not be checked or put back.
    pub unconfirmed: Option<Blocker>,
    /// When the window opens that a pause is waiting for.
    #[serde(default)]
    pub resume_at: Option<jiff::Timestamp>,
}

spelled! {
    pub enum Reason {
        Until = "until",
        Approval = "approval",
        TimeLimit = "time-limit",
        /// The next step does not fit the playbook's `schedule`.
        Window = "window",
        Blocked = "blocked",
        Credentials = "credentials",
        /// A person asked.
        Requested = "requested",
        /// A gate or an add-on update.
        Failed = "failed",
        BadImage = "bad-image",
        ControlPlaneFailed = "control-plane-failed",
        /// Something outside the run stands in its way. Nothing says that the upgrade is bad.
        Stalled = "stalled",
        ImagesChanged = "images-changed",
        /// A rollback of the images alone is done.
        ImagesPinned = "images-pinned",
    }
}

impl Reason {
    pub fn is_halt(self) -> bool {
        !matches!(
            self,
            Self::Until | Self::Approval | Self::TimeLimit | Self::Window | Self::Blocked | Self::Credentials
        )
    }
}

impl Stop {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            after: None,
            message: message.into(),
            blockers: Vec::new(),
            in_flight: Vec::new(),
            unconfirmed: None,
            resume_at: None,
        }
    }

    pub fn because(self, blockers: Vec<Blocker>) -> Self {
        Self { blockers, ..self }
    }

    /// This stop on top of `earlier`. A person's halt keeps what an earlier halt had found.
    pub fn over(&self, earlier: Option<&Self>) -> Self {
        match earlier.filter(|earlier| self.reason == Reason::Requested && earlier.reason.is_halt()) {
            Some(earlier) => Self {
                after: earlier.after.or(Some(earlier.reason)),
                message: format!("{}; then {}", earlier.message, self.message),
                blockers: earlier.blockers.clone(),
                ..self.clone()
            },
            None => self.clone(),
        }
    }

    pub fn requested(request: &HaltRequest) -> Self {
        Self::new(Reason::Requested, format!("{} asked: {}", request.by, request.reason))
    }

    /// For a failure that retrying will not mend.
    pub fn unable_to_write(failure: &Failure) -> Self {
        match failure.kind {
            FailureKind::Credentials => Self::credentials(failure),
            _ => Self::new(Reason::Stalled, "a write was turned down")
                .because(vec![Blocker::of_failure(Cause::WriteFailed, failure)]),
        }
    }

    fn credentials(failure: &Failure) -> Self {
        Self::new(Reason::Credentials, "the credentials need renewing")
            .because(vec![Blocker::of_failure(Cause::Unreadable, failure)])
    }
}

/// How long a read or a write may keep failing. Whoever stops a run is waiting for the answer.
pub(super) fn patience(cx: &Context) -> Duration {
    let stall = cx.timing().stall;
    if cx.run.stop().is_some() { stall.min(Duration::from_secs(30)) } else { stall }
}

pub(super) fn unreadable(cx: &Context, failure: &Failure) -> Decision {
    if failure.kind == FailureKind::Credentials && cx.run.course == Course::Going {
        return Stop::credentials(failure).into();
    }
    let blocker = Blocker::of_failure(Cause::Unreadable, failure);
    let retry = || cx.wait(Timer::Read, patience(cx), "an answer", std::slice::from_ref(&blocker));
    failure
        .may_pass()
        .then(retry)
        .flatten()
        .unwrap_or_else(|| give_up(cx, "the cluster could not be read", blocker))
}

/// Halts. If the run is stopping already, it stops without knowing that the fence is whole.
pub(super) fn give_up(cx: &Context, message: &str, blocker: Blocker) -> Decision {
    match cx.run.course {
        Course::Stopping(_) => {
            Decision::Stopped { in_flight: running_update(cx), unconfirmed: Some(blocker) }
        }
        _ => Stop::new(Reason::Stalled, message).because(vec![blocker]).into(),
    }
}

pub(super) fn finish(cx: &Context) -> Seen<Decision> {
    let mut in_flight = running_update(cx);
    if cx.run.fenced_since.is_some() {
        cx.seen.confirm()?;
        in_flight.extend(disruptions(cx.seen, |_| true)?);
    }
    Ok(Decision::Stopped { in_flight, unconfirmed: None })
}

fn running_update(cx: &Context) -> Vec<Blocker> {
    let blocker = |UpdateIntent { change, progress, .. }: &UpdateIntent| {
        let to = change.versions().1;
        let message = match progress {
            UpdateProgress::Accepted(id) => format!("EKS is updating it to {to} (update {id})"),
            UpdateProgress::Intended { .. } => format!("its update to {to} may have reached EKS"),
        };
        Blocker::new(Cause::UpdateRunning, change.subject(), message)
    };
    let handed_off =
        super::handoff::in_flight(cx.run).filter(|_| !cx.run.update.iter().any(UpdateIntent::is_accepted));
    handed_off.or(cx.run.update.as_ref().map(blocker)).into_iter().collect()
}

/// What Karpenter has begun, which no fence calls off.
pub(super) fn disruptions(seen: &Observation, counts: impl Fn(&Claim) -> bool) -> Seen<Vec<Blocker>> {
    let nodes = seen.nodes()?;
    let blocker = |claim: &Claim| {
        let message = match claim {
            Claim { deleting_since: Some(_), .. } => "it is being drained and removed",
            Claim { chosen: true, .. } => "Karpenter has chosen it, and drains it once a replacement is up",
            _ => return None,
        };
        let node =
            nodes.values().find(|node| node.provider_id.is_some() && node.provider_id == claim.provider_id);
        Some(match node {
            Some(node) => Blocker::new(Cause::Disruption, &node.name, message).on(&node.name),
            None => Blocker::new(Cause::Disruption, &claim.name, message),
        })
    };
    Ok(seen.claims()?.values().filter(|claim| counts(claim)).filter_map(blocker).collect())
}
