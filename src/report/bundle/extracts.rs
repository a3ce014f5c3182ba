//! The files in a bundle that are derived from the journal: reports, findings, waivers, approvals and gate samples.
use ekslift_core::history::RunHistory;
use ekslift_core::journal::Event;
use ekslift_model::text;
use serde_json::{Value, json};

use crate::Document;
use crate::html::html;
use crate::markdown::markdown;
use crate::narration::narrate;

pub const NAMES: [&str; 6] =
    ["report.html", "report.md", "findings.json", "waivers.json", "approvals.json", "gates.csv"];

pub fn all(run_history: &RunHistory) -> Vec<(&'static str, Vec<u8>)> {
    let document = Document::of(run_history);
    let contents: [Vec<u8>; NAMES.len()] = [
        html(&document).into(),
        markdown(&document).into(),
        list(findings(run_history)),
        list(waivers(run_history)),
        list(approvals(run_history)),
        samples(run_history).into(),
    ];
    NAMES.into_iter().zip(contents).collect()
}

fn list(items: impl Iterator<Item = Value>) -> Vec<u8> {
    format!("{:#}\n", Value::from_iter(items)).into()
}

fn findings(run_history: &RunHistory) -> impl Iterator<Item = Value> {
    let rounds = narrate(run_history).into_iter().filter(|line| !line.findings.is_empty());
    rounds.map(|line| json!({ "time": line.time, "phase": line.phase, "findings": line.findings }))
}

fn waivers(run_history: &RunHistory) -> impl Iterator<Item = Value> {
    run_history.waivers().into_iter().map(|waived| {
        let waiver = waived.waiver;
        json!({
            "finding": waiver.finding(),
            "reason": waiver.reason,
            "by": waiver.by,
            "expires": waiver.expires,
            "accepted": waived.findings,
        })
    })
}

fn approvals(run_history: &RunHistory) -> impl Iterator<Item = Value> {
    run_history.records.iter().filter_map(|record| {
        let (approved, by) = match &record.event {
            Event::Approved { approval, by, .. } => (approval.to_string(), by),
            Event::DeletionAnswered { consent: true, by } => ("deleting unready pods".into(), by),
            Event::RollbackStarted { request, by } => (format!("rollback --scope {}", request.scope), by),
            _ => return None,
        };
        Some(json!({ "time": record.at, "approved": approved, "by": by }))
    })
}

fn samples(run_history: &RunHistory) -> String {
    let mut csv = String::from("time,gate,value,verdict,baseline,min,max,unit,note\n");
    for series in run_history.series() {
        let (gate, number) =
            (&series.gate, |value: Option<f64>| value.map(|it| it.to_string()).unwrap_or_default());
        let (name, limits) = (field(&gate.name), [gate.baseline, gate.min, gate.max].map(number).join(","));
        for sample in &series.samples {
            let (value, note) = (number(sample.value), field(sample.note.as_deref().unwrap_or_default()));
            csv +=
                &format!("{},{name},{value},{},{limits},{},{note}\n", sample.at, sample.verdict, gate.unit);
        }
    }
    csv
}

/// Escapes a CSV field. A spreadsheet evaluates a field that begins like a formula, even in quotes, so such a field
/// gets a leading `'`.
fn field(text: &str) -> String {
    let text = text::printable(text);
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    match text.contains([',', ';', '"']) {
        true => format!("\"{guard}{}\"", text.replace('"', "\"\"")),
        false => format!("{guard}{text}"),
    }
}

#[cfg(test)]
mod tests {
    use super as extracts;

    #[test]
    fn a_field_is_never_a_formula_or_a_second_field() {
        let fields = ["api", "=1+1", "a,\"b\"\nc"].map(extracts::field);
        assert_eq!(fields, ["api", "'=1+1", "\"a,\"\"b\"\"\\nc\""]);
    }
}
