//! A change made through its owner: by Terraform, from a guarded plan, or by whoever the `external` driver asks.
//!
//! Either way the live cluster says whether it was made, and the phase's own gate follows.

use super::context::{Context, first};
use super::*;
use crate::playbook::DriverKind;

/// Past this, the code or the state is changing faster than a plan can be applied.
const MOST_ATTEMPTS: usize = 3;

/// What the runner does with Terraform. It shows the `Wait` for as long as the program runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Edit { change: OwnedChange, earlier: Vec<UpdateId> },
    Plan(Wait),
    Apply { earlier: Vec<UpdateId> },
    PutBack,
    Check(Wait),
}

/// `None` if the change is the `api` driver's to make.
pub fn start(cx: &Context, change: OwnedChange, earlier: &[UpdateId]) -> Option<Decision> {
    let earlier = earlier.to_vec();
    // After a failed roll the code is right already, and Terraform would send nothing.
    let repeats =
        matches!(&change, OwnedChange::Eks(EksChange::Group { from, to, .. }) if from.satisfies(to));
    Some(match (&cx.run.handoff, cx.run.playbook.driver_of(change.kind())) {
        (Some(open), _) if open.change == change => Decision::Terraform(Task::Apply { earlier }),
        (Some(_), _) => HandoffEvent::start_over("the cluster has changed since the plan was made").into(),
        (None, DriverKind::Api) => return None,
        (None, _) if repeats => {
            let why = Some("its last roll did not finish, and its code needs no change".into());
            HandoffEvent::Requested { change, earlier, why }.into()
        }
        (None, DriverKind::External) => HandoffEvent::Requested { change, earlier, why: None }.into(),
        (None, DriverKind::Terraform) => {
            too_many_attempts(cx).unwrap_or(Decision::Terraform(Task::Edit { change, earlier }))
        }
    })
}

/// What it means that the code has no place for a change. A rollback does not give up for that.
pub fn cannot_edit(run: &Run, change: OwnedChange, earlier: Vec<UpdateId>, unfit: Unfit) -> Event {
    if run.rollback.is_some() {
        return HandoffEvent::Requested { change, earlier, why: Some(unfit.message) }.into();
    }
    let blocker = Blocker::new(Cause::Code, change.subject(), unfit.message).fix(unfit.fix);
    Event::Stopping {
        stop: Stop::new(Reason::Blocked, "the Terraform code cannot be edited").because(vec![blocker]),
    }
}

/// Comes before all else, even in a run that has stopped: code that is ahead of the cluster is a trap.
pub fn tidy(cx: &Context) -> Seen<Option<Decision>> {
    Ok(match &cx.run.handoff {
        Some(Handoff { stage: Stage::Abandoned, .. }) => Some(Decision::Terraform(Task::PutBack)),
        Some(Handoff { stage: Stage::Applied(_), succeeded: Some(false), change, .. }) => {
            (optional(differs(cx, change))?.flatten().is_some()).then(|| HandoffEvent::abandoned(None).into())
        }
        // A run that has stopped follows no update, so it looks once for one that might still bring the change.
        Some(Handoff {
            stage: Stage::Applied(Some(trouble)),
            succeeded: None,
            catching_up: false,
            change,
            ..
        }) if cx.run.stop().is_some() && trouble.kind != TroubleKind::Interrupted => {
            (optional(came_to_nothing(cx, change))? == Some(true))
                .then(|| HandoffEvent::abandoned(None).into())
        }
        _ => None,
    })
}

fn came_to_nothing(cx: &Context, change: &OwnedChange) -> Seen<bool> {
    if let (OwnedChange::Eks(change), Some(intent)) = (change, &cx.run.update) {
        let is_ours = |update: &&Update| match &intent.progress {
            UpdateProgress::Accepted(id) => update.id == *id,
            UpdateProgress::Intended { earlier, .. } => {
                change.is_made_by(update) && !earlier.contains(&update.id)
            }
        };
        let mut ours = cx.seen.updates(&change.target())?.iter().filter(is_ours);
        if ours.any(|update| matches!(update.status, UpdateStatus::InProgress | UpdateStatus::Successful)) {
            return Ok(false);
        }
    }
    Ok(differs(cx, change)?.is_some())
}

