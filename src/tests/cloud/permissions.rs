//! What the run will need later is missed before it starts.

use ekslift_core::checks::Selection;
use ekslift_core::checks::access::{Level, rules};
use ekslift_core::journal::Reason;
use ekslift_model::upgrade::{Finding, Verdict};
use ekslift_sim::Fault;
use ekslift_sim::scenario::Scenario;

use super::{assert_finds, assert_quiet, finding_in};
use crate::Exit;
use crate::tests::world::{Command, simulate};
use crate::tests::{runbook, scenario, with_fault};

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
    for needed_in in ["sole-replica", "mixed"] {
        let call = "patch deployments";
        assert_finds(denying(call, runbook()), Verdict::Warn, call, &[]);
        assert_finds(denying(call, scenario(needed_in)), Verdict::Block, call, &[]);
    }
    let call = "patch ec2nodeclasses";
    for (name, holds, verdict) in [
        ("runbook", None, Verdict::Block),
        ("runbook", Some(false), Verdict::Warn),
        ("pinned-ami", Some(false), Verdict::Block),
    ] {
        simulate(
            Scenario { faults: vec![Fault::Denied { call: call.into() }], ..scenario(name) },
            async |world| {
                world.playbook.nodes.hold_images = holds;
                assert_finds(world.finding("permissions").await, verdict, call, &[]);
            },
        );
    }
    assert_quiet(denying("patch nodes", scenario("node-groups")));
    assert_quiet(denying("delete secrets", runbook()));
    assert_quiet(denying("DescribeTargetHealth", runbook()));
}

#[test]
fn a_read_only_identity_is_a_warning_to_check_and_blocks_a_run() {
    simulate(runbook(), async |world| {
        for rule in rules(&world.playbook).iter().filter(|rule| rule.level == Level::Full) {
            for verb in rule.verbs.iter().filter(|verb| !["get", "list"].contains(*verb)) {
                world.sim.inject(Fault::Denied { call: format!("{verb} {}", rule.resource) });
            }
        }
        let findings = world.judge(|subject| Selection::default().findings(subject)).await;
        assert!(!findings.iter().any(Finding::blocks_run), "{findings:#?}");
        let [finding] =
            findings.into_iter().filter(|it| it.check == CHECK).collect::<Vec<_>>().try_into().unwrap();
        assert_finds(finding, Verdict::Warn, "read-only identity", &["`full` policies"]);
        assert_finds(world.finding(CHECK).await, Verdict::Block, "read-only identity", &[]);
    });
}
