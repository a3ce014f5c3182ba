//! Mutants of a snapshot: its gzip, its text, and the values inside.

use std::sync::Arc;

use ekslift_adapters::snapshot;
use ekslift_core::plan;
use ekslift_model::snapshot::Snapshot;
use ekslift_runner::Network;
use ekslift_testing::{fuzz, gzip};
use serde_json::Value;

use super::{network_with, open, packed, text_of, twin_of};
use crate::tests::cloud::denials;
use crate::tests::minutes;
use crate::tests::world::simulate;

fn sound() -> Snapshot {
    simulate(denials::rich(), async |world| world.snapshot().await)
}

/// As one list, so that the fuzzer can reach every value of every line.
fn as_list(text: &str) -> Vec<u8> {
    Value::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap())).to_string().into()
}

fn opened(input: &[u8]) -> Option<Snapshot> {
    let file = match serde_json::from_slice::<Vec<Value>>(input) {
        Ok(lines) => gzip(lines.iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes()),
        Err(_) => input.to_vec(),
    };
    open(&file).ok()
}

#[test]
fn fuzz_snapshot_file() {
    let snapshot = sound();
    let text = text_of(&snapshot);
    fuzz("snapshot-file", 20, vec![packed(&snapshot), as_list(&text), text.into()], |input| {
        let Some(mut snapshot) = opened(input) else { return false };
        snapshot.caveats();
        snapshot::anonymize(&mut snapshot);
        true
    });
}

/// What the loader lets through goes on to the checks, the plan and the simulator.
#[test]
fn fuzz_snapshot_twin() {
    fuzz("snapshot-twin", 8, vec![as_list(&text_of(&sound()))], |input| {
        let Some(snapshot) = opened(input).map(Arc::new) else { return false };
        simulate(twin_of(&snapshot), async |twin| {
            twin.pass(minutes(1)).await;
            twin.network = Some(Network { kubernetes: None, ..network_with(twin, &snapshot) });
            // A refusal is as good an end as a plan.
            twin.judge(|subject| ekslift_model::optional(plan::upgrade(subject))).await;
        });
        true
    });
}