/// Sees the open handoff through. An approved plan goes back to its phase, which looks once more before the apply.
pub fn follow(cx: &Context) -> Seen<Option<Decision>> {
    let Some(handoff) = &cx.run.handoff else { return Ok(None) };
    let subject = handoff.change.subject();
    Ok(Some(match &handoff.stage {
        Stage::Requested => await_owner(cx, &handoff.change)?,
        Stage::Planning => attend(cx, format!("Terraform's plan for {subject}"), Task::Plan)?,
        Stage::Planned(_) if !cx.run.approved.contains(&handoff.approval()) => {
            Decision::Ask(Question::Approve(handoff.approval()))
        }
        Stage::Planned(_) if handoff.catching_up => Decision::Terraform(Task::Apply { earlier: Vec::new() }),
        Stage::Planned(_) => return Ok(None),
        Stage::Applying => {
            first!(follow_update(cx, handoff)?);
            cx.hold_long(format!("Terraform to finish with {subject}"), Vec::new())?
        }
        Stage::Applied(trouble) => return judge(cx, handoff, trouble.as_ref()),
        Stage::Abandoned => Decision::Terraform(Task::PutBack),
    }))
}

/// No phase ends with an edit pending, and no run without a plan of the code as it now stands.
pub fn before_checkpoint(cx: &Context, decision: Decision) -> Seen<Decision> {
    let Decision::Checkpoint(phase) = decision else { return Ok(decision) };
    if cx.run.handoff.is_some() {
        return Ok(HandoffEvent::start_over("the cluster no longer needs this change").into());
    }
    if !matches!(phase, Phase::Verify | Phase::RollbackVerify) || cx.run.playbook.terraform_roots().is_empty()
    {
        return Ok(decision);
    }
    Ok(match &cx.run.code.final_plan {
        None => attend(cx, "Terraform's final plan".into(), Task::Check)?,
        Some(findings) if phase == Phase::Verify && findings.iter().any(Finding::holds_run) => {
            let stop = Stop::new(
                Reason::Blocked,
                "the cluster is upgraded, but Terraform's final plan is not empty",
            );
            stop.because(Blocker::of_findings(findings)).into()
        }
        Some(_) => decision,
    })
}

/// What a stop cannot call off.
pub fn in_flight(run: &Run) -> Option<Blocker> {
    let Handoff { change, stage, .. } = run.handoff.as_ref()?;
    let message = match stage {
        Stage::Requested => {
            format!("its owner was asked for {}, and may still make that change", change.goal())
        }
        Stage::Applying => format!("Terraform was applying {}", change.goal()),
        Stage::Applied(Some(_)) if !run.is_code_confirmed() => {
            format!(
                "the code says {}, which the cluster has yet to show; do not commit it before a `resume`",
                change.goal()
            )
        }
        _ => return None,
    };
    Some(Blocker::new(Cause::UpdateRunning, change.subject(), message))
}

/// The exact change, for whoever is to make it.
pub fn instructions(run: &Run, change: &OwnedChange) -> Vec<Blocker> {
    if let OwnedChange::Eks(EksChange::Group { name, from, to }) = change
        && from.satisfies(to)
    {
        let image = match from {
            GroupImage::Eks { minor, release } => {
                let release = release.as_deref().map(|it| format!(" --release-version {}", shell_word(it)));
                format!("--kubernetes-version {minor}{}", release.unwrap_or_default())
            }
            GroupImage::Template { id, version } => {
                format!("--launch-template {}", shell_word(&format!("id={id},version={version}")))
            }
        };
        let [cluster, group] = [&*run.playbook.cluster.name, name].map(shell_word);
        let command = format!(
            "aws eks update-nodegroup-version --cluster-name {cluster} --nodegroup-name {group} {image}"
        );
        return vec![Blocker::new(Cause::Owner, format!("node group {name}"), format!("run `{command}`"))];
    }
    let blocker = |setting: Setting| Blocker::new(Cause::Owner, setting.object(), setting.to_string());
    run.playbook.settings_of(change).into_iter().map(blocker).collect()
}

