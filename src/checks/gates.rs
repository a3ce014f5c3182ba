//! The gates' latest samples, as findings.

use super::{Check, Subject, waive};
use crate::model::*;

pub const GATES: Check = Check::blocking("gates", own_gates)
    .finds(
        "A gate of the playbook that fails already, or cannot be read. A command is looked for, and not run",
    )
    .all_well("no gate of the playbook is in the way");

/// Once there is a baseline, the run watches them itself.
fn own_gates(subject: &Subject) -> Seen<Vec<Finding>> {
    if subject.playbook.gates.own().next().is_none() || subject.recorded.baseline.is_some() {
        return Ok(Vec::new());
    }
    let own = subject.seen.gates()?.iter().filter(|standing| standing.gate.kind != GateKind::BuiltIn);
    Ok(own.map(|standing| describe(standing, subject)).collect())
}

/// For `verify`: each gate of the playbook, and the built-in ones together unless they have something to say.
pub fn gate_findings(subject: &Subject) -> Seen<Vec<Finding>> {
    let sampled = subject.seen.gates()?.iter().filter(|standing| standing.latest.is_some());
    let (quiet, others): (Vec<_>, Vec<_>) =
        sampled.partition(|it| it.gate.kind == GateKind::BuiltIn && it.verdict() == Some(GateVerdict::Pass));
    let together = (!quiet.is_empty()).then(|| {
        let message = format!("built-in gates pass: {}", all_of(quiet.iter().map(|it| &it.gate.name)));
        Finding::pass(&subject.playbook.cluster.name, message).of_check(GATES.id)
    });
    Ok(others.into_iter().map(|standing| gate_finding(standing, subject)).chain(together).collect())
}

pub fn gate_finding(standing: &Standing, subject: &Subject) -> Finding {
    let finding = describe(standing, subject).of_check(GATES.id);
    waive(finding, &subject.playbook.waivers, subject.now)
}

fn describe(Standing { gate, latest, .. }: &Standing, subject: &Subject) -> Finding {
    let name = &gate.name;
    let Some(Sample { value, verdict, note, .. }) = latest else {
        return Finding::pass(name, format!("{name} is sampled for the baseline, after the checks"));
    };
    let note = note.as_deref().unwrap_or_default();
    let mut finding = match verdict {
        GateVerdict::Pass => return passing(gate, *value, subject),
        GateVerdict::Unknown => Finding::unknown(
            name,
            format!("this gate cannot be read: {note}"),
            "mend the gate or the way to it, or give it `observe_only: true`",
        ),
        GateVerdict::Blip | GateVerdict::Fail => Finding::block(
            name,
            format!("this gate fails: {note}"),
            "mend the cause; if the gate is wrong, change it in the playbook or give it `observe_only: true`",
        ),
    };
    if gate.observe_only {
        (finding.status, finding.fix) = (Verdict::Warn, Some("none needed: it is observe-only".into()));
    }
    finding
}

fn passing(gate: &Gate, value: Option<f64>, subject: &Subject) -> Finding {
    let name = &gate.name;
    let Some(value) = value else {
        return Finding::pass(name, format!("{name}: its program exists, and was not run"));
    };
    let bounds = subject.playbook.gates.own().find(|own| own.name == *name).map(|own| own.bounds);
    let allows_nothing = bounds
        .is_some_and(|it| it.max_ratio.is_some() && it.max.or(it.ignore_below).is_none())
        && value == 0.0;
    if allows_nothing && subject.recorded.baseline.is_none() {
        let message = "it is 0 now, so as a ratio to that any value at all will fail it";
        return Finding::warn(name, message, "add `ignore_below` or `max`");
    }
    let mut message = format!("{name} is at {}", gate.unit.show(value));
    message.extend(gate.limits().map(|limits| format!(", and may be {limits}")));
    message.extend(gate.baseline.map(|baseline| format!("; its baseline is {}", gate.unit.show(baseline))));
    if gate.baseline.is_none() && bounds.is_some_and(|bounds| bounds.has_ratio()) {
        message += "; its ratio applies once a run has taken the baseline";
    }
    Finding::pass(name, message)
}
