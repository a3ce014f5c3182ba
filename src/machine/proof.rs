//! Proving the step under way by its ledger: what is waited for, what halts the run, and the soak.

use std::time::Duration;

use jiff::Timestamp;

use super::context::{Context, after, first};
use super::{Decision, Event, Reason, Run, Stop, Timer, explain, wave};
use crate::checks;
use crate::ledger::{self, Judge, Moves, Reach, Symptom, Terms, Trouble, Whose};
use crate::model::*;

/// A soak that is broken this often has failed, even if it recovers each time. Any pod fails a probe now and
/// then, so only a node, or a workload that has broken it before, can end it that way.
const MOST_BROKEN_SOAKS: usize = 3;

impl Run {
    pub fn ledger(&self) -> Option<&Ledger> {
        self.recorded.ledger.as_deref()
    }

    /// `None` until preflight has taken the first ledger.
    pub fn judge<'a>(&'a self, seen: &'a Observation, now: Timestamp) -> Seen<Option<Judge<'a>>> {
        let Some(ledger) = self.ledger() else { return Ok(None) };
        Ok(Some(Judge::new(ledger, self.terms(seen, now))?.giving_up(self.given_up(seen)?)))
    }

    fn terms<'a>(&'a self, seen: &'a Observation, now: Timestamp) -> Terms<'a> {
        Terms { playbook: &self.playbook, seen, is_undoing: self.rollback.is_some(), now }
    }

    /// The nodes that an earlier attempt launched from an image which is no longer wanted. Were their pods
    /// judged, no better image could ever replace them.
    fn given_up<'a>(&self, seen: &'a Observation) -> Seen<QuickSet<&'a NodeName>> {
        if self.rollback.is_some() || self.done.contains(&Phase::KarpenterDrift) {
            return Ok(QuickSet::default());
        }
        let is_given_up = |Member { node, claim, .. }: &&Member| {
            node.minor == Some(self.playbook.to)
                && match self.rotation.images {
                    Some(_) => self.has_other_image(claim),
                    None => self.begun.contains(&Phase::KarpenterDrift) || node.born < Some(self.started_at),
                }
        };
        Ok(Fleet::without_pods(seen)?.members.iter().filter(is_given_up).map(|it| &it.node.name).collect())
    }

    pub(super) fn has_other_image(&self, claim: &Claim) -> bool {
        let planned = self.rotation.images.as_ref().and_then(|images| images.get(&claim.class));
        planned.zip(claim.image.as_ref()).is_some_and(|(planned, image)| !planned.contains(image))
    }
}

/// The ledger for a step that is about to be taken.
pub fn take(cx: &Context, step: LedgerStep, moves: &Moves) -> Seen<Box<Ledger>> {
    ledger::take(cx.run.ledger(), step, moves, cx.run.terms(cx.seen, cx.now)).map(Box::new)
}

/// `None` once the journal has this step's ledger. One that has grown old before its step began is taken again.
pub fn open(cx: &Context, step: LedgerStep, moves: &Moves) -> Seen<Option<Decision>> {
    let is_current = |ledger: &Ledger| {
        let is_fresh = !cx.is_past(ledger.taken_at, cx.timing().stall / 5);
        ledger.step == step && !ledger.is_proved && (ledger.has_begun || is_fresh)
    };
    if cx.run.ledger().is_some_and(is_current) {
        return Ok(None);
    }
    let taken = cx.seen.confirm().and_then(|()| take(cx, step, moves));
    // A rollback goes on without what it cannot read.
    let ledger = if cx.run.rollback.is_some() { optional(taken)? } else { Some(taken?) };
    Ok(ledger.map(|ledger| Event::LedgerTaken { ledger }.into()))
}

/// Whether this step is the one to be proved. A rollback only sees out what the upgrade had begun.
pub fn is_due(cx: &Context, step: &LedgerStep) -> bool {
    cx.run.rollback.is_none() || cx.run.ledger().is_some_and(|ledger| ledger.step == *step)
}

/// One look at the cluster beside the ledger, less what has been waived.
struct Look<'c, 'a> {
    cx: &'c Context<'a>,
    judge: Judge<'a>,
    troubles: Vec<Trouble<'a>>,
}

impl<'c, 'a> Look<'c, 'a> {
    fn at(cx: &'c Context<'a>, reach: Reach) -> Seen<Option<Self>> {
        let Some(judge) = cx.run.judge(cx.seen, cx.now)? else { return Ok(None) };
        let troubles = judge.troubles(reach)?;
        let mut look = Self { cx, judge, troubles: Vec::new() };
        look.add(troubles);
        Ok(Some(look))
    }

