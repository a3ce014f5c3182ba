//! Where a rehearsed run's time went, with the time that it spent stalled kept separate.

use std::time::Duration;

use ekslift_model::Minor;
use ekslift_model::upgrade::{Downtime, Phase};
use jiff::Timestamp;

use super::{Outage, PhaseTime, Point, Stall, WaveTime, stalls};
use crate::journal::{Event, Record, Timer};

const BAKE: &str = "bake";

/// The timeline of a rehearsed run, built from its journal: the time spent in each phase, wave and step.
#[derive(Default)]
pub struct Course {
    /// One stretch for each journal record, lasting until the next record.
    stretches: Vec<Stretch>,
    skipped: Vec<(Minor, &'static str)>,
    waves: Vec<WaveTime>,
    halts: Vec<Timestamp>,
}

struct Stretch {
    from: Timestamp,
    time: Duration,
    point: Point,
    spent: Spent,
    /// The name of the step that this stretch begins, if any. A run pauses only before a step.
    step: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Spent {
    Working,
    OnBudget,
    Stalled,
}

/// A step that has to fit in one maintenance window or, with no name, a wait that needs no window.
pub(super) struct Step<'a> {
    pub name: Option<&'a str>,
    pub time: Duration,
}

impl Course {
    /// `records` are those of every hop, in order.
    pub fn of(records: &[Record], stalls: &[Stall]) -> Self {
        let mut course = Self::default();
        let (mut point, mut spent, mut quiet_from) = (None, Spent::Working, 0);
        for (index, Record { at, event }) in records.iter().enumerate() {
            if let Event::RunStarted(opening) = event {
                point =
                    Some(Point { to: opening.summary.to, phase: Phase::Preflight.into_str(), wave: None });
            }
            let Some(point) = &mut point else { continue };
            let step = course.follow(event, point);
            let halts = matches!(event, Event::Stopping { .. } | Event::UpdateFailed { stop: Some(_), .. });
            let is_put_off = matches!(event, Event::NodesDeferred { blockers, .. }
                if blockers.iter().any(|blocker| stalls.iter().any(|stall| stall.explains(blocker))));
            course.halts.extend(halts.then_some(*at));
            // A halt with no blocking object means that the work was only slow. No fix would save that time.
            let was_slow =
                matches!(event, Event::Stopping { stop } if stop.blockers.iter().all(stalls::is_mere_delay));
            if (halts && !was_slow) || is_put_off {
                course.stretches[quiet_from..].iter_mut().for_each(|it| it.spent = Spent::Stalled);
            }
            // Lifting the steering taint is an attempt to free a wave that is already stuck, so it is not progress.
            let moves = event.is_progress() && !matches!(event, Event::SteeringLifted { .. });
            let goes_on = matches!(event, Event::RunResumed { .. });
            spent = match event {
                Event::TimerStarted { timer: Timer::Window } => Spent::OnBudget,
                Event::Stopped { .. } => spent,
                _ if halts && !was_slow => Spent::Stalled,
                _ if moves || goes_on => Spent::Working,
                _ => spent,
            };
            if moves || goes_on {
                quiet_from = course.stretches.len();
            }
            let time = records.get(index + 1).map_or(Duration::ZERO, |next| between(*at, next.at));
            course.stretches.push(Stretch { from: *at, time, point: *point, spent, step });
        }
        course
    }

    /// Advances `point` past the event, and returns the name of the step that the event begins, if any.
    fn follow(&mut self, event: &Event, point: &mut Point) -> Option<String> {
        match event {
            Event::PhaseStarted { phase } => (point.phase, point.wave) = (phase.into_str(), None),
            Event::PhaseCompleted { skipped: true, .. } => self.skipped.push((point.to, point.phase)),
            Event::BakeStarted => point.phase = BAKE,
            Event::UpdateIntended { change, .. } => {
                return Some(format!("the update of {}", change.subject()));
            }
            Event::WaveReleased { wave, .. } => {
                point.wave = Some(wave.number);
                self.waves.push(WaveTime {
                    to: point.to,
                    number: wave.number,
                    pool: wave.pool.clone(),
                    canary: wave.canary.is_some(),
                    nodes: wave.nodes.len(),
                    time: Duration::ZERO,
                });
                return Some(format!("wave {}", wave.number));
            }
            Event::NodesDeferred { nodes, .. } => self
                .waves
                .last_mut()
                .into_iter()
                .for_each(|wave| wave.nodes = wave.nodes.saturating_sub(nodes.len())),
            Event::WaveEnded { .. } => point.wave = None,
            _ => {}
        }
        None
    }

