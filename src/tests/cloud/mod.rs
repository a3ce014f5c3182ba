//! The checks that read AWS: each where it fires, and just short of that.

mod addons;
mod capacity;
mod cluster;
pub mod denials;
mod nodes;
mod permissions;
mod traffic;

use ekslift_model::upgrade::{Finding, Verdict};
use ekslift_sim::Kind;
use ekslift_sim::scenario::Scenario;
use serde_json::json;

use super::world::{World, simulate};

/// The worst finding of a check has this verdict and object, and says all of `words`.
#[track_caller]
fn assert_finds(finding: Finding, verdict: Verdict, object: &str, words: &[&str]) {
    let text = format!("{} {}", finding.message, finding.fix.as_deref().unwrap_or_default());
    let says_all = words.iter().all(|word| text.contains(word));
    assert!(finding.status == verdict && finding.object.contains(object) && says_all, "{finding:#?}");
    assert_eq!(finding.fix.is_some(), verdict != Verdict::Pass, "{finding:#?}");
}

#[track_caller]
fn assert_quiet(finding: Finding) {
    assert_eq!(finding.status, Verdict::Pass, "{finding:#?}");
}

fn finding_in(scenario: Scenario, check: &str) -> Finding {
    simulate(scenario, async |world| world.finding(check).await)
}

fn changed(mut scenario: Scenario, change: impl FnOnce(&mut Scenario)) -> Scenario {
    change(&mut scenario);
    scenario
}

/// As `kubectl set env` would.
fn set_on_aws_node(world: &World, name: &str, value: &str) {
    let daemon_set = world.sim.object(Kind::DaemonSet, "kube-system/aws-node").unwrap();
    let mut containers = daemon_set["spec"]["template"]["spec"]["containers"].clone();
    containers[0]["env"] = json!([{"name": name, "value": value}]);
    let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
    world.sim.patch(Kind::DaemonSet, "kube-system/aws-node", patch);
}
