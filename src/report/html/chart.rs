//! A gate's samples against its baseline and its limits, with the waves marked.

use ekslift_model::text::printable as safe;
use ekslift_model::upgrade::{GateVerdict, Sample};
use maud::{Markup, html};

use super::axis::{Axis, Share};
use super::{key, tone};
use crate::document::gates::Gate;
use crate::document::timeline::StageKind;

/// Samples that fall in one column are drawn as their lowest and highest, so no spike is lost.
const COLUMNS: f64 = 400.0;
/// Dots are wider than the line, so they have fewer columns. Each column shows its worst sample.
const DOT_COLUMNS: f64 = 150.0;

pub fn charts(axis: &Axis, gates: &[Gate]) -> Markup {
    let any = |verdict| gates.iter().flat_map(Gate::samples).any(|sample| sample.verdict == verdict);
    html! {
        p.legend.above {
            (key("value", "samples")) (key("baseline", "baseline")) (key("limit", "limit"))
            @if !axis.timeline.waves.is_empty() { (key("wave", "wave")) }
            @if any(GateVerdict::Fail) { (key("dot fail", "failed")) }
            @if any(GateVerdict::Blip) { (key("dot blip", "tolerated")) }
            @if any(GateVerdict::Unknown) { (key("dot unknown", "unknown")) }
        }
        div.charts { @for gate in gates { (chart(axis, gate)) } }
    }
}

fn chart(axis: &Axis, gate: &Gate) -> Markup {
    let (spec, scale) = (&gate.spec, Scale::of(gate));
    let (result, result_tone) = gate.result();
    html! {
        figure.chart.wide[gate.has_wide_chart()] {
            figcaption {
                b { (safe(&spec.name)) } " " small { (gate.kind()) } " "
                span class=(tone(result_tone)) { (result) }
            }
            svg.levels aria-hidden="true" {
                @for (class, value) in scale.labels(gate) {
                    text class=(class) x="100%" dx="-8" y=(Share(scale.at(value))) { (spec.unit.show(value)) }
                }
            }
            svg.plot role="img" aria-label={ (safe(&spec.name)) " over the run: " (result) } {
                (waves(axis))
                (axis.pauses())
                line.grid x2="100%" y1="100%" y2="100%" {}
                (levels(axis, gate, &scale))
                svg viewBox="0 0 1000 1000" preserveAspectRatio="none" { path.value d=(path(axis, gate, &scale)) {} }
                (dots(axis, gate, &scale))
            }
            (axis.labels())
        }
    }
}

fn waves(axis: &Axis) -> Markup {
    let timeline = axis.timeline;
    let mut free_from = 0.0;
    html! {
        @for (order, wave) in timeline.waves.iter().map(|&index| &timeline.stages[index]).enumerate() {
            @let (x, width) = axis.extent(wave.from, wave.to);
            rect.wave.odd[order % 2 == 1] x=(x) width=(width) height="100%" { title { (wave.name) ": " (safe(&wave.detail)) } }
            @let middle = x.0 + width.0 / 2.0;
            @if let (StageKind::Wave { number }, true) = (wave.kind, middle >= free_from) {
                @let () = free_from = middle + 0.05;
                text.wave x=(Share(middle)) y="10" { (number) }
            }
        }
    }
}

/// Draws the baseline, and each limit for as long as it was in force. The last limit runs to the right edge.
fn levels(axis: &Axis, gate: &Gate, scale: &Scale) -> Markup {
    let mut starts: Vec<f64> = gate
        .series
        .iter()
        .map(|series| series.samples.first().map_or(1.0, |first| axis.at(first.at)))
        .collect();
    starts.push(1.0);
    let line = |class: &str, value: f64, from: f64, to: f64| {
        let y = Share(scale.at(value));
        html! { line class=(class) x1=(Share(from)) x2=(Share(to)) y1=(y) y2=(y) {} }
    };
    html! {
        @if let Some(baseline) = gate.spec.baseline { (line("baseline", baseline, 0.0, 1.0)) }
        @for (series, extent) in gate.series.iter().zip(starts.windows(2)) {
            @for limit in [series.gate.min, series.gate.max].into_iter().flatten() {
                (line("limit", limit, extent[0], extent[1]))
            }
        }
    }
}

