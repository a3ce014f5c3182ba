//! Whole upgrades and rollbacks on a real control plane.

use serde_json::json;

use crate::lab::Lab;
use crate::onlooker::text;

#[test]
fn the_runbook_upgrade_keeps_api_up() {
    let lab = Lab::serving("runbook");
    lab.ekslift("run", 0);
    lab.assert_fleet_runs("v1.35.");
    let ours = "get events --namespace kube-system --field-selector involvedObject.name=ekslift";
    let events = crate::support::Ran::of(&mut lab.plane.kubectl(ours)).exits(0);
    events.says("RunStarted").says("wave 1, of pool general").says("RunDone");
    lab.assert_closed_cleanly();
}

#[test]
fn a_bad_ami_costs_only_the_canary_and_is_rolled_back() {
    halt_and_roll_back(Lab::serving("bad-ami"));
}

/// Which pods are on the canary is up to the scheduler, unless every node has the same.
#[test]
fn a_bad_ami_that_uses_up_the_pdb_is_rolled_back() {
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/scenarios/bad-ami-under-api.yaml");
    halt_and_roll_back(Lab::serving(scenario));
}

fn halt_and_roll_back(lab: Lab) {
    lab.ekslift("run", 4);
    lab.assert_halted_at_the_canary();

    lab.ekslift("rollback", 0);
    lab.assert_fleet_is_as_it_was();
    assert_eq!(lab.old_nodes_replaced(), 1, "healthy old nodes are kept");
    lab.assert_closed_cleanly();
}

#[test]
fn a_pinned_class_is_moved_on_and_back() {
    let lab = Lab::serving("pinned-ami");
    let old_terms = lab.selector_terms();
    lab.ekslift("run", 0);
    lab.assert_fleet_runs("v1.35.");
    for machine in lab.fleet().values() {
        assert_eq!(lab.selector_terms(), json!([{"id": machine.image}]));
    }

    lab.ekslift("rollback", 0);
    assert_eq!(lab.selector_terms(), old_terms);
    lab.assert_fleet_is_as_it_was();
    lab.assert_closed_cleanly();
}

#[test]
fn every_kind_of_node_is_moved_on_and_back() {
    let lab = Lab::guarding("mixed", ("api", 1));
    let images =
        || lab.fleet().into_values().map(|machine| machine.image).collect::<std::collections::BTreeSet<_>>();
    let minors = |label: &str, value: &str| {
        let nodes =
            lab.plane.list("nodes").into_iter().filter(|node| node["metadata"]["labels"][label] == value);
        nodes
            .map(|node| text(&node["status"]["nodeInfo"]["kubeletVersion"])[..5].to_owned())
            .collect::<Vec<_>>()
    };
    let group = || minors("eks.amazonaws.com/nodegroup", "system");
    let old_images = images();

    lab.ekslift("run", 0);
    lab.assert_fleet_runs("v1.35.");
    assert_eq!([group(), minors("eks.amazonaws.com/compute-type", "fargate")], [["v1.35"], ["v1.35"]]);

    lab.ekslift("rollback", 0);
    assert_eq!((images(), group()), (old_images, vec!["v1.34".to_owned()]));
    lab.assert_closed_cleanly();
}
