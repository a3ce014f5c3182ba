//! Whole upgrades and rollbacks on a real control plane.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::{Value, json};

use crate::control_plane::ControlPlane;
use crate::onlooker::{self, ApiWatch, Machine, text};
use crate::support::{Served, eventually};

/// Its fields are dropped in this order, so that the control plane outlives its clients.
struct Lab {
    api: ApiWatch,
    served: Served,
    plane: ControlPlane,
    old_fleet: BTreeMap<String, Machine>,
}

impl Lab {
    fn serving(scenario: &str) -> Self {
        let plane = ControlPlane::start();
        let served = Served::start(&["--scenario", scenario, "--kubeconfig", &plane.kubeconfig()]);
        let lab = Self { api: ApiWatch::start(&plane), old_fleet: onlooker::fleet(&plane), served, plane };
        assert!(!lab.old_fleet.is_empty());
        lab.assert_fleet_runs("v1.34.");
        lab
    }

    #[track_caller]
    fn ekslift(&self, command: &str, code: i32) {
        let started = Instant::now();
        self.served.ekslift(&[command, "--yes"]).exits(code);
        print!("{command}: {:.0?}; ", started.elapsed());
    }

    /// Karpenter's nodes once each claim has one.
    fn fleet(&self) -> BTreeMap<String, Machine> {
        let is_up = |machine: &Machine| !machine.kubelet.is_empty();
        eventually("every claim's node", || {
            Some(onlooker::fleet(&self.plane)).filter(|fleet| fleet.values().all(is_up))
        })
    }

    #[track_caller]
    fn assert_fleet_runs(&self, release: &str) {
        let fleet = self.fleet();
        assert!(fleet.len() >= self.old_fleet.len(), "{fleet:#?}");
        assert!(fleet.values().all(|machine| machine.kubelet.starts_with(release)), "{fleet:#?}");
    }

    #[track_caller]
    fn assert_fleet_is_as_it_was(&self) {
        let (fleet, old) = (self.fleet(), self.old_fleet.values().next().unwrap());
        assert!(
            fleet.len() >= self.old_fleet.len() && fleet.values().all(|machine| machine == old),
            "{old:?}, but {fleet:#?}"
        );
    }

    fn old_nodes_replaced(&self) -> usize {
        let fleet = self.fleet();
        self.old_fleet.keys().filter(|claim| !fleet.contains_key(*claim)).count()
    }

    fn selector_terms(&self) -> Value {
        self.plane.list("ec2nodeclasses")[0]["spec"]["amiSelectorTerms"].clone()
    }

    /// What must hold after any run or rollback that has closed.
    #[track_caller]
    fn assert_closed_cleanly(self) {
        assert_eq!(onlooker::leftovers(&self.plane), [""; 0]);
        assert_eq!(onlooker::unhealthy(&self.plane), [""; 0]);
        assert_eq!(self.served.breaches(), "");
        let writes = self.served.writes();
        assert!(writes.iter().any(|write| write["call"] == "patch nodes"), "the log lacks the fence");
        assert_eq!(writes.iter().find(|write| text(&write["path"]).contains("nodepools")), None);

        let fewest = self.api.fewest_ready(&self.plane);
        print!("fewest Ready pods of api: {fewest}; ");
        assert!(fewest >= 2);
    }
}

#[test]
fn the_runbook_upgrade_keeps_api_up() {
    let lab = Lab::serving("runbook");
    lab.ekslift("run", 0);
    lab.assert_fleet_runs("v1.35.");
    lab.assert_closed_cleanly();
}

#[test]
fn a_bad_image_costs_only_the_canary_and_is_rolled_back() {
    halt_and_roll_back(Lab::serving("bad-ami"));
}

/// Which pods are on the canary is up to the scheduler, unless every node has the same.
#[test]
fn a_bad_image_that_uses_up_the_pdb_is_rolled_back() {
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/scenarios/bad-ami-under-api.yaml");
    halt_and_roll_back(Lab::serving(scenario));
}

fn halt_and_roll_back(lab: Lab) {
    lab.ekslift("run", 4);
    assert_eq!(lab.old_nodes_replaced(), 1);
    assert_ne!(onlooker::unhealthy(&lab.plane), [""; 0]);
    assert_ne!(onlooker::leftovers(&lab.plane), [""; 0], "a halted run keeps its fence");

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
