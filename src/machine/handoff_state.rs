//! A change on its way through the object's owner: its events, and their fold.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::*;
use crate::playbook::DriverKind;

/// A stored format, like `Event`. `earlier` is as in `Event::UpdateIntended`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HandoffEvent {
    /// A person or another tool is to make it. `why` says why Terraform cannot.
    Requested {
        change: OwnedChange,
        earlier: Vec<UpdateId>,
        why: Option<String>,
    },
    EditIntended {
        change: OwnedChange,
        edits: Vec<CodeEdit>,
    },
    /// The guard has passed the plan. `findings` are its warnings, and what was waived.
    Planned {
        summary: Vec<String>,
        findings: Vec<Finding>,
        evidence: Vec<Evidence>,
    },
    ApplyIntended {
        earlier: Vec<UpdateId>,
    },
    /// The run has stopped, and its runner stays until the apply ends.
    Lingering,
    Applied {
        trouble: Option<Trouble>,
        evidence: Vec<Evidence>,
    },
    /// The cluster has the change, and Terraform's state may not.
    CatchingUp,
    /// The change was not made. With no `stop`, the phase judges again, and `why` says what happened.
    Abandoned {
        stop: Option<Stop>,
        why: Option<String>,
        evidence: Vec<Evidence>,
    },
    /// `left` are the edits that could not be taken back.
    PutBack {
        left: Vec<Blocker>,
    },
    /// `made` is false if the owner did something else.
    Ended {
        made: bool,
    },
    /// The last plan, which should be empty.
    Checked {
        findings: Vec<Finding>,
        evidence: Vec<Evidence>,
    },
}

#[derive(Clone, Debug)]
pub struct Handoff {
    pub change: OwnedChange,
    pub edits: Vec<CodeEdit>,
    pub stage: Stage,
    /// Whether EKS's update succeeded, once it has ended.
    pub succeeded: Option<bool>,
    /// This plan only brings the state level with the cluster, so the edits stay whatever becomes of it.
    pub catching_up: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Requested,
    Planning,
    Planned(Vec<String>),
    Applying,
    Applied(Option<Trouble>),
    /// The edits have yet to be taken back.
    Abandoned,
}

/// What a run knows of the user's Terraform code.
#[derive(Clone, Debug, Default)]
pub struct Code {
    /// The files whose edits have been applied.
    pub changed: BTreeSet<PathBuf>,
    /// Plans begun since a change last went through.
    pub attempts: usize,
    pub final_plan: Option<Vec<Finding>>,
}

impl HandoffEvent {
    pub fn abandoned(stop: impl Into<Option<Stop>>) -> Self {
        Self::Abandoned { stop: stop.into(), why: None, evidence: Vec::new() }
    }

    pub fn start_over(why: &str) -> Self {
        Self::Abandoned { stop: None, why: Some(why.into()), evidence: Vec::new() }
    }
}

impl From<HandoffEvent> for Event {
    fn from(event: HandoffEvent) -> Self {
        Self::Handoff(event)
    }
}

impl From<HandoffEvent> for Decision {
    fn from(event: HandoffEvent) -> Self {
        Self::Record(event.into())
    }
}

impl Handoff {
    fn new(change: &OwnedChange, edits: &[CodeEdit], stage: Stage) -> Self {
        Self { change: change.clone(), edits: edits.into(), stage, succeeded: None, catching_up: false }
    }

    pub fn approval(&self) -> Approval {
        Approval::Plan(self.change.subject().into())
    }

    fn is_for(&self, change: &EksChange) -> bool {
        matches!(&self.change, OwnedChange::Eks(ours) if ours.target() == change.target())
    }

    fn abandon(&mut self) {
        self.stage = match std::mem::take(&mut self.catching_up) {
            true => Stage::Applied(Some(Trouble::interrupted())),
            false => Stage::Abandoned,
        };
    }
}

impl Run {
    pub fn handoff_stage(&self) -> Option<&Stage> {
        self.handoff.as_ref().map(|handoff| &handoff.stage)
    }

