//! Text about gates and the bake, for the event log and for `status`.

use std::collections::BTreeMap;

use anstyle::Style;
use ekslift_core::machine::Run;
use ekslift_core::status::Status;
use ekslift_model::GateName;
use ekslift_model::text::{all_of, count, moment, some_of, span};
use ekslift_model::upgrade::{GateKind, GateVerdict, Series, Trend};

use super::{BAD, PLAIN, WARN};

/// The last verdict of each gate, kept so that a gate is logged only when its verdict changes.
#[derive(Default)]
pub(super) struct GateChanges(BTreeMap<GateName, GateVerdict>);

impl GateChanges {
    /// Returns the event's name, style and text. If several verdicts change at once, the worst sets the name and style.
    pub fn of(&mut self, series: &[Series]) -> Option<(&'static str, Style, String)> {
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        for Series { gate, samples } in series {
            for sample in samples {
                if self.0.insert(gate.name.clone(), sample.verdict).unwrap_or(GateVerdict::Pass)
                    != sample.verdict
                {
                    let name = if gate.observe_only {
                        format!("{} (observe-only)", gate.name)
                    } else {
                        gate.name.to_string()
                    };
                    changes.entry((sample.verdict, sample.note.as_deref())).or_default().push(name);
                }
            }
        }
        let (event, style) = match changes.keys().next()?.0 {
            GateVerdict::Fail => ("gate-failed", BAD),
            GateVerdict::Unknown => ("gate-unknown", WARN),
            GateVerdict::Blip => ("gate-blip", WARN),
            GateVerdict::Pass => ("gate-recovered", PLAIN),
        };
        let sentence = |((verdict, note), names): ((GateVerdict, Option<&str>), Vec<String>)| {
            let what = match verdict {
                GateVerdict::Fail => "failed",
                GateVerdict::Unknown => "could not be read",
                GateVerdict::Blip => "had a bad sample",
                GateVerdict::Pass => "passed again",
            };
            let gates = if names.len() == 1 { "gate" } else { "gates" };
            format!(
                "{gates} {} {what}{}",
                some_of(names),
                note.map(|note| format!(": {note}")).unwrap_or_default()
            )
        };
        Some((event, style, changes.into_iter().map(sentence).collect::<Vec<_>>().join("; ")))
    }
}

pub(super) fn bake_begins(run: &Run, status: &Status) -> String {
    let (end, deadline) = (status.bake_until, status.rollback_deadline);
    let mut text = format!("baking for {}", span(run.playbook.bake));
    text.extend(end.map(|end| format!(", until {}", moment(end))));
    if let Some(deadline) = deadline {
        text += &format!("; EKS can take the control plane back until {}", moment(deadline));
        if end > Some(deadline) {
            text += ", which is before the bake ends";
        }
    }
    text
}

/// For `status`: the playbook's gates, and the built-in ones that are not passing.
pub(super) fn gate_lines(trends: &[Trend]) -> Vec<String> {
    let (quiet, shown): (Vec<_>, Vec<_>) =
        trends.iter().partition(|it| it.gate.kind == GateKind::BuiltIn && it.verdict == GateVerdict::Pass);
    let line = |trend: &Trend| {
        let Trend { gate, verdict, note, .. } = trend;
        let figures =
            || all_of(trend.value().map(|value| gate.unit.show(value)).into_iter().chain(gate.limits()));
        let observed = if gate.observe_only { ", observe-only" } else { "" };
        format!("{} ({verdict}{observed}): {}", gate.name, note.clone().unwrap_or_else(figures))
    };
    let together = (!quiet.is_empty()).then(|| format!("{} (pass)", count(quiet.len(), "built-in gate")));
    shown.into_iter().map(line).chain(together).collect()
}
