//! What the gates' samples mean for the run: a gate that fails halts it, and one in doubt holds its next step.

mod symptoms;
mod tally;

use std::collections::BTreeMap;

pub use self::symptoms::Symptoms;
pub use self::tally::Tally;
use super::context::{Context, first};
use super::*;
use crate::checks;

/// A halt names no more objects than this for one gate.
const MOST_CULPRITS: usize = 10;

/// What `next` decides, if the gates allow it. In a rollback they only report.
pub(super) fn guard(cx: &Context, next: impl FnOnce() -> Seen<Decision>) -> Seen<Decision> {
    let run = cx.run;
    if run.rollback.is_some() || !run.done.contains(&Phase::Preflight) {
        return next();
    }
    let holding = holding(cx)?;
    first!(halt(cx, &holding)?);
    let is_blind = holding.iter().any(|(standing, _)| standing.blind);
    // A soak that nobody could watch proves nothing.
    if is_blind && run.timers.contains_key(&Timer::Soak) {
        return Ok(Event::TimerStopped { timer: Timer::Soak }.into());
    }
    // These come before `next`, which would list the whole cluster again at every poll.
    if run.timers.contains_key(&Timer::Gates) {
        return if holding.is_empty() {
            Ok(Event::TimerStopped { timer: Timer::Gates }.into())
        } else {
            hold(cx, &holding)
        };
    }
    first!(await_samples(cx)?);

    let decision = next()?;
    if moves_on(run, &decision) {
        ask_for_samples(cx)?;
        return if holding.is_empty() { Ok(decision) } else { hold(cx, &holding) };
    }
    let only_watches = match decision {
        Decision::Record(Event::SoakStarted) => true,
        Decision::Wait(_) => bake::is_on(run),
        _ => false,
    };
    if is_blind && only_watches {
        return hold(cx, &holding);
    }
    Ok(decision)
}

/// A gate that fails also ends the wait for Terraform, or for whoever else makes a change.
pub(super) fn interrupt(cx: &Context, decision: Decision) -> Seen<Decision> {
    let is_idle =
        matches!(decision, Decision::Wait(_) | Decision::Ask(_) | Decision::Terraform(Task::Plan(_)));
    if is_idle && cx.run.rollback.is_none() && cx.run.outcome.is_none() {
        first!(halt(cx, &holding(cx)?)?);
    }
    Ok(decision)
}

/// Whether it begins new work, or accepts what was done.
fn moves_on(run: &Run, decision: &Decision) -> bool {
    match decision {
        Decision::Update { .. } | Decision::Record(Event::Handoff(HandoffEvent::Requested { .. })) => {
            run.update.is_none()
        }
        Decision::Terraform(Task::Edit { .. } | Task::Apply { .. }) => {
            run.handoff.as_ref().is_none_or(|it| !it.catching_up)
        }
        Decision::Edit(Edit::SelectImages { .. }) => run.edit.is_none(),
        Decision::Checkpoint(phase) => run.phase_worked && *phase != Phase::Verify,
        Decision::Record(
            Event::WaveReleased { .. }
            | Event::WaveEnded { result: WaveResult::Passed, .. }
            | Event::UpdateSettled { change: EksChange::Group { .. } }
            | Event::BakeEnded
            | Event::Verified { .. },
        ) => true,
        _ => false,
    }
}

/// The gates that the run depends on and that are not passing.
fn holding<'a>(cx: &Context<'a>) -> Seen<Vec<(&'a Standing, Finding)>> {
    let troubled =
        cx.seen.gates()?.iter().filter(|it| it.verdict().is_some_and(|it| it != GateVerdict::Pass));
    let judged = troubled.map(|standing| (standing, checks::gate_finding(standing, &cx.subject())));
    Ok(judged.filter(|(_, finding)| finding.holds_run()).collect())
}

fn enforced<'a>(cx: &Context<'a>) -> Seen<impl Iterator<Item = &'a Standing> + use<'a>> {
    Ok(cx.seen.gates()?.iter().filter(|standing| !standing.gate.observe_only))
}

fn ask_for_samples(cx: &Context) -> Seen<()> {
    match enforced(cx)?.any(|standing| standing.currency == Currency::Routine) {
        true => Err(Gap::Unread(Part::Gates)),
        false => Ok(()),
    }
}

fn await_samples(cx: &Context) -> Seen<Option<Decision>> {
    Ok(wait_for(cx, "a sample", enforced(cx)?.filter(|standing| standing.currency == Currency::Awaited)))
}

