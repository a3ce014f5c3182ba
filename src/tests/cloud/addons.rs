//! `addon-config`, and what it warns of.

use ekslift_core::journal::Reason;
use ekslift_model::AddonName;
use ekslift_model::upgrade::{Phase, Verdict};
use ekslift_playbook::{AddonSettings, OnConflict};
use ekslift_sim::Kind;
use ekslift_sim::scenario::{Scenario, WorkloadSpec};
use serde_json::json;

use super::{assert_finds, assert_quiet, changed, finding_in, set_on_aws_node};
use crate::Exit;
use crate::tests::world::{Command, World, simulate};
use crate::tests::{OLD, minutes, runbook};

const CHECK: &str = "addon-config";

fn overwrite(world: &mut World) {
    let settings = AddonSettings { on_conflict: OnConflict::Overwrite, ..AddonSettings::default() };
    world.playbook.addons.insert(AddonName::new("vpc-cni"), settings);
}

fn variables(world: &World) -> serde_json::Value {
    let daemon_set = world.sim.object(Kind::DaemonSet, "kube-system/aws-node").unwrap();
    daemon_set["spec"]["template"]["spec"]["containers"][0]["env"].clone()
}

/// aws/amazon-vpc-cni-k8s#2268
#[test]
fn a_variable_set_by_hand_survives_by_default() {
    simulate(runbook(), async |world| {
        set_on_aws_node(world, "ENABLE_POD_ENI", "true");
        assert_quiet(world.finding(CHECK).await);
        world.give(Command::until(Phase::AddonUpdate)).await.exits(Exit::Done);
        assert_eq!(world.addon("vpc-cni"), "v1.21.1-eksbuild.1");
        assert!(
            world
                .calls("UpdateAddon")
                .into_iter()
                .all(|call| call.body.unwrap()["resolveConflicts"] == "PRESERVE")
        );
        assert_eq!(variables(world), json!([{"name": "ENABLE_POD_ENI", "value": "true"}]));
    });
}

#[test]
fn overwrite_is_warned_of_by_the_variables_name_and_never_its_value() {
    simulate(runbook(), async |world| {
        overwrite(world);
        assert_quiet(world.finding(CHECK).await);
        set_on_aws_node(world, "ENABLE_POD_ENI", "hunter2");
        assert_finds(world.finding(CHECK).await, Verdict::Warn, "vpc-cni", &["aws-node", "ENABLE_POD_ENI"]);
        world.give(Command::until(Phase::AddonUpdate)).await.exits(Exit::Done);
        assert!(variables(world).is_null(), "the warning was true");
        assert!(!format!("{:?}", world.records()).contains("hunter2"));
    });
}

#[test]
fn values_that_a_version_on_the_way_refuses_block() {
    let configured = |values: &str| {
        changed(runbook(), |it| {
            it.addons[0].configuration = Some(values.into());
            // The bridge, which is not the target.
            it.catalogue.get_mut("coredns").unwrap()[2..4].iter_mut().for_each(|offer| {
                offer.schema = Some(json!({"additionalProperties": false, "properties": {"corefile": {}}}));
            });
        })
    };
    assert_quiet(finding_in(configured("corefile: hunter2"), CHECK));
    simulate(configured("legacy: hunter2"), async |world| {
        let finding = world.finding(CHECK).await;
        assert!(!format!("{finding:?}").contains("hunter2"));
        assert_finds(finding, Verdict::Block, "coredns", &["v1.13.", "`legacy` is not a setting"]);
        world.waive("addon-config:coredns");
        world.give(Command::RUN).await.exits(Exit::Halted);
        assert_eq!(world.calls("UpdateAddon")[0].status, 400, "EKS agrees");
    });
}

fn autoscaled(more: &str) -> Scenario {
    let values = format!("{{autoScaling: {{enabled: true, minReplicas: 10}}, {more}}}");
    changed(runbook(), |it| it.addons[0].configuration = Some(values))
}

/// aws/containers-roadmap#2540
#[test]
fn an_autoscaled_coredns_is_warned_of_and_waited_for_at_its_old_size() {
    assert_quiet(finding_in(autoscaled("replicaCount: 10"), CHECK));
    simulate(autoscaled(""), async |world| {
        assert_finds(world.finding(CHECK).await, Verdict::Warn, "coredns", &["10 replicas", "to 2"]);
        world.give(Command::until(Phase::AddonCompat)).await.exits(Exit::Done);
        let dns = "kube-system/coredns";
        assert!(world.sim.fewest_ready(dns) <= 2);
        assert_eq!((world.sim.ready_pods(dns), world.calls("patch deployments").len()), (10, 0));
    });
}

#[test]
fn an_autoscaled_coredns_that_stays_cut_back_halts_the_run() {
    simulate(changed(autoscaled(""), |it| it.timings.dns_autoscaler = minutes(15)), async |world| {
        let stop = world.give(Command::RUN).await.halts(Reason::Failed);
        assert!(
            stop.message.contains("waited 10m") && stop.blockers[0].message.contains("2 of the 10"),
            "{stop:?}"
        );
        assert!(world.sim.writes().iter().all(|write| !write.call.contains("deployments")));
        assert_eq!(world.sim.eks().version, OLD);
        world.give(Command::Resume(resume_until(Phase::AddonCompat))).await.exits(Exit::Done);
    });
}

fn resume_until(phase: Phase) -> ekslift_runner::Resume {
    let Command::Resume(mut resume) = Command::RESUME else { unreachable!() };
    resume.limits.until = Some(phase);
    resume
}

#[test]
fn a_core_component_that_is_no_managed_addon_is_warned_of() {
    simulate(changed(runbook(), |it| drop(it.addons.remove(0))), async |world| {
        assert_quiet(world.finding("addon-compatibility").await);
    });
    let own =
        WorkloadSpec { namespace: "kube-system".into(), millicpu: 10, ..WorkloadSpec::new("coredns", 2) };
    let unmanaged = changed(runbook(), |it| {
        it.addons.remove(0);
        it.workloads.push(own);
    });
    assert_finds(
        finding_in(unmanaged, "addon-compatibility"),
        Verdict::Warn,
        "coredns",
        &["not an EKS add-on"],
    );
}
