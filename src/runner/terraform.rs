//! Terraform runs beside the loop, which goes on keeping the fence and the Lease, and hearing halts.

use std::path::Path;

use tokio::task::JoinHandle;

use super::Error;
use super::drive::{Right, Runner};
use super::evidence::json;
use crate::checks;
use crate::driver::{self, Applied, PlanFile, Root};
use crate::machine::{self, *};
use crate::model::*;
use crate::terraform::Plan;

#[derive(Default)]
pub(super) struct Works {
    job: Option<Job>,
    saved: Option<PlanFile>,
    lingering_since: Option<jiff::Timestamp>,
}

struct Job {
    kind: Kind,
    task: JoinHandle<Done>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plan,
    Apply,
    /// An earlier runner's apply.
    Outwait,
    Check,
}

enum Done {
    Planned(Result<Box<PlanFile>, Trouble>),
    Applied(Applied),
    Checked(Result<Vec<Plan>, Trouble>),
}

impl Drop for Job {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Works {
    pub fn has_news(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.task.is_finished())
    }

    fn start(&mut self, kind: Kind, work: impl Future<Output = Done> + Send + 'static) {
        self.job = Some(Job { kind, task: tokio::spawn(work) });
    }
}

impl Runner<'_, '_> {
    /// Records how a program has ended, and lets go of whatever the run no longer wants.
    pub(super) async fn tend_terraform(&mut self) -> Result<(), Error> {
        let (stage, is_going) = (self.run.handoff_stage(), self.run.course == Course::Going);
        self.works.saved.take_if(|_| !matches!(stage, Some(Stage::Planned(_))));
        self.works.job.take_if(|job| match job.kind {
            Kind::Plan => stage != Some(&Stage::Planning),
            Kind::Check => !is_going,
            Kind::Apply | Kind::Outwait => false,
        });
        if stage == Some(&Stage::Applying) && self.works.job.is_none() && is_going {
            let clock = self.session.observer.clock().clone();
            match self.handoff_root() {
                Ok(root) => {
                    self.works.start(Kind::Outwait, async { Done::Applied(root.outwait(clock).await) })
                }
                Err(_) => self.applied(Applied {
                    trouble: Some(Trouble::interrupted()),
                    began: true,
                    log: String::new(),
                })?,
            }
        }
        let Some(mut job) = self.works.job.take_if(|job| job.task.is_finished()) else { return Ok(()) };
        self.forget_sight();
        match (&mut job.task).await {
            Ok(Done::Planned(plan)) => self.planned(plan),
            Ok(Done::Applied(applied)) => self.applied(applied),
            Ok(Done::Checked(plans)) => self.checked(plans),
            Err(error) => Err(Error::misfit(
                error.to_string(),
                "report this as a fault in ekslift; `ekslift resume` goes on",
            )),
        }
    }

    /// In a pipeline, our exit would take the apply with it. True for as long as the runner must stay.
    pub(super) async fn linger(&mut self) -> Result<bool, Error> {
        if self.works.job.as_ref().is_none_or(|job| job.kind != Kind::Apply) {
            return Ok(false);
        }
        if self.works.lingering_since.is_none() {
            self.record(HandoffEvent::Lingering.into())?;
        }
        let (now, timing) = (self.now(), self.run.playbook.timing);
        let since = *self.works.lingering_since.get_or_insert(now);
        // The stop already says that it is in flight, and the next runner waits for it.
        let Some(until) = since.checked_add(timing.update).ok().filter(|until| now < *until) else {
            return Ok(false);
        };
        let (on, blockers) =
            ("Terraform's apply to end".into(), self.run.stop().map(|stop| stop.blockers.clone()));
        let wait =
            Wait { on, blockers: blockers.unwrap_or_default(), timer: None, since, until: Some(until) };
        self.wait(wait, timing.poll).await?;
        Ok(true)
    }

