//! Each kind of node, NodePool and AMI selector.

use std::time::Duration;

use serde_json::{Value, json};

use super::recorded::{cluster, fenced_and_drifted};
use super::rig::{NEW, OLD, Rig};
use crate::objects::{items, keys, text};
use crate::scenario::{Arch, ClassSpec, CustomImage, HostKind, HostSpec, PdbSpec, Scenario, WorkloadSpec};
use crate::{Change, Kind, Reason, UpdateStatus};

#[tokio::test(start_paused = true)]
async fn each_pool_of_a_mixed_cluster_gets_the_ami_that_suits_it() {
    let rig = fenced_and_drifted(&Scenario::load("mixed").unwrap()).await;
    rig.replace(&rig.nodes()).await;
    let classes = rig.objects(Kind::Class);
    let name_of = |id: &str| {
        let mut images = classes.iter().flat_map(|class| items(&class["status"]["amis"]));
        text(&images.find(|image| image["id"] == id).unwrap()["name"]).replace("amazon-eks-node-", "")
    };
    let mut nodes: Vec<_> =
        rig.nodes().iter().map(|node| format!("{} {}", node.pool, name_of(&node.image))).collect();
    nodes.sort();
    let expected = [
        "arm al2023-arm64-standard-1.35-v20261201",
        "general al2023-x86_64-standard-1.35-v20261201",
        "general al2023-x86_64-standard-1.35-v20261201",
        "gpu bottlerocket-aws-k8s-1.35-nvidia-x86_64-v1.64.0-431fe75a",
    ];
    assert_eq!(nodes, expected);
    assert_eq!(rig.minors_of("example.com/tier", "front"), [NEW, NEW]);
    assert_eq!(rig.minors_of("example.com/group", "legacy"), [OLD]);
}

