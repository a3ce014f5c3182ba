//! The report's "Gates" section: each gate's result, baseline and limits, and its samples for a chart.

use std::rc::Rc;

use ekslift_core::history::RunHistory;
use ekslift_core::journal::{Reason, Stop};
use ekslift_model::text::count;
use ekslift_model::upgrade::{GateKind, GateVerdict, Sample, Series};
use ekslift_model::{text, upgrade};

use super::{Block, Cell, Figure, Table, Tone};
use crate::Timeline;

/// One health gate, with every sample of it that the run took.
pub struct Gate {
    /// The gate's most recent settings.
    pub spec: upgrade::Gate,
    /// A new series begins wherever the gate's settings changed.
    pub series: Vec<Series>,
}

/// How a gate fared over the whole run.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum GateResult {
    Failing,
    Unknown,
    Recovered,
    Held,
}

impl Gate {
    pub fn samples(&self) -> impl DoubleEndedIterator<Item = &Sample> {
        self.series.iter().flat_map(|series| &series.samples)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = f64> {
        self.samples().filter_map(|sample| sample.value)
    }

    fn count(&self, verdict: GateVerdict) -> usize {
        self.samples().filter(|sample| sample.verdict == verdict).count()
    }

    /// The value furthest towards a limit, or past it.
    fn worst(&self) -> Option<f64> {
        let badness = |value: &f64| match (self.spec.min, self.spec.max) {
            (Some(min), Some(max)) => (min - value).max(value - max),
            (Some(_), None) => -value,
            (None, _) => *value,
        };
        self.values().max_by(|one, other| badness(one).total_cmp(&badness(other)))
    }

    pub fn result(&self) -> (GateResult, Tone) {
        let last = self.samples().next_back().map(|sample| sample.verdict);
        match last {
            Some(GateVerdict::Fail) if self.spec.observe_only => (GateResult::Failing, Tone::Warn),
            Some(GateVerdict::Fail) => (GateResult::Failing, Tone::Bad),
            Some(GateVerdict::Unknown) | None => (GateResult::Unknown, Tone::Warn),
            _ if self.count(GateVerdict::Fail) > 0 => (GateResult::Recovered, Tone::Warn),
            _ => (GateResult::Held, Tone::Good),
        }
    }

    /// Whether the gate gets a wide chart: the playbook's own gates do, and so does any that did not pass cleanly.
    pub fn has_wide_chart(&self) -> bool {
        self.spec.kind != GateKind::BuiltIn || self.result().1 != Tone::Good
    }

    pub fn kind(&self) -> String {
        format!("{}{}", self.spec.kind, if self.spec.observe_only { ", only observed" } else { "" })
    }

    /// The earliest failed sample that has a note, or else the earliest unknown one, with that note.
    pub fn trouble(&self) -> Option<(&Sample, &str)> {
        let noted = self.samples().filter(|sample| sample.verdict < GateVerdict::Blip);
        noted
            .filter_map(|sample| Some((sample, sample.note.as_deref()?)))
            .min_by_key(|(sample, _)| sample.verdict)
    }
}

pub fn of(run_history: &RunHistory) -> Vec<Gate> {
    let mut gates: Vec<Gate> = Vec::new();
    for series in run_history.series() {
        let Some(gate) = gates.iter_mut().find(|gate| gate.spec.name == series.gate.name) else {
            gates.push(Gate { spec: series.gate.clone(), series: vec![series.clone()] });
            continue;
        };
        match gate.series.last_mut().filter(|last| last.gate == series.gate) {
            Some(last) => last.samples.extend_from_slice(&series.samples),
            None => gate.series.push(series.clone()),
        }
        gate.spec = series.gate.clone();
    }
    gates.sort_by_key(|gate| (gate.result().1 == Tone::Good, !gate.has_wide_chart()));
    gates
}

/// The halt, if it was for a bad AMI and no gate is failing. A canary can fail while old nodes still serve traffic, and
/// before the next sample is due.
fn halt_missed_by_gates<'a>(gates: &[Gate], halt: Option<&'a Stop>) -> Option<&'a Stop> {
    let is_failing = |gate: &Gate| gate.result().1 == Tone::Bad;
    halt.filter(|stop| stop.reason == Reason::BadImage && !gates.iter().any(is_failing))
}

