//! What the run will need later is missed before it starts.

use super::*;

const CHECK: &str = "permissions";

fn denying(call: &str, scenario: Scenario) -> Finding {
    finding_in(Scenario { faults: vec![Fault::Denied { call: call.into() }], ..scenario }, CHECK)
}

#[test]
fn a_write_that_the_run_needs_blocks_it_before_anything_is_written() {
    simulate(with_fault(Fault::Denied { call: "patch nodes".into() }), async |world| {
        let [finding] = world.findings_of(CHECK).await.try_into().unwrap();
        assert_finds(finding, Verdict::Block, "patch nodes", &["ekslift permissions"]);
        world.give(Command::RUN).await.stops(Exit::Blocked, Reason::Blocked);
        assert_eq!(world.sim.writes().len(), 0);
    });
    assert_finds(denying("create leases", runbook()), Verdict::Block, "create leases", &["in kube-system"]);
    assert_finds(denying("DescribeUpdate", runbook()), Verdict::Block, "eks:DescribeUpdate", &["to follow"]);
}

#[test]
fn only_what_this_playbook_does_on_this_cluster_is_required() {
    for (call, needed_in) in [
        ("patch ec2nodeclasses", "pinned-ami"),
        ("patch deployments", "sole-replica"),
        ("patch deployments", "mixed"),
    ] {
        assert_finds(denying(call, runbook()), Verdict::Warn, call, &[]);
        assert_finds(denying(call, scenario(needed_in)), Verdict::Block, call, &[]);
    }
    assert_quiet(denying("patch nodes", scenario("node-groups")));
    assert_quiet(denying("delete secrets", runbook()));
    assert_quiet(denying("DescribeTargetHealth", runbook()));
}
