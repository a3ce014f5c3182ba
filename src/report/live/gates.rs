//! The gates with their trend lines: failing and unknown ones first, then the playbook's, then the built-in ones.

use anstyle::Style;
use ekslift_model::text::count;
use ekslift_model::upgrade::{GateKind, GateVerdict, Trend};

use super::line::Line;
use crate::{BAD, DIM, GOOD, PLAIN, WARN};

const LEVELS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
const NAME: usize = 17;
const TREND: usize = 8;
const VALUE: usize = 8;
/// A mark, a name, a trend and a value, and the gap before the next.
const CELL: usize = 2 + NAME + 1 + TREND + VALUE + 3;

/// Built-in gates that pass share rows. Every other gate has its own row, to show its limit or its error.
fn layout(gates: &[Trend], width: usize) -> Vec<Vec<&Trend>> {
    let (quiet, mut own): (Vec<_>, Vec<_>) = gates.iter().partition(|trend| is_quiet(trend));
    own.sort_by_key(|trend| trend.verdict);
    let across = ((width + 3) / CELL).max(1);
    own.into_iter().map(|trend| vec![trend]).chain(quiet.chunks(across).map(<[_]>::to_vec)).collect()
}

/// Whether the gate shares a row. A blip (a tolerated bad sample) does not move it, since blips come with every wave.
fn is_quiet(trend: &Trend) -> bool {
    trend.gate.kind == GateKind::BuiltIn && trend.verdict >= GateVerdict::Blip
}

pub fn rows(gates: &[Trend], width: usize) -> usize {
    layout(gates, width).len()
}

pub fn lines(gates: &[Trend], rows: usize, width: usize) -> Vec<Line> {
    let mut shown = layout(gates, width);
    let hidden =
        shown.split_off(if shown.len() > rows { rows.saturating_sub(1) } else { shown.len() }).concat();
    let mut lines: Vec<_> = shown.iter().map(|trends| row(trends)).collect();
    if rows > 0
        && let Some(worst) = hidden.iter().map(|trend| trend.verdict).min()
    {
        let (style, mark) = look(worst);
        let how_many = count(hidden.len(), if lines.is_empty() { "gate" } else { "more gate" });
        let state = match hidden.iter().filter(|trend| trend.verdict < GateVerdict::Blip).count() {
            0 => "passing".into(),
            unwell => format!("{unwell} not passing"),
        };
        lines.push(Line::of(style, mark).put(DIM, format_args!("{how_many}, {state}")));
    }
    lines
}

fn row(trends: &[&Trend]) -> Line {
    match trends {
        [trend] if !is_quiet(trend) => {
            let limits = trend.gate.limits().map(|limits| format!("   {limits}")).unwrap_or_default();
            let note = trend.note.as_ref().map(|note| format!("   {note}")).unwrap_or_default();
            let observed = if trend.gate.observe_only { "   observed only" } else { "" };
            cell(trend).put(DIM, limits).put(DIM, observed).put(PLAIN, note)
        }
        _ => trends
            .iter()
            .enumerate()
            .fold(Line::default(), |line, (place, trend)| line.padded(place * CELL).join(cell(trend))),
    }
}

fn look(verdict: GateVerdict) -> (Style, &'static str) {
    match verdict {
        GateVerdict::Pass => (GOOD, "✓ "),
        GateVerdict::Blip => (WARN, "! "),
        GateVerdict::Unknown => (WARN, "? "),
        GateVerdict::Fail => (BAD, "✗ "),
    }
}

fn cell(trend: &Trend) -> Line {
    let (style, mark) = look(trend.verdict);
    let passes = trend.verdict == GateVerdict::Pass;
    let value = trend.value().map_or("–".into(), |value| trend.gate.unit.show(value));
    Line::of(style, mark)
        .join(Line::of(PLAIN, &trend.gate.name).padded(NAME))
        .put(if passes { DIM } else { style }, format_args!(" {:>TREND$}", trend_line(trend)))
        .put(if passes { PLAIN } else { style }, format_args!(" {value:>width$}", width = VALUE - 1))
}

/// A sparkline scaled from zero to the limit, so that noise far below the limit looks flat.
fn trend_line(trend: &Trend) -> String {
    let recent = &trend.values[trend.values.len().saturating_sub(TREND)..];
    let values = || recent.iter().flatten().copied();
    let (low, high) = (values().fold(0.0, f64::min), values().chain(trend.gate.max).fold(0.0, f64::max));
    let is_level = trend.gate.max.is_none() && values().all(|value| Some(value) == trend.value());
    let level = |value: f64| match is_level {
        true => 0,
        false => ((value - low) / (high - low) * (LEVELS.len() - 1) as f64).round() as usize,
    };
    recent.iter().map(|value| value.map_or('·', |value| LEVELS[level(value).min(LEVELS.len() - 1)])).collect()
}