/// The line breaks where there was no value, and where no runner was watching.
fn path(axis: &Axis, gate: &Gate, scale: &Scale) -> String {
    let samples: Vec<&Sample> = gate.samples().collect();
    let pauses = &axis.timeline.pauses;
    let joins = |one: &&Sample, next: &&Sample| {
        one.value.is_some()
            && next.value.is_some()
            && !pauses.iter().any(|it| one.at <= it.from && it.to <= next.at)
    };
    let mut path = String::new();
    for stretch in samples.chunk_by(joins) {
        let points: Vec<_> =
            stretch.iter().filter_map(|it| Some((axis.at(it.at), scale.at(it.value?)))).collect();
        let mut kept: Vec<(f64, f64)> = Vec::new();
        for column in points.chunk_by(|one, next| (one.0 * COLUMNS) as u32 == (next.0 * COLUMNS) as u32) {
            let by_height = |one: &&(f64, f64), other: &&(f64, f64)| one.1.total_cmp(&other.1);
            let ends = [column.iter().min_by(by_height), column.iter().max_by(by_height)];
            let mut ends: Vec<_> = ends.into_iter().flatten().copied().collect();
            ends.sort_by(|one, other| one.0.total_cmp(&other.0));
            kept.extend(ends);
        }
        // A level stretch needs only its ends.
        let ends = kept.chunk_by(|one, next| one.1 == next.1).flat_map(|level| [level.first(), level.last()]);
        for (index, (x, y)) in ends.flatten().enumerate() {
            path += &format!("{}{:.1} {:.0}", if index == 0 { "M" } else { "L" }, x * 1000.0, y * 1000.0);
        }
    }
    path
}

fn dots(axis: &Axis, gate: &Gate, scale: &Scale) -> Markup {
    let odd: Vec<&Sample> = gate.samples().filter(|sample| sample.verdict != GateVerdict::Pass).collect();
    let column = |sample: &Sample| (axis.at(sample.at) * DOT_COLUMNS) as u32;
    let worst = odd
        .chunk_by(|one, next| column(one) == column(next))
        .filter_map(|column| column.iter().min_by_key(|sample| sample.verdict));
    html! {
        @for sample in worst {
            @let y = sample.value.map_or(1.0, |value| scale.at(value));
            circle class=(sample.verdict) cx=(Share(axis.at(sample.at))) cy=(Share(y)) r="2.5" {
                title { (axis.timeline.clock(sample.at)) ": " (safe(sample.note.as_deref().unwrap_or_default())) }
            }
        }
    }
}

struct Scale {
    low: f64,
    high: f64,
}

impl Scale {
    /// The scale starts at zero, unless that would flatten the line, as for an availability of 0.999.
    fn of(gate: &Gate) -> Self {
        let limits = gate.series.iter().flat_map(|series| [series.gate.min, series.gate.max]);
        let all = || gate.values().chain(limits.clone().chain([gate.spec.baseline]).flatten());
        let (low, high) = (all().reduce(f64::min).unwrap_or(0.0), all().reduce(f64::max).unwrap_or(0.0));
        let low = if low > 0.0 && (low < high * 0.8 || low == high) { 0.0 } else { low };
        Self { low, high: if high > low { high } else { low + 1.0 } }
    }

    /// A value's distance from the top, leaving room for the wave numbers. The operands are halved so that the
    /// subtraction cannot overflow to infinity.
    fn at(&self, value: f64) -> f64 {
        let share = (value / 2.0 - self.low / 2.0) / (self.high / 2.0 - self.low / 2.0);
        0.92 - 0.68 * if share.is_finite() { share } else { 0.0 }
    }

    /// The labels of the vertical axis: the limits first, then any others that would not overlap.
    fn labels(&self, gate: &Gate) -> Vec<(&'static str, f64)> {
        let spec = &gate.spec;
        let wanted = [
            ("limit", spec.max),
            ("limit", spec.min),
            ("", spec.baseline),
            ("", Some(self.high)),
            ("", Some(self.low)),
        ];
        let mut labels: Vec<(&str, f64)> = Vec::new();
        for (class, value) in wanted.into_iter().filter_map(|(class, value)| Some((class, value?))) {
            if labels.iter().all(|(_, other)| (self.at(*other) - self.at(value)).abs() > 0.17) {
                labels.push((class, value));
            }
        }
        labels
    }
}
