use ekslift_model::AddonName;
use ekslift_model::upgrade::{Finding, Places, Verdict};
use serde_json::{Value, json};

use super::{fixture, parsed, place, playbook, resource};
use crate::scope::scope;

const KUBE_PROXY: &str = "module.eks.aws_eks_addon.this[\"kube-proxy\"]";
const LOOSE: &str = "module.eks.module.eks_managed_node_group[\"loose\"].aws_eks_node_group.this[0]";

fn findings(plan: &Value, places: &Places) -> Vec<Finding> {
    scope(&parsed(plan), &playbook(""), places)
}

fn objects(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.object.as_str()).collect()
}

#[test]
fn pinned_and_applied_code_has_no_findings() {
    assert_eq!(findings(&fixture("unchanged"), &Places::default()), []);
}

#[test]
fn each_pending_change_blocks() {
    let found = findings(&fixture("riders"), &Places::default());
    assert_eq!(found.iter().filter(|it| it.status == Verdict::Block).count(), 13);
    assert!(!json!(found).to_string().contains("planted"));
    assert!(
        json!(findings(&fixture("delete-first"), &Places::default())).to_string().contains("ignore_changes")
    );
    assert_eq!(findings(&fixture("errored"), &Places::default())[0].status, Verdict::Unknown);
}

#[test]
fn it_foresees_what_the_control_plane_upgrade_really_moves() {
    let found = findings(&fixture("module-unchanged"), &Places::default());
    let bump = parsed(&fixture("module-control-plane")).summary();
    let moved = bump.iter().filter_map(|line| line.split_once(": ")).map(|(address, _)| address);
    let moved: Vec<_> =
        moved.filter(|it| it.contains("aws_eks_addon") || it.contains("aws_eks_node_group")).collect();
    assert_eq!(objects(&found), moved);
    assert_eq!(moved, [KUBE_PROXY, LOOSE]);
    assert!(
        found[0]
            .fix
            .as_ref()
            .unwrap()
            .contains("`addon_version = \"v1.34.0-eksbuild.2\"` in the module's entry for kube-proxy")
    );
    assert!(found[1].fix.as_ref().unwrap().contains("`kubernetes_version = \"1.34\"`"));
}

#[test]
fn a_named_place_counts_as_a_pin_that_the_plan_cannot_show() {
    let mut plan = fixture("module-unchanged");
    plan["configuration"]["root_module"]["module_calls"]["eks"]["expressions"]["addons"] =
        json!({"references": ["local.addons"]});
    assert_eq!(findings(&plan, &Places::default()).len(), 3);
    let addons = [(AddonName::new("coredns"), place("main.tf", "local.addons.coredns.addon_version"))].into();
    assert_eq!(objects(&findings(&plan, &Places { addons, ..Places::default() })), [KUBE_PROXY, LOOSE]);
    for side in ["before", "after"] {
        resource(&mut plan, "module.eks.aws_eks_cluster.this[0]")["change"][side]["version"] = json!("1.35");
    }
    assert_eq!(findings(&plan, &Places::default()), [], "the bump is past");
}

#[test]
fn plain_resources_follow_the_cluster_by_reference_or_by_variable() {
    for reference in ["aws_eks_cluster.main[\"prod\"].version", "var.versions"] {
        let mut plan = fixture("unchanged");
        for block in plan["configuration"]["root_module"]["resources"].as_array_mut().unwrap() {
            let argument = match block["address"].as_str().unwrap() {
                "aws_eks_node_group.system" => "version",
                "aws_launch_template.custom" => "image_id",
                _ => continue,
            };
            block["expressions"][argument] = json!({"references": [reference]});
        }
        assert_eq!(
            objects(&findings(&plan, &Places::default())),
            ["aws_eks_node_group.system", "aws_launch_template.custom"]
        );
    }
}

#[test]
fn code_that_lacks_the_cluster_blocks_only_if_it_should_have_it() {
    let mut plan = fixture("unchanged");
    plan["resource_changes"] = json!([]);
    assert_eq!(findings(&plan, &Places::default()), []);
    assert_eq!(
        objects(&findings(&plan, &Places { cluster: Some(place("a.tfvars", "v")), ..Places::default() })),
        ["prod"]
    );
}
