//! Gates, and the bake.

mod bake;
mod built_in;
mod course;
mod kinds;
mod outside;

use std::collections::BTreeMap;
use std::time::Duration;

use ekslift_core::journal::Event;
use ekslift_model::upgrade::{GateVerdict, Sample};
use ekslift_sim::scenario::{AlarmSpec, BalancerSpec};

use self::outside::{Mood, Outside};
use super::world::{World, simulate};
use super::{crash_sweep, minutes};

const ERROR_RATE: &str = "
  prometheus:
    url: http://open.test
    queries: [{name: error-rate, query: errors, max: 0.005, max_ratio_to_baseline: 2}]";

/// A small cluster with a balancer and an alarm, and a playbook with this under `gates`.
fn gated(gates: &str, test: impl AsyncFnOnce(&mut World, Outside)) {
    let mut scenario = crash_sweep::small("runbook");
    (scenario.playbook.poll, scenario.playbook.soak) = (Duration::from_secs(10), minutes(5));
    (scenario.balancers, scenario.alarms) =
        (vec![BalancerSpec::new("api", "api")], vec![AlarmSpec::new("shop-5xx")]);
    simulate(scenario, async |world| {
        let outside = Outside::default();
        world.network = Some(outside.network(world));
        // The ledger reads the same balancer, and these tests are of what the gates alone make of it.
        world.waive("permissions:elasticloadbalancing:DescribeTargetHealth");
        set_gates(world, gates);
        test(world, outside).await;
    });
}

fn set_gates(world: &mut World, gates: &str) {
    let text = format!("{}gates:{gates}\n", world.sim.playbook());
    let loaded = ekslift_playbook::parse("playbook", text.as_bytes(), &[]);
    world.playbook.gates = loaded.unwrap_or_else(|error| panic!("{error}")).playbook.settings.gates;
}

fn turn(world: &mut World, event: impl Fn(&Event) -> bool + 'static, outside: &Outside, mood: Mood) {
    let outside = outside.clone();
    world.on(event, move |_| outside.set(mood));
}

/// Every sample in the journal, by gate.
fn samples(world: &World) -> BTreeMap<String, Vec<Sample>> {
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    for record in world.records() {
        let Event::Sampled { series } = record.event else { continue };
        series
            .into_iter()
            .for_each(|it| samples.entry(it.gate.name.to_string()).or_default().extend(it.samples));
    }
    samples
}

fn times(samples: &[Sample], verdict: GateVerdict) -> usize {
    samples.iter().filter(|sample| sample.verdict == verdict).count()
}

fn time_of(world: &World, event: impl Fn(&Event) -> bool) -> jiff::Timestamp {
    world.records().iter().find(|record| event(&record.event)).unwrap().at
}
