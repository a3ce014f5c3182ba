//! What a reviewer would otherwise have to dig out of the journal.

use serde_json::{Value, json};

use crate::machine::Event;
use crate::report::{Document, Dossier, html, markdown};

pub const NAMES: [&str; 6] =
    ["report.html", "report.md", "findings.json", "waivers.json", "approvals.json", "gates.csv"];

pub fn all(dossier: &Dossier) -> Vec<(&'static str, Vec<u8>)> {
    let document = Document::of(dossier);
    let contents: [Vec<u8>; NAMES.len()] = [
        html(&document).into(),
        markdown(&document).into(),
        list(findings(dossier)),
        list(waivers(dossier)),
        list(approvals(dossier)),
        samples(dossier).into(),
    ];
    NAMES.into_iter().zip(contents).collect()
}

fn list(items: impl Iterator<Item = Value>) -> Vec<u8> {
    format!("{:#}\n", Value::from_iter(items)).into()
}

fn findings(dossier: &Dossier) -> impl Iterator<Item = Value> {
    let rounds = dossier.log.iter().filter(|line| !line.findings.is_empty());
    rounds.map(|line| json!({ "time": line.time, "phase": line.phase, "findings": line.findings }))
}

fn waivers(dossier: &Dossier) -> impl Iterator<Item = Value> {
    dossier.waivers().into_iter().map(|waived| {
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

fn approvals(dossier: &Dossier) -> impl Iterator<Item = Value> {
    dossier.records.iter().filter_map(|record| {
        let (approved, by) = match &record.event {
            Event::Approved { approval, by, .. } => (approval.to_string(), by),
            Event::DeletionAnswered { consent: true, by } => ("deleting unready pods".into(), by),
            Event::RollbackStarted { request, by } => (format!("rollback --scope {}", request.scope), by),
            _ => return None,
        };
        Some(json!({ "time": record.at, "approved": approved, "by": by }))
    })
}

fn samples(dossier: &Dossier) -> String {
    let mut csv = String::from("time,gate,value,verdict,baseline,min,max,unit,note\n");
    for series in dossier.series() {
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

/// A spreadsheet takes a field that begins like a formula for one, even in quotes.
fn field(text: &str) -> String {
    let text = crate::model::printable(text);
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    match text.contains([',', ';', '"']) {
        true => format!("\"{guard}{}\"", text.replace('"', "\"\"")),
        false => format!("{guard}{text}"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_field_is_never_a_formula_or_a_second_field() {
        let fields = ["api", "=1+1", "a,\"b\"\nc"].map(super::field);
        assert_eq!(fields, ["api", "'=1+1", "\"a,\"\"b\"\"\\nc\""]);
    }
}