/// It needs no timer: each sample has its timeout, and each gate its tolerance.
fn wait_for<'a>(cx: &Context, what: &str, gates: impl Iterator<Item = &'a Standing>) -> Option<Decision> {
    let names: Vec<_> = gates.map(|standing| &standing.gate.name).collect();
    let on = (!names.is_empty()).then(|| format!("{what} of {}", some_of(names)))?;
    Some(Decision::Wait(Wait { on, blockers: Vec::new(), timer: None, since: cx.run.moved_at, until: None }))
}

fn blockers((standing, finding): &(&Standing, Finding)) -> Vec<Blocker> {
    let mut blockers: Vec<_> = standing.culprits.iter().take(MOST_CULPRITS).cloned().collect();
    blockers.push(Blocker {
        fix: finding.fix.clone(),
        ..Blocker::new(Cause::Gate, &finding.object, &finding.message)
    });
    blockers
}

/// Nothing says that the upgrade is bad, so running out of time starts no rollback.
fn hold(cx: &Context, holding: &[(&Standing, Finding)]) -> Seen<Decision> {
    if let Some(expired) = holding.iter().find_map(|(standing, _)| standing.expired.as_ref()) {
        return Err(Gap::Failed(expired.clone()));
    }
    let (blockers, stall) = (holding.iter().flat_map(blockers).collect::<Vec<_>>(), cx.timing().stall);
    first!(cx.wait(Timer::Gates, stall, "the gates to pass", &blockers));
    let message = format!("waited {} for the gates to pass", span(stall));
    Ok(Stop::new(Reason::Stalled, message).because(blockers).into())
}

fn halt(cx: &Context, holding: &[(&Standing, Finding)]) -> Seen<Option<Stop>> {
    let failed: Vec<_> = holding.iter().filter(|(it, _)| it.verdict() == Some(GateVerdict::Fail)).collect();
    // Nothing stops that update, and nodes born during it need a live runner to fence them.
    if cx.run.is_bumping() {
        return Ok(None);
    }
    if failed.is_empty() {
        return Ok(after_the_bump(cx));
    }
    let blockers: Vec<_> = failed.iter().copied().flat_map(blockers).collect();
    let mut reason = if cx.run.touched { Reason::Failed } else { Reason::Blocked };
    if cx.run.touched
        && blockers.iter().any(|blocker| blocker.node.is_some())
        && optional(proof::blames_image(cx, &blockers))? == Some(true)
    {
        reason = Reason::BadImage;
    }
    let names = some_of(failed.iter().map(|(standing, _)| &standing.gate.name));
    let message =
        if failed.len() == 1 { format!("gate {names} failed") } else { format!("gates {names} failed") };
    Ok(Some(Stop::new(reason, message).because(blockers)))
}

/// Those gates have recovered, so it is for a person to look, and no rollback starts.
fn after_the_bump(cx: &Context) -> Option<Stop> {
    let failed = cx.run.failed_in_bump.iter().filter(|name| !cx.is_waived(checks::GATES.id, name));
    let blocker = |name| {
        Blocker::new(Cause::Gate, name, "this gate failed while the control plane moved, and no longer does")
            .fix("`ekslift report` has its samples")
    };
    let blockers: Vec<_> = failed.map(blocker).collect();
    (!blockers.is_empty())
        .then(|| Stop::new(Reason::Stalled, "a gate failed during the update").because(blockers))
}

/// Each gate's baseline, or what to do until there is one. A gate that fails already could show no harm.
pub(super) fn baseline(cx: &Context) -> Seen<Result<BTreeMap<GateName, GateBaseline>, Decision>> {
    ask_for_samples(cx)?;
    let mut holding = holding(cx)?;
    holding.retain(|(standing, _)| standing.gate.kind != GateKind::BuiltIn);
    if let Some(expired) = holding.iter().find_map(|(standing, _)| standing.expired.as_ref()) {
        return Err(Gap::Failed(expired.clone()));
    }
    let is_done = |standing: &Standing| match standing.verdict() {
        None => false,
        _ if standing.gate.kind == GateKind::BuiltIn || standing.gate.observe_only => true,
        Some(GateVerdict::Pass) => !standing.needs_baseline,
        _ => standing.is_settled(),
    };
    let gates = cx.seen.gates()?;
    if let Some(waiting) = wait_for(cx, "the baseline", gates.iter().filter(|standing| !is_done(standing))) {
        return Ok(Err(waiting));
    }
    if !holding.is_empty() {
        let findings: Vec<_> = holding.into_iter().map(|(_, finding)| finding).collect();
        return Ok(Err(preflight::blocked(&findings)));
    }
    Ok(Ok(gates.iter().filter_map(|it| Some((it.gate.name.clone(), it.baseline?))).collect()))
}
