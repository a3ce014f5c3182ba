//! Addresses and vCPUs. `runbook` runs 8 instances of 4 vCPUs, each holding 30 addresses.

use ekslift_model::upgrade::{Blocker, Verdict};
use ekslift_playbook::WaveSize;
use ekslift_sim::scenario::{Scenario, SubnetSpec};
use ekslift_sim::{AmiFailure, Fault};

use super::{assert_finds, assert_quiet, changed, finding_in, set_on_aws_node};
use crate::Exit;
use crate::tests::world::{Command, simulate};
use crate::tests::{OLD, minutes, runbook, scenario};

fn with_free(free: [u32; 3]) -> Scenario {
    Scenario { subnets: free.map(|free| SubnetSpec { free, gone: false }).into(), ..runbook() }
}

#[test]
fn the_control_plane_needs_its_subnets_and_five_addresses_in_two_zones() {
    const CHECK: &str = "control-plane-subnets";
    assert_quiet(finding_in(with_free([5, 5, 5]), CHECK));
    assert_finds(
        finding_in(with_free([4, 5, 5]), CHECK),
        Verdict::Warn,
        "subnet-",
        &["4 addresses", "eu-west-1a"],
    );
    assert_finds(finding_in(with_free([4, 4, 900]), CHECK), Verdict::Block, "subnet-", &["only one zone"]);
    let gone = changed(with_free([900; 3]), |it| it.subnets[2].gone = true);
    assert_finds(finding_in(gone, CHECK), Verdict::Block, "subnet-00000000000000002", &["no longer exists"]);
}

#[test]
fn a_subnet_short_for_a_wave_warns_and_no_room_anywhere_blocks() {
    const CHECK: &str = "subnet-capacity";
    assert_quiet(finding_in(with_free([60, 60, 60]), CHECK));
    let words = ["59 addresses free in eu-west-1c", "pool general (2 nodes)", "needs 60"];
    assert_finds(
        finding_in(with_free([60, 60, 59]), CHECK),
        Verdict::Warn,
        "subnet-00000000000000002",
        &words,
    );
    assert_finds(finding_in(with_free([29, 29, 30]), CHECK), Verdict::Warn, "subnet-", &[]);
    assert_finds(
        finding_in(with_free([29, 29, 29]), CHECK),
        Verdict::Block,
        "subnet-",
        &["room for one new node"],
    );
}

/// aws/amazon-vpc-cni-k8s#2749
#[test]
fn under_prefix_delegation_a_free_count_proves_nothing_and_the_canary_finds_out() {
    const CHECK: &str = "subnet-capacity";
    simulate(runbook(), async |world| {
        set_on_aws_node(world, "ENABLE_PREFIX_DELEGATION", "true");
        assert_quiet(world.finding(CHECK).await);
    });
    simulate(with_free([200; 3]), async |world| {
        assert_quiet(world.finding(CHECK).await);
        set_on_aws_node(world, "ENABLE_PREFIX_DELEGATION", "true");
        world.pass(minutes(5)).await;
        assert_finds(
            world.finding(CHECK).await,
            Verdict::Warn,
            "subnet-",
            &["200 addresses", "proves nothing", "/28"],
        );

        world.sim.inject(Fault::NewImage { failure: AmiFailure::NoAddresses, after_nodes: 0 });
        let stop = world.give(Command::RUN).await.exits(Exit::Halted).stop.unwrap();
        let names_it = |blocker: &Blocker| blocker.message.contains("failed to assign an IP address");
        assert!(stop.blockers.iter().any(names_it), "{stop:#?}");
        let waves = world.waves();
        assert!(waves.len() == 1 && waves[0].canary.is_some());
        assert_eq!(world.disrupted(OLD).len(), 1);
    });
}

#[test]
fn a_quota_counts_every_instance_and_blocks_only_if_no_node_fits() {
    const CHECK: &str = "ec2-quota";
    const STANDARD: &str = "L-1216C47A";
    // 32 of ours and 240 of others; the group's roll adds up to 16.
    let limited =
        |limit| Scenario { quotas: [(STANDARD.into(), limit)].into(), other_instances: 60, ..runbook() };
    simulate(limited(288), async |world| {
        assert_finds(world.finding(CHECK).await, Verdict::Pass, "demo", &["16 of 288"]);
        assert_eq!(world.calls("DescribeInstances").len(), 3);
        world.playbook.nodes.waves = vec![WaveSize::Nodes(1), WaveSize::Percent(100)];
        assert_finds(
            world.finding(CHECK).await,
            Verdict::Warn,
            STANDARD,
            &["272 of the 288", "(5 nodes) needs 20"],
        );
    });
    assert_finds(
        finding_in(limited(276), CHECK),
        Verdict::Warn,
        STANDARD,
        &["group system", "--desired-value 288"],
    );
    assert_finds(finding_in(limited(275), CHECK), Verdict::Block, STANDARD, &["not one new node fits"]);
}

#[test]
fn spot_and_gpu_nodes_have_quotas_of_their_own_which_may_be_the_default() {
    let spot_is_full = changed(scenario("mixed"), |it| _ = it.quotas.insert("L-34B43A08".into(), 4));
    assert_finds(
        finding_in(spot_is_full, "ec2-quota"),
        Verdict::Block,
        "L-34B43A08",
        &["4 of the 4 Spot", "pool arm"],
    );
    let words = ["On-Demand G and VT has 636 of 640"];
    assert_finds(finding_in(scenario("mixed"), "ec2-quota"), Verdict::Pass, "demo", &words);
}