fn attend(cx: &Context, on: String, task: fn(Wait) -> Task) -> Seen<Decision> {
    Ok(match cx.hold_long(on, Vec::new())? {
        Decision::Wait(wait) => Decision::Terraform(task(wait)),
        other => other,
    })
}

fn too_many_attempts(cx: &Context) -> Option<Decision> {
    let message = format!("{MOST_ATTEMPTS} plans in a row were out of date before they could be applied");
    let blocker =
        Blocker::new(Cause::Terraform, "terraform", message).fix("pause other work on this code and state");
    let stop =
        Stop::new(Reason::Blocked, "the Terraform code or state keeps changing").because(vec![blocker]);
    (cx.run.code.attempts >= MOST_ATTEMPTS).then(|| stop.into())
}

/// In a rollback, the open update can be one that the upgrade left, for another object.
fn follow_update(cx: &Context, handoff: &Handoff) -> Seen<Option<Decision>> {
    let is_ours =
        |intent: &UpdateIntent| matches!(&handoff.change, OwnedChange::Eks(ours) if *ours == intent.change);
    if cx.run.update.as_ref().is_some_and(is_ours) { update::follow(cx) } else { Ok(None) }
}

fn await_owner(cx: &Context, change: &OwnedChange) -> Seen<Decision> {
    if let OwnedChange::Eks(_) = change {
        first!(update::follow(cx)?);
    }
    let Some(live) = differs(cx, change)? else { return Ok(HandoffEvent::Ended { made: true }.into()) };
    let before = match change {
        OwnedChange::Eks(change) => change.versions().0,
        OwnedChange::Class { from, .. } => from.to_string(),
    };
    if live != before {
        // An add-on that its owner took to some other version still has to pass its gate.
        if let OwnedChange::Eks(asked @ EksChange::Addon { name, .. }) = change
            && let Some(addon) = cx.seen.addons()?.get(name)
            && let Some(update) = cx
                .seen
                .updates(&asked.target())?
                .iter()
                .filter(|it| it.moves_to(&live))
                .max_by_key(|it| it.created_at)
        {
            let change = addons::change(cx, name, addon, &addon.version);
            return Ok(Event::UpdateAccepted { change, id: update.id.clone(), adopted: true }.into());
        }
        return Ok(HandoffEvent::Ended { made: false }.into());
    }
    first!(cx.out_of_time());
    // Its owner may take days, and the ledger has to be from just before the change.
    if let OwnedChange::Eks(change) = change {
        first!(update::open_ledger(cx, change)?);
    }
    cx.hold_long(format!("the owner of {} to change it", change.subject()), instructions(cx.run, change))
}

/// What the cluster has, unless that is what the change asks for.
fn differs(cx: &Context, change: &OwnedChange) -> Seen<Option<String>> {
    let (shows, live) = match change {
        OwnedChange::Eks(EksChange::ControlPlane { to, .. }) => {
            let live = cx.seen.cluster()?.version;
            (live == *to, Some(live.to_string()))
        }
        OwnedChange::Eks(EksChange::Addon { name, to, .. }) => {
            let live = cx.seen.addons()?.get(name).map(|addon| &addon.version);
            (live == Some(to), live.map(ToString::to_string))
        }
        OwnedChange::Eks(EksChange::Group { name, from, to }) => {
            let live =
                cx.seen.node_groups()?.iter().find(|it| it.name == *name).and_then(|it| it.image.as_ref());
            (live.is_some_and(|live| live.satisfies(to) && live != from), live.map(ToString::to_string))
        }
        OwnedChange::Class { class, to, .. } => {
            let live = cx.seen.classes()?.get(class).map(|class| &class.selector);
            (live == Some(to), live.map(ToString::to_string))
        }
    };
    Ok((!shows).then(|| live.unwrap_or("nothing".into())))
}