/// The headline figure for the gates. `halt` is the halt that the upgrade never got past.
pub fn figure(gates: &[Gate], halt: Option<&Stop>) -> Figure {
    if halt_missed_by_gates(gates, halt).is_some() {
        return Figure::new("New image", "Failed".into(), "caught on the new nodes".into(), Tone::Bad);
    }
    let with = |result| gates.iter().filter(|gate| gate.result().0 == result).count();
    let others = [GateResult::Failing, GateResult::Unknown, GateResult::Recovered];
    let others = others.into_iter().filter(|result| with(*result) > 0);
    let others = text::all_of(others.map(|result| format!("{} {result}", with(result))));
    let passed = format!("{} of {}", with(GateResult::Held), gates.len());
    let (value, detail, tone) = match gates {
        [] => ("–".into(), "no sample was taken".into(), Tone::Quiet),
        _ if others.is_empty() && halt.is_some() => {
            (passed, "the halt had another cause".into(), Tone::Plain)
        }
        _ if others.is_empty() => {
            (passed, count(gates.iter().flat_map(Gate::samples).count(), "sample"), Tone::Good)
        }
        _ if gates.iter().any(|gate| gate.result().1 == Tone::Bad) => (passed, others, Tone::Bad),
        _ => (passed, others, Tone::Warn),
    };
    Figure::new("Gates held", value, detail, tone)
}

pub(super) fn blocks(gates: Vec<Gate>, halt: Option<&Stop>, timeline: &Rc<Timeline>) -> Vec<Block> {
    if gates.is_empty() {
        return vec![Block::Text("This journal has no samples of any gate.".into())];
    }
    let row = |gate: &Gate| {
        let spec = &gate.spec;
        let value =
            |value: Option<f64>| value.map_or(Cell::quiet("–"), |value| Cell::brief(spec.unit.show(value)));
        let odd = [
            (GateVerdict::Fail, "failed"),
            (GateVerdict::Unknown, "unknown"),
            (GateVerdict::Blip, "tolerated"),
        ];
        let odd =
            odd.map(|(verdict, word)| (gate.count(verdict), word)).into_iter().filter(|(many, _)| *many > 0);
        // Show the original limit too, so that a limit relaxed during the run is not mistaken for the agreed one.
        let earlier = gate
            .series
            .iter()
            .find_map(|series| series.gate.limits())
            .filter(|it| Some(it) != spec.limits().as_ref());
        let (result, tone) = gate.result();
        [
            Cell::brief(result).tone(tone),
            Cell::code(&spec.name).note(Some(gate.kind())),
            value(spec.baseline),
            spec.limits()
                .map_or(Cell::quiet("–"), Cell::brief)
                .note(earlier.map(|limits| format!("at first {limits}"))),
            value(gate.worst()),
            value(gate.samples().next_back().and_then(|sample| sample.value)),
            Cell::text(gate.samples().count())
                .note(Some(text::all_of(odd.map(|(many, word)| format!("{many} {word}"))))),
        ]
    };
    let columns = &["", "Gate", "Baseline", "Limit", "Worst", "Last", "Samples"];
    let caveat = halt_missed_by_gates(&gates, halt).map(|stop| {
        Block::Text(format!(
            "The run halted on what it saw of the new nodes: {}. A gate that held does not vouch for the new image.",
            stop.message
        ))
    });
    let mut blocks = Vec::from_iter(caveat);
    blocks.push(Block::Table(Table::new(columns, gates.iter().map(row))));
    let first_error = |gate: &Gate| {
        let (sample, note) = gate.trouble()?;
        Some([
            Cell::brief(timeline.clock(sample.at)),
            Cell { is_brief: true, ..Cell::code(&gate.spec.name) },
            Cell::text(note),
        ])
    };
    let errors = Table::new(&["Time", "Gate", "First trouble"], gates.iter().filter_map(first_error));
    blocks.extend((!errors.rows.is_empty()).then_some(Block::Table(errors)));
    blocks.push(Block::Charts(timeline.clone(), gates));
    blocks
}
