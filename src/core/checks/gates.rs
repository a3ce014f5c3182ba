//! The gates' latest samples, as findings.

use ekslift_model::ReadResult;
use ekslift_model::text::all_of;
use ekslift_model::upgrade::{Finding, Gate, GateKind, GateState, GateVerdict, Sample, Verdict};

use super::Check;
use super::waivers::waive;
use crate::target::DesiredState;

pub const GATES: Check = Check::blocking("gates", own_gates)
    .finds(
        "A gate of the playbook that fails already, or cannot be read. A command is looked for, and not run",
    )
    .pass_message("no gate of the playbook is in the way");

/// Checks the playbook's own gates. Skipped once there is a baseline, since the run then samples them itself.
fn own_gates(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    if desired.playbook.gates.own().next().is_none() || desired.recorded.baseline.is_some() {
        return Ok(Vec::new());
    }
    let own = desired.seen.gates()?.iter().filter(|state| state.gate.kind != GateKind::BuiltIn);
    Ok(own.map(|state| describe(state, desired)).collect())
}

/// For `verify`: a finding for each gate, except that the built-in gates that passed share one.
pub fn gate_findings(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let sampled = desired.seen.gates()?.iter().filter(|state| state.latest.is_some());
    let (quiet, others): (Vec<_>, Vec<_>) =
        sampled.partition(|it| it.gate.kind == GateKind::BuiltIn && it.verdict() == Some(GateVerdict::Pass));
    let together = (!quiet.is_empty()).then(|| {
        let message = format!("built-in gates pass: {}", all_of(quiet.iter().map(|it| &it.gate.name)));
        Finding::pass(&desired.playbook.cluster.name, message).of_check(GATES.id)
    });
    Ok(others.into_iter().map(|state| gate_finding(state, desired)).chain(together).collect())
}

pub fn gate_finding(state: &GateState, desired: &DesiredState) -> Finding {
    let finding = describe(state, desired).of_check(GATES.id);
    waive(finding, &desired.playbook.waivers, desired.now)
}

fn describe(GateState { gate, latest, .. }: &GateState, desired: &DesiredState) -> Finding {
    let name = &gate.name;
    let Some(Sample { value, verdict, note, .. }) = latest else {
        return Finding::pass(name, format!("{name} is sampled for the baseline, after the checks"));
    };
    let note = note.as_deref().unwrap_or_default();
    let mut finding = match verdict {
        GateVerdict::Pass => return passing(gate, *value, desired),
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

fn passing(gate: &Gate, value: Option<f64>, desired: &DesiredState) -> Finding {
    let name = &gate.name;
    let Some(value) = value else {
        return Finding::pass(name, format!("{name}: its program exists, and was not run"));
    };
    let bounds = desired.playbook.gates.own().find(|own| own.name == *name).map(|own| own.bounds);
    let allows_nothing = bounds
        .is_some_and(|it| it.max_ratio.is_some() && it.max.or(it.ignore_below).is_none())
        && value == 0.0;
    if allows_nothing && desired.recorded.baseline.is_none() {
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
