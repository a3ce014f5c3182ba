//! Whole upgrades in which a real Karpenter controller replaces the nodes, in real time.

use crate::lab::{API, Lab};

#[test]
#[ignore = "needs a controller: tests/lab/run karpenter"]
fn the_runbook_upgrade_keeps_api_up() {
    let mut lab = Lab::with_real_karpenter("runbook", API);
    lab.upgrade_restarting_karpenter(0);
    lab.assert_fleet_runs("v1.35.");
    assert_eq!(lab.chosen_for_drift(), lab.old_fleet.len());
    lab.assert_closed_cleanly();
}

#[test]
#[ignore = "needs a controller: tests/lab/run karpenter"]
fn a_bad_ami_costs_only_the_canary_and_is_rolled_back() {
    let mut lab = Lab::with_real_karpenter("bad-ami", API);
    lab.upgrade_restarting_karpenter(4);
    lab.assert_halted_at_the_canary();

    lab.ekslift("rollback", 0);
    lab.assert_fleet_is_as_it_was();
    assert!(lab.chosen_for_drift() <= 2, "only the canary and its replacement are replaced");
    lab.assert_closed_cleanly();
}

#[test]
#[ignore = "needs a controller: tests/lab/run karpenter"]
fn a_lone_replica_behind_a_pdb_moves_with_no_gap() {
    let mut lab = Lab::with_real_karpenter("sole-replica", ("ledger", 1));
    lab.upgrade_restarting_karpenter(0);
    lab.assert_fleet_runs("v1.35.");
    lab.assert_closed_cleanly();
}