/// Terraform has ended, well or badly. Its word counts for nothing until the cluster agrees.
fn judge(cx: &Context, handoff: &Handoff, trouble: Option<&Trouble>) -> Seen<Option<Decision>> {
    let Handoff { change, succeeded, catching_up, .. } = handoff;
    let (subject, kind) = (change.subject(), trouble.map(|trouble| trouble.kind));
    let lasts = |it: &&Trouble| {
        matches!(it.kind, TroubleKind::Credentials | TroubleKind::StateUnsaved)
            || (*catching_up && it.kind != TroubleKind::Interrupted)
    };
    first!(trouble.filter(lasts).map(|trouble| Decision::from(Stop::of_apply(trouble))));
    let is_aborting = cx.run.outcome.is_some();
    match follow_update(cx, handoff)? {
        Some(Decision::Wait(_)) if is_aborting => return Ok(None),
        other => first!(other),
    }

    let live = differs(cx, change)?;
    let mismatch = |live: &str| {
        Blocker::new(
            Cause::Terraform,
            subject,
            format!("the plan said {}, and the cluster has {live}", change.goal()),
        )
    };
    if let Some(live) = live.as_deref().filter(|_| *succeeded != Some(true) && !catching_up) {
        // A request takes a moment to show in EKS's list.
        first!(cx.wait(
            Timer::Settle,
            cx.timing().settle,
            format!("the cluster to show the change to {subject}"),
            &[]
        ));
        if let (OwnedChange::Eks(EksChange::Group { name, .. }), Some(TroubleKind::Refused), Some(_)) =
            (change, kind, cx.run.rollback)
            && let Some(blocker) = trouble.and_then(|trouble| trouble.blockers.first())
        {
            return Ok(Some(Event::GroupRefused { name: name.clone(), blocker: blocker.clone() }.into()));
        }
        let event = match trouble {
            Some(Trouble { kind: TroubleKind::Interrupted, .. }) => {
                HandoffEvent::start_over("the apply ended before it made its change")
            }
            Some(trouble) => HandoffEvent::abandoned(Stop::of_apply(trouble)),
            None => {
                let blocker = mismatch(live)
                    .fix("check that Terraform's provider reaches this cluster, account and region");
                let stop =
                    Stop::new(Reason::Stalled, "Terraform reported success, but the cluster did not change");
                HandoffEvent::abandoned(stop.because(vec![blocker]))
            }
        };
        return Ok(Some(event.into()));
    }
    // A state that is behind holds up neither: Terraform's next plan reads the cluster anyway.
    if trouble.is_none() || is_aborting || cx.run.rollback.is_some() {
        return Ok(Some(HandoffEvent::Ended { made: true }.into()));
    }

    // While EKS still gives the old version now and then, a plan would ask for the change again.
    if let Some(live) = live {
        if cx.run.timers.contains_key(&Timer::Settle) {
            return Ok(Some(Event::TimerStopped { timer: Timer::Settle }.into()));
        }
        return cx
            .hold(format!("{subject} to show {}", change.goal()), vec![mismatch(&live)], Reason::Stalled)
            .map(Some);
    }
    first!(cx.wait(
        Timer::Settle,
        cx.timing().settle,
        format!("{subject} to stay on {}", change.goal()),
        &[]
    ));
    Ok(too_many_attempts(cx).or(Some(HandoffEvent::CatchingUp.into())))
}

impl Stop {
    /// Terraform changed nothing.
    pub fn of_plan(trouble: &Trouble) -> Self {
        Self::of_terraform(trouble, Reason::Blocked, "Terraform could not go ahead, and changed nothing")
    }

    pub fn of_apply(trouble: &Trouble) -> Self {
        Self::of_terraform(trouble, Reason::Stalled, "Terraform's apply failed")
    }

    fn of_terraform(trouble: &Trouble, reason: Reason, message: &str) -> Self {
        let stop = match trouble.kind {
            TroubleKind::Credentials => {
                Self::new(Reason::Credentials, "Terraform's credentials need renewing")
            }
            TroubleKind::StateUnsaved => {
                Self::new(Reason::Blocked, "Terraform has a state that is not in its backend")
            }
            TroubleKind::Locked => Self::new(Reason::Blocked, "Terraform's state is locked"),
            _ => Self::new(reason, message),
        };
        stop.because(trouble.blockers.clone())
    }
}