    pub(super) async fn terraform(&mut self, task: Task) -> Result<(), Error> {
        let poll = self.run.playbook.timing.poll;
        match task {
            Task::Edit { change, earlier } => self.edit_code(change, earlier),
            Task::Plan(wait) | Task::Check(wait) if self.works.job.is_some() => self.wait(wait, poll).await,
            Task::Plan(_) => match self.equipped(self.handoff_root()).await {
                Ok(root) => {
                    let plan = async move { root.plan(root.workshop.bench(), true).await.map(Box::new) };
                    self.works.start(Kind::Plan, async { Done::Planned(plan.await) });
                    Ok(())
                }
                Err(trouble) => self.planned(Err(trouble)),
            },
            Task::Check(_) => match self.session.observer.terraform_roots(&self.run.playbook).await {
                Ok(roots) => {
                    self.works.start(Kind::Check, async { Done::Checked(driver::final_check(roots).await) });
                    Ok(())
                }
                Err(failure) => self.checked(Err(failure.into())),
            },
            Task::Apply { earlier } => self.apply(earlier).await,
            Task::PutBack => {
                self.record(HandoffEvent::PutBack { left: driver::put_back(self.edits()) }.into())
            }
        }
    }

    fn edit_code(&mut self, change: OwnedChange, earlier: Vec<UpdateId>) -> Result<(), Error> {
        let no_section =
            || Unfit { message: "the playbook has no `terraform` section".into(), fix: "add one".into() };
        let settings = self.run.playbook.terraform.as_ref().ok_or_else(no_section);
        match settings.and_then(|settings| driver::edits_for(settings, &change)) {
            Ok(edits) => self.record(HandoffEvent::EditIntended { change, edits }.into())?,
            Err(unfit) => return self.record(machine::cannot_edit(&self.run, change, earlier, unfit)),
        }
        match driver::make(self.edits()) {
            Ok(true) => Ok(()),
            Ok(false) => self.record(HandoffEvent::start_over(EDITED_MEANWHILE).into()),
            Err(Unfit { message, fix }) => {
                let blocker = Blocker::new(Cause::Code, "terraform", message).fix(fix);
                self.planned(Err(Trouble::new(TroubleKind::Failed, blocker)))
            }
        }
    }

    fn planned(&mut self, saved: Result<Box<PlanFile>, Trouble>) -> Result<(), Error> {
        let saved = match saved {
            Ok(saved) => *saved,
            Err(trouble) => return self.record(HandoffEvent::abandoned(Stop::of_plan(&trouble)).into()),
        };
        let change = self.run.handoff.as_ref().filter(|it| !it.catching_up).map(|it| &it.change);
        let mut findings = self.review(&saved.plan, change);
        let diff: String = self.edits().iter().map(|edit| &*edit.diff).collect();
        let files = [
            ("plan.json", json(&saved.plan.redacted())),
            ("guard.json", json(&findings)),
            ("edit.diff", diff.into()),
        ];
        let evidence =
            self.keep("terraform-plan", files.map(|(name, content)| (name.into(), content)).into())?;
        if findings.iter().any(Finding::holds_run) {
            let stop =
                Stop::new(Reason::Blocked, "the guard blocks Terraform's plan, so nothing was applied");
            let stop = Some(stop.because(Blocker::of_findings(&findings)));
            return self.record(HandoffEvent::Abandoned { stop, why: None, evidence }.into());
        }
        findings.retain(|finding| finding.status != Verdict::Pass);
        self.record(HandoffEvent::Planned { summary: saved.plan.summary(), findings, evidence }.into())?;
        self.works.saved = Some(saved);
        Ok(())
    }

