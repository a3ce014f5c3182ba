//! What nodes boot from: their OS, their images and their launch templates.

use ekslift_core::journal::Reason;
use ekslift_model::upgrade::{Finding, Phase, Verdict};
use ekslift_model::{AmiId, GroupName, Minor, NodeClassName};
use ekslift_playbook::{ClassAmis, GroupTarget};
use ekslift_sim::scenario::{Arch, CustomImage, HostKind, HostSpec, Labels, Scenario};
use serde_json::json;

use super::{assert_finds, assert_quiet, changed, finding_in};
use crate::Exit;
use crate::tests::world::{Command, World, simulate};
use crate::tests::{NEW, OLD, runbook, scenario};

const OS: &str = "node-os";
const GROUPS: &str = "node-group-health";
const OLD_FLAG: &str = "TOKEN=hunter2 kubelet --pod-infra-container-image=pause";

fn with_user_data(text: &str) -> Scenario {
    changed(runbook(), |it| it.classes[0].user_data = Some(text.into()))
}

fn for_target(target: u16, scenario: Scenario) -> Finding {
    simulate(scenario, async |world| {
        world.aim(Minor::new(target));
        world.finding(OS).await
    })
}

#[test]
fn a_removed_kubelet_flag_blocks_by_target_and_the_user_data_stays_secret() {
    assert_quiet(finding_in(with_user_data("kubelet --max-pods=20 # --nothing"), OS));
    let earlier =
        changed(with_user_data(OLD_FLAG), |it| (it.cluster.version, it.target) = (Minor::new(33), OLD));
    assert_quiet(finding_in(earlier, OS));

    let mut both = with_user_data(OLD_FLAG);
    (both.hosts[0].launch_template, both.hosts[0].user_data) = (true, Some(OLD_FLAG.into()));
    simulate(both, async |world| {
        let [class, group] = world.findings_of(OS).await.try_into().unwrap();
        assert_finds(class, Verdict::Block, "al2023", &["userData", "--pod-infra-container-image", "1.35"]);
        assert_finds(group, Verdict::Block, "system", &["version 1", "--pod-infra-container-image"]);
        world.waive("node-os:*");
        world.give(Command::until(Phase::Preflight)).await.exits(Exit::Done);
        let evidence = world.run().unwrap().evidence.into_iter().map(|item| world.evidence(&item.name));
        assert!(!(format!("{:?}", world.records()) + &evidence.collect::<String>()).contains("hunter2"));
    });
}

#[test]
fn cgroup_v1_blocks_unless_kubelet_is_told_to_allow_it() {
    const V1: &str = "grubby --args=systemd.unified_cgroup_hierarchy=0";
    assert_finds(finding_in(with_user_data(V1), OS), Verdict::Block, "al2023", &["cgroup v1"]);
    assert_quiet(finding_in(with_user_data(&format!("{V1}\nfailCgroupV1: false")), OS));
}

#[test]
fn amazon_linux_2_blocks_a_group_on_ekss_amis_and_is_a_warning_elsewhere() {
    let on_it =
        |hosts: HostSpec| changed(runbook(), |it| it.hosts.push(HostSpec { amazon_linux_2: true, ..hosts }));
    let group = || HostSpec::new("old", HostKind::ManagedGroup, 1);
    assert_finds(
        finding_in(on_it(group()), OS),
        Verdict::Block,
        "old",
        &["Amazon Linux 2", "1.33 drops", "cgroup v1"],
    );
    let words = ["containerd 1.x, which 1.35 deprecates and 1.36 drops", "new image"];
    assert_finds(
        finding_in(on_it(HostSpec { custom_image: true, ..group() }), OS),
        Verdict::Warn,
        "old",
        &words,
    );
    let own = || on_it(HostSpec::new("own", HostKind::SelfManaged, 2));
    assert_finds(
        for_target(36, own()),
        Verdict::Warn,
        "self-managed",
        &["2 nodes", "containerd 1.x, which 1.36 drops"],
    );
    assert_quiet(for_target(31, own()));
}

#[test]
fn ipvs_is_a_warning_from_the_minor_that_deprecates_it() {
    let in_mode = |mode| changed(runbook(), |it| it.addons[1].configuration = Some(format!("mode: {mode}")));
    assert_finds(finding_in(in_mode("ipvs"), OS), Verdict::Warn, "kube-proxy", &["IPVS", "1.35 deprecates"]);
    assert_quiet(finding_in(in_mode("nftables"), OS));
    assert_quiet(for_target(34, in_mode("ipvs")));
}