#[tokio::test(start_paused = true)]
async fn a_fargate_node_is_born_at_the_control_planes_version_and_goes_with_its_pod() {
    let rig = fenced_and_drifted(&Scenario::load("mixed").unwrap()).await;
    let fargate = || rig.minors_of(keys::COMPUTE_TYPE, "fargate");
    assert_eq!(fargate(), [OLD]);
    rig.restart("deployments/reports");
    rig.until(60, || fargate() == [NEW]).await;
    assert_eq!((rig.fewest_ready("default/reports"), rig.launches()), (1, 0));
    rig.scale("default/reports", 0);
    rig.until(5, || fargate().is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn hosts_may_be_fargate_or_hybrid() {
    let lagging = |name, kind| HostSpec { minor: Some(OLD.previous()), ..HostSpec::new(name, kind, 1) };
    let hosts = vec![
        HostSpec::new("system", HostKind::Fargate, 2),
        lagging("jobs", HostKind::Fargate),
        lagging("shop", HostKind::Hybrid),
    ];
    let rig = Rig::new(&Scenario { hosts, ..Scenario::default() });
    assert_eq!(rig.minors_of(keys::COMPUTE_TYPE, "fargate"), [OLD, OLD, OLD.previous()]);
    assert_eq!(rig.minors_of(keys::COMPUTE_TYPE, "hybrid"), [OLD.previous()]);
    assert_eq!((rig.ready_pods("kube-system/karpenter"), rig.ready_pods("default/jobs")), (2, 1));
    assert!(
        rig.unhealthy().is_empty()
            && rig.call("GET", "", Value::Null).1["cluster"]["remoteNetworkConfig"].is_object()
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_kinds_that_are_installed_are_served() {
    let paths = [
        "karpenter.sh/v1/nodepools",
        "karpenter.k8s.aws/v1/ec2nodeclasses",
        "storage.k8s.io/v1/volumeattachments",
        "admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    ];
    for (name, expected) in
        [("runbook", [200; 4]), ("auto-mode", [200, 404, 200, 200]), ("node-groups", [404, 404, 200, 200])]
    {
        let rig = Rig::named(name);
        assert_eq!(
            paths.map(|path| rig.kube("GET", &format!("/apis/{path}"), Value::Null).0),
            expected,
            "{name}"
        );
        assert_eq!(rig.object(Kind::Deployment, "kube-system/karpenter").is_some(), name == "runbook");
    }
}

#[tokio::test(start_paused = true)]
async fn auto_mode_follows_the_control_plane_upgrade_and_goes_back_before_the_control_plane() {
    let rig = fenced_and_drifted(&Scenario::load("auto-mode").unwrap()).await;
    rig.wait(600).await;
    assert_eq!(rig.minors_of(keys::COMPUTE_TYPE, "auto"), [OLD; 3]);
    rig.replace(&rig.nodes()).await;
    assert_eq!(rig.minors_of(keys::COMPUTE_TYPE, "auto"), [NEW; 3]);

    rig.fence(&rig.nodes());
    assert!(text(&rig.ask_for_version(OLD, 1).1["message"]).contains("do-not-disrupt"));
    rig.release(&rig.nodes());
    assert_eq!(rig.ask_for_version(OLD, 1).0, 200);
    rig.wait(30).await;
    let cluster = rig.call("GET", "", Value::Null).1["cluster"].take();
    assert_eq!((text(&cluster["status"]), &cluster["computeConfig"]["enabled"]), ("ACTIVE", &json!(true)));
    rig.until(900, || rig.eks().api_server == OLD).await;
    assert_eq!(rig.minors_of(keys::COMPUTE_TYPE, "auto"), [OLD; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_rollback_fails_if_auto_modes_nodes_do_not_return_in_time() {
    let rig = fenced_and_drifted(&Scenario::load("auto-mode").unwrap()).await;
    rig.replace(&rig.nodes()).await;
    rig.fence(&rig.nodes());
    rig.update_control_plane(OLD);
    rig.wait(12 * 3600 + 1).await;
    assert_eq!((rig.eks().version, rig.eks().updates[1].status), (NEW, UpdateStatus::Failed));
    assert!(rig.nodes().iter().all(|node| !node.drifted));
}

#[tokio::test(start_paused = true)]
async fn only_a_wildcard_or_a_tag_can_select_an_ami_of_another_minor() {
    let class = ClassSpec::default;
    let named = |minor: &str| Some(format!("amazon-eks-node-al2023-x86_64-standard-{minor}-*"));
    let path = "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id";
    let tags = |value: &str| [("stage".into(), value.into())].into();
    let cases = [
        (ClassSpec { ami_name: named("1.34"), ..class() }, OLD),
        (ClassSpec { ami_name: named("*"), ..class() }, NEW.next().next()),
        (ClassSpec { ssm_parameter: Some(path.into()), ..class() }, OLD),
        (ClassSpec { ami_tags: tags("live"), ..class() }, OLD),
        (ClassSpec { ami_tags: tags("*"), ..class() }, NEW),
    ];
    for (class, minor) in cases {
        let image = |id: &str, minor, stage| CustomImage {
            id: id.into(),
            name: id.into(),
            minor,
            arch: Arch::Amd64,
            tags: tags(stage),
        };
        let custom_images = vec![image("ami-1", OLD, "live"), image("ami-2", NEW, "trial")];
        let rig = Rig::new(&Scenario {
            classes: vec![class.clone()],
            custom_images,
            ..cluster(1, vec![WorkloadSpec::default()])
        });
        rig.bump().await;
        rig.wait(120).await;
        assert_eq!((rig.nodes()[0].minor, rig.launches()), (minor, 0), "{class:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_pool_honours_the_fence_and_replaces_one_for_one() {
    for (node_limit, replaced) in [(None, 1), (Some(3), 0)] {
        let mut scenario = cluster(3, vec![WorkloadSpec::new("web", 1)]);
        (scenario.pools[0].is_static, scenario.pools[0].node_limit) = (true, node_limit);
        let rig = fenced_and_drifted(&scenario).await;
        rig.wait(60).await;
        assert_eq!(rig.launches(), 0);

        rig.steer(true);
        rig.release(&[rig
            .nodes()
            .into_iter()
            .find(|node| node.pods.iter().all(|pod| !pod.contains("web")))
            .unwrap()]);
        rig.wait(600).await;
        assert_eq!((rig.nodes().len(), rig.new_nodes(), rig.launches()), (3, replaced, replaced));
        assert_eq!(rig.fewest_ready("default/web"), 1);
        rig.delete(Kind::Claim, &rig.nodes()[0].claim);
        rig.until(60, || rig.nodes().len() == 3 && rig.new_nodes() == replaced + 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_spot_interruption_ignores_the_fence_and_in_the_end_the_pdb() {
    let lone = WorkloadSpec { pdb: Some(PdbSpec::min_available(1)), ..WorkloadSpec::default() };
    let mut scenario = cluster(1, vec![lone]);
    scenario.pools[0].spot = true;
    let rig = fenced_and_drifted(&scenario).await;
    rig.interrupt(&rig.nodes()[0].name);
    assert!(matches!(rig.changes()[1], Change::Disrupted { reason: Reason::Interrupted, .. }));
    rig.clock.sleep(scenario.timings.spot_notice - Duration::from_secs(1)).await;
    assert_eq!((rig.nodes()[0].deleting, rig.fewest_ready("default/web")), (true, 1));
    rig.wait(60).await;
    assert_eq!((rig.nodes().len(), rig.new_nodes(), rig.unhealthy()), (1, 1, vec![]));
    assert_eq!((rig.fewest_ready("default/web"), rig.evictions()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn the_playbook_names_a_custom_groups_template_and_can_refuse_a_surge() {
    assert!(
        Rig::named("node-groups")
            .playbook()
            .ends_with("  groups:\n    \"custom\": {launch_template_version: \"2\"}\n")
    );
    assert!(Rig::named("stuck-unschedulable").playbook().ends_with("  surge: false\n"));
}
