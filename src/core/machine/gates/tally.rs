//! Turns one gate's readings into verdicts, using its limits and its tolerance.

use std::collections::VecDeque;

use ekslift_model::Digest;
use ekslift_model::text::some_of;
use ekslift_model::upgrade::{
    Blocker, Figure, Gate, GateBaseline, GateKind, GateState, GateVerdict, Range, Reading, Sample,
    SampleFreshness, significant,
};
use ekslift_playbook::{Bounds, GateSettings};
use jiff::Timestamp;

use crate::journal::Baseline;

/// Bad samples are counted among at least this many, so that a gate that flaps fails too.
const WINDOW: usize = 10;
/// The baseline for a ratio limit is the median of this many samples.
const BASELINE_SAMPLES: usize = 3;

/// One gate's settings, recent samples and current verdict.
pub struct Tally {
    pub settings: GateSettings,
    pub state: GateState,
    measure: Digest,
    /// Whether each of the latest samples was bad.
    window: VecDeque<bool>,
    unknowns: u32,
    before_the_run: Vec<Range>,
}

impl Tally {
    pub fn new(settings: &GateSettings) -> Self {
        let gate = Gate {
            name: settings.name.clone(),
            kind: settings.kind(),
            unit: settings.unit(),
            min: settings.bounds.min,
            max: settings.bounds.max,
            baseline: None,
            observe_only: settings.observe_only,
        };
        let state = GateState {
            needs_baseline: settings.bounds.has_ratio() && gate.kind != GateKind::BuiltIn,
            gate,
            latest: None,
            currency: SampleFreshness::Routine,
            blind: false,
            baseline: None,
            culprits: Vec::new(),
            expired: None,
        };
        Self {
            settings: settings.clone(),
            state,
            measure: crate::journal::measure(settings),
            window: VecDeque::new(),
            unknowns: 0,
            before_the_run: Vec::new(),
        }
    }

    pub fn recorded(&self, baseline: &Baseline) -> Option<Range> {
        baseline.gates.get(&self.settings.name).filter(|it| it.of == self.measure).map(|it| it.range)
    }

    pub fn take(&mut self, reading: Reading, baseline: Option<&Baseline>, at: Timestamp) -> Sample {
        if baseline.is_none() && reading.gap.is_none() {
            reading.range().into_iter().for_each(|range| self.note_for_baseline(range));
        }
        let before = baseline.and_then(|baseline| self.recorded(baseline)).or(reading.earlier);
        self.set_limits(before, reading.least);

        let gate = &self.state.gate;
        let worst =
            reading.figures.iter().max_by(|a, b| excess(gate, a.value).total_cmp(&excess(gate, b.value)));
        let failure = reading.fault.clone().or_else(|| breach(gate, worst?, &reading.culprits));
        let value = worst.map(|worst| significant(worst.value, 6));

        let tolerance = self.settings.tolerance as usize;
        self.window.push_back(failure.is_some());
        if self.window.len() > WINDOW.max(3 * tolerance) {
            self.window.pop_front();
        }
        let verdict = match (&failure, &reading.gap) {
            (Some(_), _) if self.window.iter().filter(|bad| **bad).count() > tolerance => GateVerdict::Fail,
            (Some(_), _) => GateVerdict::Blip,
            (None, Some(_)) => GateVerdict::Unknown,
            (None, None) => GateVerdict::Pass,
        };
        self.unknowns = if verdict == GateVerdict::Unknown { self.unknowns.saturating_add(1) } else { 0 };

        let sample = Sample { at, value, verdict, note: failure.or(reading.gap) };
        let state = &mut self.state;
        (state.latest, state.blind) = (Some(sample.clone()), self.unknowns > self.settings.tolerance);
        (state.culprits, state.expired) = (reading.culprits, reading.expired);
        sample
    }

    fn note_for_baseline(&mut self, range: Range) {
        let samples = &mut self.before_the_run;
        samples.push(range);
        samples.drain(..samples.len().saturating_sub(BASELINE_SAMPLES));
        let median = |of: fn(&Range) -> f64| {
            let mut values: Vec<_> = samples.iter().map(of).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        let range = Range { lowest: median(|it| it.lowest), highest: median(|it| it.highest) };
        self.state.baseline = Some(GateBaseline { range, of: self.measure });
        self.state.needs_baseline &= samples.len() < BASELINE_SAMPLES;
    }

    fn set_limits(&mut self, before: Option<Range>, least: Option<f64>) {
        let Bounds { min, max, min_ratio, max_ratio, ignore_below } = self.settings.bounds;
        let gate = &mut self.state.gate;
        let scaled = |ratio: f64, value: f64| significant((ratio * value).clamp(-1e300, 1e300), 12);
        let ceiling = match max_ratio.zip(before) {
            Some((ratio, before)) => {
                let ceiling = scaled(ratio, before.highest).max(ignore_below.unwrap_or(f64::MIN));
                // A zero baseline gives a zero ceiling, so prefer `max` if it is set.
                Some(ceiling).filter(|ceiling| *ceiling > 0.0 || max.is_none())
            }
            None if gate.kind == GateKind::BuiltIn => ignore_below,
            None => None,
        };
        let floor = min_ratio.zip(before).map(|(ratio, before)| scaled(ratio, before.lowest));
        gate.max = max.into_iter().chain(ceiling).reduce(f64::min);
        gate.min = min.or(least).into_iter().chain(floor).reduce(f64::max);
        let worst = |before: Range| {
            if gate.max.is_none() && gate.min.is_some() { before.lowest } else { before.highest }
        };
        gate.baseline = before.map(worst).map(|value| significant(value, 6));
    }
}

/// How far a value is outside the limits, or if negative how near to them. With no limit, higher is worse.
fn excess(gate: &Gate, value: f64) -> f64 {
    let (over, under) = (gate.max.map(|max| value - max), gate.min.map(|min| min - value));
    over.into_iter().chain(under).reduce(f64::max).unwrap_or(value)
}

fn breach(gate: &Gate, Figure { value, of }: &Figure, culprits: &[Blocker]) -> Option<String> {
    let over = gate.max.filter(|max| value > max).map(|max| ("over", max));
    let (side, limit) = over.or(gate.min.filter(|min| value < min).map(|min| ("under", min)))?;
    let (mut shown, mut shown_limit) = (gate.unit.show(*value), gate.unit.show(limit));
    if shown == shown_limit {
        (shown, shown_limit) = (value.to_string(), limit.to_string());
    }
    let mut text = shown;
    text.extend(of.as_ref().map(|of| format!(" for {of}")));
    text += &format!(" is {side} the limit of {shown_limit}");
    if !culprits.is_empty() {
        text += &format!(": {}", some_of(culprits.iter().map(|culprit| &culprit.object)));
    } else if let Some(baseline) = gate.baseline {
        text += &format!(", and the baseline was {}", gate.unit.show(baseline));
    }
    Some(text)
}