/// aws-samples/eks-cluster-upgrade#123
#[test]
fn a_custom_ami_blocks_until_it_has_a_new_template_version_which_is_all_that_is_sent() {
    simulate(scenario("node-groups"), async |world| {
        world.playbook.nodes.groups.clear();
        assert_finds(
            world.finding(GROUPS).await,
            Verdict::Block,
            "custom",
            &["custom AMI", "launch_template_version"],
        );
        let stop = world.give(Command::RUN).await.stops(Exit::Blocked, Reason::Blocked);
        assert!(stop.blockers[0].message.contains(GROUPS) && world.sim.writes().is_empty());

        let aim = |world: &mut World, version: &str| {
            world
                .playbook
                .nodes
                .groups
                .insert(GroupName::new("custom"), GroupTarget::LaunchTemplateVersion(version.into()));
        };
        for (version, words) in [("1", "already"), ("3", "not built for 1.35"), ("4", "has no version 4")] {
            aim(world, version);
            assert_finds(world.finding(GROUPS).await, Verdict::Block, "custom", &[words]);
        }
        aim(world, "2");
        assert_quiet(world.finding(GROUPS).await);
        world.finish_with(Command::RESUME).await;
        let mut calls =
            world.calls("UpdateNodegroupVersion").into_iter().filter(|call| call.path.contains("custom"));
        let body = calls.next().unwrap().body.unwrap();
        let template = json!({"id": world.sim.eks().groups["custom"].template_id(), "version": "2"});
        assert_eq!(
            (&body["launchTemplate"], body.get("version"), body.get("releaseVersion")),
            (&template, None, None)
        );
    });
}

#[test]
fn a_groups_health_issue_blocks_and_a_pending_template_warns() {
    let ailing = changed(runbook(), |it| it.hosts[0].health_issues = vec!["AmiIdNotFound".into()]);
    assert_finds(finding_in(ailing, GROUPS), Verdict::Block, "system", &["AmiIdNotFound"]);
    let templated = changed(runbook(), |it| it.hosts[0].launch_template = true);
    assert_finds(
        finding_in(templated, GROUPS),
        Verdict::Warn,
        "system",
        &["version 1", "version 3 is pending"],
    );
    assert_quiet(finding_in(runbook(), GROUPS));
}

#[test]
fn gpu_nodes_need_an_ami_with_drivers() {
    let gpus = changed(scenario("pinned-ami"), |it| it.pools[0].gpu = true);
    simulate(gpus, async |world| {
        assert_quiet(world.finding("node-image").await);
        assert_quiet(world.finding("rollback-image").await);
        let plain = AmiId::new(world.sim.image_id("al2023@latest", NEW));
        world.playbook.nodes.classes.insert(NodeClassName::new("al2023"), ClassAmis::AmiIds(vec![plain]));
        assert_finds(
            world.finding("node-image").await,
            Verdict::Block,
            "al2023",
            &["drivers", "amd64 nvidia"],
        );
    });
}

#[test]
fn a_name_pattern_with_no_minor_could_pick_too_new_a_kubelet() {
    let named = |pattern: &str| changed(runbook(), |it| it.classes[0].ami_name = Some(pattern.into()));
    assert_quiet(finding_in(named("amazon-eks-node-al2023-x86_64-standard-1.34-*"), "node-image"));
    let golden = |minor| CustomImage {
        id: format!("ami-0000000000000a0{minor}"),
        name: format!("golden-1.{minor}"),
        minor: Minor::new(minor),
        arch: Arch::Amd64,
        tags: Labels::new(),
    };
    let with = |minor| {
        finding_in(Scenario { custom_images: vec![golden(minor)], ..named("golden-*") }, "node-image")
    };
    assert_finds(with(34), Verdict::Warn, "al2023", &["golden-*", "could pick a kubelet newer"]);
    assert_finds(with(35), Verdict::Block, "al2023", &["golden-1.35", "newer than the control plane"]);
}

#[test]
fn a_group_is_found_by_a_name_with_capitals_and_the_wrong_case_is_pointed_out() {
    let hosts = HostSpec {
        custom_image: true,
        launch_template: true,
        ..HostSpec::new("Core", HostKind::ManagedGroup, 1)
    };
    simulate(changed(runbook(), |it| it.hosts.push(hosts)), async |world| {
        assert_quiet(world.finding("node-group-health").await);
        let target = world.playbook.nodes.groups.remove("Core").unwrap();
        world.playbook.nodes.groups.insert(GroupName::new("core"), target);
        assert_finds(world.finding("node-group-health").await, Verdict::Block, "core", &["`Core`"]);
    });
}