    fn add(&mut self, troubles: Vec<Trouble<'a>>) {
        let (playbook, now) = (&self.cx.run.playbook, self.cx.now);
        self.troubles.extend(troubles.into_iter().filter(|trouble| !checks::waives(playbook, trouble, now)));
    }

    fn those(&self, test: impl Fn(&Trouble) -> bool) -> Vec<&Trouble<'a>> {
        self.troubles.iter().filter(|trouble| test(trouble)).collect()
    }

    /// Halts for harm that is past doubt, and says once what owners have broken by themselves.
    fn verdict(&self) -> Seen<Option<Decision>> {
        let harms = self.those(|trouble| trouble.is_harm() && trouble.is_firm);
        if !harms.is_empty() {
            self.cx.seen.confirm()?;
            return self.halt(&harms).map(|stop| Some(stop.into()));
        }
        let is_news = |it: &Trouble| {
            it.whose == Whose::Owner && it.is_firm && !self.cx.run.excused.contains(&it.object())
        };
        let blockers = self.judge.blockers(self.those(is_news))?;
        Ok((!blockers.is_empty()).then(|| Event::Excused { blockers }.into()))
    }

    fn halt(&self, harms: &[&Trouble]) -> Seen<Stop> {
        let (cx, step) = (self.cx, &self.judge.ledger().step);
        let mut blockers = self.judge.blockers(harms.iter().copied())?;
        if cx.run.rollback.is_none() && harms.iter().any(|harm| harm.symptom == Symptom::Unplaced) {
            let fleet = Fleet::without_pods(cx.seen)?;
            let overdue =
                explain::launching(&fleet, |claim| claim.image.is_some() && explain::is_overdue(cx, claim));
            if !overdue.is_empty() {
                blockers.splice(0..0, overdue);
                return Ok(Stop::new(Reason::BadImage, "no replacement node came up for the moved pods")
                    .because(blockers));
            }
        }
        let message = match harms.iter().min_by_key(|harm| harm.whose).map(|harm| (harm.whose, &harm.symptom))
        {
            Some((Whose::Ami, Symptom::Crashes)) => "pods crash on the new nodes".into(),
            Some((Whose::Ami, _)) => "pods that work on old nodes fail on the new ones".into(),
            Some((Whose::Update, _)) if Reach::of(self.judge.ledger()) == Reach::Updated => {
                format!("workloads that were well before {step} are not any more")
            }
            Some((Whose::Update, _)) => {
                "workloads that had no pod during an update fail on their return".into()
            }
            _ => "pods that were moved are not serving again".into(),
        };
        Ok(Stop::new(reason(harms), message).because(blockers))
    }

    /// Harm of unknown age gets `timing.stall` to pass. What is only slow gets as long as an update may take.
    fn wait(&self, on: String, awaited: &[&Trouble], reason: Reason) -> Seen<Option<Decision>> {
        if awaited.is_empty() {
            return Ok(None);
        }
        let blockers = self.judge.blockers(awaited.iter().copied())?;
        match awaited.iter().any(|trouble| trouble.is_harm()) {
            true => self.cx.hold(on, blockers, reason).map(Some),
            false => self.cx.hold_long(on, blockers).map(Some),
        }
    }

    fn settle(&self, on: &str, awaits: impl Fn(&Trouble) -> bool) -> Seen<Option<Decision>> {
        first!(self.verdict()?);
        let awaited = self.those(|it| it.is_harm() || (it.whose == Whose::Nobody && awaits(it)));
        self.wait(on.into(), &awaited, reason(&awaited))
    }
}

/// Only Karpenter's image is one that a scale-up goes on launching.
fn reason(troubles: &[&Trouble]) -> Reason {
    let is_the_images =
        |it: &&Trouble| it.whose == Whose::Ami && it.node.is_some_and(|node| node.kind.drifts());
    if troubles.iter().any(is_the_images) { Reason::BadImage } else { Reason::Failed }
}

/// Whether a gate's culprits show a bad image. A pod that is Ready is there only for restarting on a new node.
pub fn blames_image(cx: &Context, culprits: &[Blocker]) -> Seen<bool> {
    let Some(look) = Look::at(cx, Reach::NewNodes)? else { return Ok(false) };
    let (nodes, pods) = (cx.seen.nodes()?, cx.seen.pods()?);
    let restarts_on_new_node = |blocker: &Blocker| {
        blocker.pod.as_ref().and_then(|id| pods.get(id)).is_some_and(|pod| {
            let is_karpenters =
                pod.node.as_ref().and_then(|name| nodes.get(name)).is_some_and(|node| node.kind.drifts());
            is_karpenters
                && pod.restarts > 0
                && pod.ready
                && look.judge.answers_for_restarts(pod, Reach::NewNodes)
        })
    };
    Ok(reason(&look.those(|_| true)) == Reason::BadImage || culprits.iter().any(restarts_on_new_node))
}