    fn counted(&self) -> impl Iterator<Item = &Stretch> {
        self.stretches.iter().filter(|stretch| stretch.spent != Spent::Stalled)
    }

    /// The time spent in each phase from `since` on.
    pub fn phases(&self, since: Timestamp) -> Vec<PhaseTime> {
        let mut phases: Vec<PhaseTime> = Vec::new();
        for Stretch { point: Point { to, phase, .. }, time, spent, .. } in
            self.counted().filter(|it| it.from > since || (it.from == since && !it.time.is_zero()))
        {
            if phases.last().is_none_or(|last| (last.to, last.phase) != (*to, *phase)) {
                let (none, skipped) = (Duration::ZERO, self.skipped.contains(&(*to, *phase)));
                phases.push(PhaseTime { to: *to, phase, time: none, budget_wait: none, skipped });
            }
            if let Some(last) = phases.last_mut() {
                last.time += *time;
                last.budget_wait += if *spent == Spent::OnBudget { *time } else { Duration::ZERO };
            }
        }
        phases
    }

    /// The time spent in each wave, including its soak.
    pub fn waves(&self) -> Vec<WaveTime> {
        let timed = |wave: &WaveTime| {
            let its =
                self.counted().filter(|it| (it.point.to, it.point.wave) == (wave.to, Some(wave.number)));
            WaveTime { time: its.map(|it| it.time).sum(), pool: wave.pool.clone(), ..*wave }
        };
        self.waves.iter().map(timed).collect()
    }

    /// The run's steps and waits, in order. Time before the first step counts towards that step, and any later
    /// time towards the step before it.
    pub(super) fn steps(&self) -> Vec<Step<'_>> {
        let mut name = self.stretches.iter().find_map(|stretch| stretch.step.as_deref());
        let mut steps: Vec<Step> = Vec::new();
        for stretch in self.counted() {
            let is_wait = stretch.spent == Spent::OnBudget || stretch.point.phase == BAKE;
            let opens = stretch.step.is_some() && stretch.step.as_deref() != name;
            name = stretch.step.as_deref().or(name);
            match steps.last_mut() {
                // Only a step needs a window, so a wait goes on until the next one.
                Some(last) if !opens && (last.name.is_none() || !is_wait) => last.time += stretch.time,
                _ => steps.push(Step { name: if is_wait { None } else { name }, time: stretch.time }),
            }
        }
        steps
    }

    /// Where the run was at its last record, and when its step began.
    pub fn end(&self) -> Option<(Point, Timestamp)> {
        let last = self.stretches.last()?;
        let step = self.stretches.iter().rfind(|stretch| stretch.step.is_some());
        Some((last.point, step.unwrap_or(last).from))
    }

    /// The outages that had not ended by `since`: unrecovered ones first, then longest first.
    pub fn outages(&self, downtimes: &[Downtime], since: Timestamp, now: Timestamp) -> Vec<Outage> {
        let outage = |down: &Downtime| {
            let until = Some(down.until.unwrap_or(now)).filter(|until| *until > since.max(down.from))?;
            let first = self.stretches.partition_point(|it| it.from <= down.from).saturating_sub(1);
            Some(Outage {
                workload: down.workload.clone(),
                kind: down.kind.clone(),
                point: self.stretches.get(first)?.point,
                time: between(down.from, until),
                recovered: down.recovered,
                during_stall: self.halts.iter().any(|halt| down.from < *halt && *halt <= until),
            })
        };
        let mut outages: Vec<_> = downtimes.iter().filter_map(outage).collect();
        outages.sort_by_key(|outage| (outage.recovered, std::cmp::Reverse(outage.time)));
        outages
    }
}

/// Zero if `to` comes first.
pub(super) fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}