    /// The files that the run has edited, and that must be committed before anyone else applies.
    pub fn files_to_commit(&self) -> Vec<PathBuf> {
        let open = self
            .handoff
            .iter()
            .filter(|_| self.is_code_confirmed())
            .flat_map(|it| &it.edits)
            .map(|edit| &edit.path);
        self.code.changed.iter().chain(open).cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether the cluster has the open handoff's change, or EKS is making it.
    pub(super) fn is_code_confirmed(&self) -> bool {
        let is_accepted = self.update.as_ref().is_some_and(UpdateIntent::is_accepted);
        self.handoff.as_ref().is_some_and(|handoff| match handoff.stage {
            _ if handoff.catching_up => true,
            Stage::Applied(None) => true,
            Stage::Applying | Stage::Applied(_) => handoff.succeeded.unwrap_or(is_accepted),
            _ => false,
        })
    }

    /// What the `api` driver has changed behind Terraform's back, or may have.
    pub fn values_to_change(&self) -> Vec<Setting> {
        if !self.recorded.terraform_owns {
            return Vec::new();
        }
        let mut settings = self.recorded.unwritten.clone();
        if let Some(intent) = &self.update {
            self.note_unwritten(&OwnedChange::Eks(intent.change.clone()), &mut settings);
        }
        if let Some(EditIntent { edit: Edit::SelectImages { class, from, to }, failure: None, .. }) =
            self.edit.clone()
        {
            self.note_unwritten(&OwnedChange::Class { class, from, to }, &mut settings);
        }
        settings
    }

    fn note_unwritten(&self, change: &OwnedChange, settings: &mut Vec<Setting>) {
        if self.playbook.driver_of(change.kind()) == DriverKind::Api {
            self.playbook.settings_of(change).into_iter().for_each(|setting| setting.merge_into(settings));
        }
    }

    /// What the rest of the journal means for the code and the open handoff. It comes before the event's own fold.
    pub(super) fn mind_code(&mut self, event: &Event) {
        let made = match (event, &self.edit) {
            (Event::UpdateSucceeded { change }, _) => Some(OwnedChange::Eks(change.clone())),
            // Whatever else ends the intent, the write may have gone through.
            (Event::EditFailed { lasting: true, .. }, _) | (_, Some(EditIntent { lasting: true, .. })) => {
                None
            }
            (_, Some(EditIntent { edit: Edit::SelectImages { class, from, to }, .. })) => {
                Some(OwnedChange::Class { class: class.clone(), from: from.clone(), to: to.clone() })
            }
            _ => None,
        };
        if let Some(change) = made {
            let mut settings = std::mem::take(&mut self.recorded.unwritten);
            self.note_unwritten(&change, &mut settings);
            self.recorded.unwritten = settings;
        }

        let turns =
            matches!(event, Event::RunResumed { .. } | Event::RollbackStarted { .. } | Event::Closing { .. });
        if turns || matches!(event, Event::PhaseStarted { .. }) {
            (self.code.attempts, self.code.final_plan) = (0, None);
        }
        let Some(handoff) = &mut self.handoff else { return };
        match (event, &handoff.stage) {
            (Event::UpdateSucceeded { change }, _) if handoff.is_for(change) => {
                handoff.succeeded = Some(true)
            }
            (Event::UpdateFailed { change, .. }, _) if handoff.is_for(change) => {
                handoff.succeeded = Some(false)
            }
            (Event::GroupRefused { .. }, _) => handoff.abandon(),
            (Event::UpdateAccepted { .. }, Stage::Requested) => self.handoff = None,
            // It is asked for again if it is still wanted.
            (_, Stage::Requested) if turns => self.handoff = None,
            // A saved plan lasts only as long as the command that made it.
            (_, Stage::Planning | Stage::Planned(_)) if turns || matches!(event, Event::Stopping { .. }) => {
                handoff.abandon()
            }
            (_, Stage::Applied(Some(_))) if turns => {
                (handoff.stage, handoff.catching_up) = (Stage::Applied(Some(Trouble::interrupted())), false)
            }
            _ => {}
        }
    }

    pub(super) fn hand_off(&mut self, event: &HandoffEvent, at: Timestamp) -> Result<(), IllegalEvent> {
        use HandoffEvent::*;
        if let Planned { evidence, .. }
        | Applied { evidence, .. }
        | Abandoned { evidence, .. }
        | Checked { evidence, .. } = event
        {
            self.evidence.extend_from_slice(evidence);
        }
        match (event, &mut self.handoff) {
            (Requested { change, earlier, .. }, None) => {
                self.handoff = Some(Handoff::new(change, &[], Stage::Requested));
                self.expect(change, earlier, at);
            }
            (EditIntended { change, edits }, None) => {
                self.handoff = Some(Handoff::new(change, edits, Stage::Planning));
                self.code.attempts += 1;
                self.work();
            }
            (Planned { summary, .. }, Some(handoff @ Handoff { stage: Stage::Planning, .. })) => {
                handoff.stage = Stage::Planned(summary.clone());
                self.approved.remove(&handoff.approval());
            }
            (ApplyIntended { earlier }, Some(handoff @ Handoff { stage: Stage::Planned(_), .. })) => {
                handoff.stage = Stage::Applying;
                if let Some(change) = Some(handoff.change.clone()).filter(|_| !handoff.catching_up) {
                    self.expect(&change, earlier, at);
                }
            }
            (Lingering, Some(_)) => {}
            (Applied { trouble, .. }, Some(handoff @ Handoff { stage: Stage::Applying, .. })) => {
                handoff.stage = Stage::Applied(trouble.clone());
                self.has_written = true;
            }
            (CatchingUp, Some(handoff @ Handoff { stage: Stage::Applied(_), .. })) => {
                (handoff.stage, handoff.catching_up) = (Stage::Planning, true);
                self.code.attempts += 1;
            }
            (Abandoned { stop, .. }, Some(handoff)) => {
                handoff.abandon();
                self.update.take_if(|it| handoff.is_for(&it.change) && !it.is_accepted());
                stop.iter().for_each(|stop| self.begin_stop(stop));
            }
            (PutBack { left }, Some(Handoff { stage: Stage::Abandoned, .. })) => {
                self.handoff = None;
                if let Course::Stopping(stop) | Course::Stopped(stop) = &mut self.course {
                    stop.blockers.splice(0..0, left.iter().cloned());
                }
            }
            (Ended { made }, Some(handoff)) => {
                self.code.changed.extend(handoff.edits.iter().map(|edit| edit.path.clone()));
                if let (OwnedChange::Class { class, to, .. }, true) = (&handoff.change, *made) {
                    self.rotation.selected.insert(class.clone(), to.clone());
                }
                (self.handoff, self.code.attempts) = (None, 0);
            }
            (Checked { findings, .. }, None) => {
                if let Some(verified) = &mut self.verification {
                    verified.retain(|finding| !finding.check.starts_with("terraform-"));
                    verified.extend_from_slice(findings);
                    verified.sort_by_key(|finding| finding.status);
                }
                self.code.final_plan = Some(findings.clone());
            }
            _ => return Err(IllegalEvent("a driver's event out of turn")),
        }
        Ok(())
    }

    /// From here on the change may be made. The request's token is the owner's, so ours is empty.
    fn expect(&mut self, change: &OwnedChange, earlier: &[UpdateId], at: Timestamp) {
        match change {
            OwnedChange::Eks(change) => {
                let progress = UpdateProgress::Intended {
                    token: RequestToken::default(),
                    earlier: earlier.into(),
                    delay: None,
                };
                self.update = Some(UpdateIntent { change: change.clone(), at, progress });
            }
            OwnedChange::Class { .. } => self.images_held = false,
        }
        self.work();
    }
}