/// For a step that is still under way: only harm that is past doubt stops it.
pub fn watch(cx: &Context, reach: Reach) -> Seen<Option<Decision>> {
    Look::at(cx, reach)?.map_or(Ok(None), |look| look.verdict())
}

/// `None` once all four conditions hold. Of what may still come right, it waits for what `awaits` picks.
pub fn hold(cx: &Context, reach: Reach, awaits: impl Fn(&Trouble) -> bool) -> Seen<Option<Decision>> {
    let Some(mut look) = Look::at(cx, reach)? else { return Ok(None) };
    let on = match reach {
        Reach::NewNodes => "the new nodes to be healthy".into(),
        Reach::Outcome => "the cluster to be healthy".into(),
        Reach::Moved | Reach::Updated => {
            format!("the workloads to be healthy after {}", look.judge.ledger().step)
        }
    };
    // No later step would see how such a pod turns out.
    let is_awaited =
        |look: &Look, it: &Trouble| awaits(it) || (reach == Reach::Outcome && look.judge.is_first_try(it));
    first!(look.settle(&on, |it| is_awaited(&look, it))?);
    let targets = look.judge.missing_targets(reach)?;
    look.add(targets);
    look.settle("the balancers' new targets to be healthy", |it| is_awaited(&look, it))
}

/// An owner cannot do without it.
pub fn is_needed(trouble: &Trouble) -> bool {
    trouble.shortfall.is_some()
}

/// In a busy cluster something is always starting, so a wait has to leave out what began after it did.
pub fn began_by(moment: Timestamp) -> impl Fn(&Trouble) -> bool {
    move |trouble| {
        trouble.since.is_none_or(|since| since <= moment)
            || trouble.pod.is_some_and(|it| !it.has_lost_ready && it.born <= Some(moment))
    }
}

/// `None` once the step has held all through a soak. A rollback has none, and goes on as soon as its pods serve.
pub fn soak(cx: &Context, reach: Reach, length: Duration) -> Seen<Option<Decision>> {
    let Some(&began) = cx.run.timers.get(&Timer::Soak) else {
        let is_ours = began_by(cx.run.moved_at);
        let awaits = |it: &Trouble| match it.symptom {
            _ if is_needed(it) => reach == Reach::Moved || is_ours(it),
            // No balancer is read during the soak.
            Symptom::NoTarget { .. } => is_ours(it),
            _ => false,
        };
        first!(hold(cx, reach, awaits)?);
        cx.seen.confirm()?;
        return Ok(cx.run.rollback.is_none().then(|| Event::SoakStarted.into()));
    };
    let Some(look) = Look::at(cx, reach)? else { return Ok(None) };
    let ledger = look.judge.ledger();
    first!(look.verdict()?);
    let has_relapsed = |it: &Trouble| match it.symptom {
        Symptom::NodeNotReady => true,
        Symptom::LostReady => {
            reach == Reach::Moved
                && it.whose != Whose::Owner
                && is_needed(it)
                && it.pod.is_some_and(|pod| ledger.precedes(pod.born))
        }
        _ => false,
    };
    let breaks = &cx.run.rotation.soak_breaks;
    let is_last_chance = breaks.len() + 1 >= MOST_BROKEN_SOAKS;
    let is_chronic =
        |it: &Trouble| it.owner.is_none() || breaks.iter().any(|objects| objects.contains(&it.object()));
    let relapses = look.those(has_relapsed);
    if !relapses.is_empty() {
        let blockers = look.judge.blockers(relapses.iter().copied())?;
        if !is_last_chance || !relapses.iter().any(|it| is_chronic(it)) {
            return Ok(Some(Event::SoakBroken { blockers }.into()));
        }
        let message = format!("{} fell ill {} times during its soak", ledger.step, breaks.len() + 1);
        return Ok(Some(Stop::new(reason(&relapses), message).because(blockers).into()));
    }
    first!(cx.wait(Timer::Soak, length, format!("{} to soak", ledger.step), &[]));
    // A pod that no owner misses, and that is merely starting, has had the soak to do so only if it was there at its start.
    let (in_the_soak, before_it) = (began_by(after(began, length)), began_by(began));
    let is_due = |it: &Trouble| match is_needed(it) || it.symptom != Symptom::Starting {
        true => in_the_soak(it) || it.is_an_outage(),
        false => before_it(it),
    };
    first!(hold(cx, reach, is_due)?);
    cx.seen.confirm().map(|()| None)
}