    async fn apply(&mut self, earlier: Vec<UpdateId>) -> Result<(), Error> {
        let is_catching_up = self.run.handoff.as_ref().is_some_and(|handoff| handoff.catching_up);
        let Some(saved) =
            self.works.saved.take().filter(|_| is_catching_up || driver::is_untouched(self.edits()))
        else {
            return self.record(HandoffEvent::start_over(EDITED_MEANWHILE).into());
        };
        let root = self.equipped(self.handoff_root()).await;
        self.record(HandoffEvent::ApplyIntended { earlier }.into())?;
        self.forget_sight();
        let clock = self.session.observer.clock().clone();
        let started = match self.prove_right().await? {
            Right::Held => root.and_then(|root| root.apply(saved, clock)),
            Right::Withdrawn => Err(Trouble::interrupted()),
            Right::Unproven(failure) if failure.may_pass() => {
                return self.record(
                    HandoffEvent::start_over(&format!("the Lease could not be renewed: {failure}")).into(),
                );
            }
            Right::Unproven(failure) => Err(failure.into()),
        };
        match started {
            Ok(applying) => {
                self.works.lingering_since = None;
                self.works.start(Kind::Apply, async { Done::Applied(applying.await) });
                Ok(())
            }
            Err(trouble) => {
                self.applied(Applied { trouble: Some(trouble), began: false, log: String::new() })
            }
        }
    }

    fn applied(&mut self, Applied { trouble, began, log }: Applied) -> Result<(), Error> {
        let log = (!log.is_empty()).then(|| ("apply.log".into(), log.into()));
        let evidence = self.keep("terraform-apply", log.into_iter().collect())?;
        let has_update =
            self.run.update.as_ref().is_some_and(|it| matches!(it.progress, UpdateProgress::Accepted(_)));
        let event = match trouble {
            Some(Trouble { kind: TroubleKind::Stale, .. }) if !began => {
                let why = Some("the state has changed since the plan was made".into());
                HandoffEvent::Abandoned { stop: None, why, evidence }
            }
            Some(trouble) if !began && !has_update => {
                let stop = self.run.stop().is_none().then(|| Stop::of_plan(&trouble));
                HandoffEvent::Abandoned { stop, why: None, evidence }
            }
            trouble => HandoffEvent::Applied { trouble, evidence },
        };
        self.record(event.into())
    }

    fn checked(&mut self, plans: Result<Vec<Plan>, Trouble>) -> Result<(), Error> {
        let (mut findings, mut files) = (Vec::new(), Vec::new());
        match plans {
            Err(trouble) if self.run.rollback.is_none() => {
                return self.record(Event::Stopping { stop: Stop::of_plan(&trouble) });
            }
            Err(trouble) => findings.extend(
                trouble.findings().into_iter().map(|it| Finding { check: TERRAFORM_PLAN.into(), ..it }),
            ),
            Ok(plans) => {
                for (number, plan) in plans.iter().enumerate() {
                    findings.extend(self.review(plan, None));
                    let name =
                        if number == 0 { "plan.json".into() } else { format!("plan-{}.json", number + 1) };
                    files.push((name, json(&plan.redacted())));
                }
            }
        }
        let evidence = self.keep("terraform-final", files)?;
        self.record(HandoffEvent::Checked { findings, evidence }.into())
    }

    fn review(&self, plan: &Plan, change: Option<&OwnedChange>) -> Vec<Finding> {
        let (playbook, now) = (&self.run.playbook.bound_to(&self.run.identity), self.now());
        driver::review(plan, playbook, change, &|finding| {
            checks::waive_planned(finding, &playbook.waivers, now)
        })
    }

    fn edits(&self) -> &[CodeEdit] {
        self.run.handoff.as_ref().map_or(&[], |handoff| &handoff.edits)
    }

    fn handoff_root(&self) -> Result<Root, Failure> {
        let kind = self.run.handoff.as_ref().map_or(ObjectKind::Cluster, |handoff| handoff.change.kind());
        let settings = self.run.playbook.terraform.as_ref();
        self.session.observer.terraform_root(settings, settings.map_or(Path::new(""), |it| it.root(kind)))
    }

    /// With credentials fetched just now.
    async fn equipped(&mut self, root: Result<Root, Failure>) -> Result<Root, Trouble> {
        Ok(Root { environment: self.session.observer.terraform_environment().await?, ..root? })
    }
}

const EDITED_MEANWHILE: &str = "someone has edited the file meanwhile";