/// For a wave that has stalled: the halt, if harm is what holds it up.
pub fn explain_stall(cx: &Context) -> Seen<Option<Stop>> {
    let Some(look) = Look::at(cx, Reach::Moved)? else { return Ok(None) };
    let harms = look.those(|trouble| trouble.is_harm());
    (!harms.is_empty()).then(|| look.halt(&harms)).transpose()
}

/// Whether a wave waits only for pods that it has not harmed: slow successors, or those of somebody's deploy.
pub fn excuses_stall(cx: &Context, fleet: &Fleet, left: &[&Member]) -> Seen<bool> {
    let Some(look) = Look::at(cx, Reach::Moved)? else { return Ok(false) };
    let waits_on = |owner: &WorkloadRef| {
        left.iter().flat_map(|it| it.moving_pods()).any(|pod| pod.workload.as_ref() == Some(owner))
    };
    let is_ours = |it: &Trouble| it.pod.is_some_and(|pod| look.judge.ledger().precedes(pod.born));
    let is_slow =
        |it: &Trouble| it.whose == Whose::Nobody && is_ours(it) && it.owner.as_ref().is_some_and(waits_on);
    let is_held =
        cx.run.rollback.is_none() && left.iter().any(|member| wave::awaited_pdb(fleet, member).is_some());
    Ok(!look.troubles.iter().any(Trouble::is_harm) && (is_held || look.troubles.iter().any(is_slow)))
}

/// Before a step that cannot be stopped. No trouble is too young to hold it, if it is in a system
/// workload, is the AMI's, or has left a workload with no Ready pod. Before a roll, what is starting on new
/// nodes has to serve as well.
pub fn look_afresh(cx: &Context, reach: Reach) -> Seen<Option<Decision>> {
    if !cx.run.ledger().is_some_and(|ledger| ledger.has_steps) || cx.run.rollback.is_some() {
        return Ok(None);
    }
    cx.seen.confirm()?;
    let Some(mut look) = Look::at(cx, reach)? else { return Ok(None) };
    let (workloads, is_before_roll) = (cx.seen.workloads()?, reach == Reach::Outcome);
    let is_system =
        |it: &Trouble| it.owner.as_ref().and_then(|id| workloads.get(id)).is_some_and(Workload::is_system);
    let is_grave = |it: &Trouble| it.is_an_outage() || (is_needed(it) && is_system(it));
    let is_due = began_by(cx.run.moved_at);
    let is_unproved = |it: &Trouble| {
        is_before_roll
            && it.node.is_some_and(|node| !cx.subject().lags(node))
            && (it.is_harm() || is_due(it) || look.judge.is_first_try(it))
    };
    look.troubles.retain(|it| {
        it.whose == Whose::Ami || (it.whose != Whose::Owner && (is_grave(it) || is_unproved(it)))
    });
    if is_before_roll {
        first!(look.verdict()?);
    }
    look.wait("what the run has touched to be healthy".into(), &look.those(|_| true), Reason::Blocked)
}

/// Waits for rollouts that the step has begun. Each pod that rolls starts the stall's limit again.
pub fn await_rollouts(
    cx: &Context,
    on: String,
    rolling: &[&Workload],
    reach: Reach,
) -> Seen<Option<Decision>> {
    let rolling: Vec<_> = rolling
        .iter()
        .filter(|it| !cx.is_waived(checks::WORKLOADS_READY.id, &it.id.object.to_string()))
        .collect();
    if rolling.is_empty() {
        return Ok(None);
    }
    let Some(look) = Look::at(cx, reach)? else { return Ok(None) };
    first!(look.verdict()?);
    let pods_left = rolling.iter().map(|workload| workload.pods_to_roll as usize).sum();
    if cx.run.rollout_pods_left.map_or(pods_left > 0, |fewest| pods_left < fewest) {
        return Ok(Some(Event::RolloutAdvanced { pods_left }.into()));
    }
    let (mut blockers, mut is_slow) = (Vec::new(), true);
    for Workload { id, .. } in rolling {
        let trouble = look.judge.first_unready(id)?;
        is_slow &= trouble.as_ref().is_some_and(|it| it.symptom == Symptom::Starting);
        blockers.push(match trouble {
            Some(trouble) => look.judge.blocker(&trouble, true)?.fix(id.describe_command()),
            None => {
                Blocker::new(Cause::Workload, &id.object, format!("this {} is still rolling out", id.kind))
                    .fix(id.describe_command())
            }
        });
    }
    if is_slow { cx.hold_long(on, blockers) } else { cx.hold(on, blockers, Reason::Failed) }.map(Some)
}
