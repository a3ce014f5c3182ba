use std::fs;

use ekslift_model::ClusterName;
use ekslift_model::text::all_of;

use crate::discover::discover;
use crate::{Answer, Discovery, Topic, WantedValue};

const CLUSTER: (Topic, &str, &str) = (Topic::Cluster, "prod", "1.34");
const COREDNS: (Topic, &str, &str) = (Topic::Addon, "coredns", "v1.12.4");
const WEB: &str = "web-2026011409000000000000000a";
const PLAIN: &str = "variable \"k8s\" { default = \"1.34\" }\nresource \"aws_eks_cluster\" \"main\" {\n name = \"prod\"\n version = var.k8s\n}\n";

/// The root is `live/prod`.
fn discovered(files: &[(&str, &str)], sought: &[(Topic, &str, &str)]) -> Discovery {
    let home = tempfile::tempdir().unwrap();
    let root = home.path().join("live/prod");
    fs::create_dir_all(&root).unwrap();
    for (name, text) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    }
    discover(
        &root,
        &ClusterName::new("prod"),
        sought.iter().map(|(topic, name, now)| WantedValue::new(*topic, name, now)).collect(),
    )
}

fn answers(files: &[(&str, &str)], sought: &[(Topic, &str, &str)]) -> Vec<String> {
    let spell = |(_, answer): (WantedValue, Answer)| match answer {
        Answer::Found(place) => place.to_string(),
        Answer::Ask { why, candidates } => {
            format!("{}? {}", why.split([':', ',']).next().unwrap(), all_of(candidates))
        }
        Answer::Absent => "absent".into(),
    };
    discovered(files, sought).answers.into_iter().map(spell).collect()
}

#[test]
fn variable_files_count_in_terraforms_order() {
    let rising = [
        ("main.tf", PLAIN, "var.k8s"),
        ("terragrunt.hcl", "inputs = { k8s = \"1.34\" }", "inputs.k8s"),
        ("terraform.tfvars", "k8s = \"1.34\"", "k8s"),
        ("terraform.tfvars.json", "{\"k8s\": \"1.34\"}", "k8s"),
        ("a.auto.tfvars.json", "{\"k8s\": \"1.34\"}", "k8s"),
        ("b.auto.tfvars", "k8s = \"1.34\"", "k8s"),
    ];
    for (at, (file, _, key)) in rising.iter().enumerate() {
        let files: Vec<_> = rising[..=at].iter().map(|(name, text, _)| (*name, *text)).collect();
        assert_eq!(answers(&files, &[CLUSTER]), [format!("`{key}` in {file}")]);
    }
}

#[test]
fn the_variable_file_that_names_the_cluster_is_chosen() {
    let main = PLAIN.replace("\"prod\"", "\"${var.stage}od\"");
    let files = [
        ("main.tf", &*main),
        ("env/a.tfvars", "stage = \"pr\"\nk8s = \"1.34\""),
        ("env/b.tfvars", "stage = \"g\"\nk8s = \"1.34\""),
    ];
    assert_eq!(answers(&files, &[CLUSTER]), ["`k8s` in env/a.tfvars"]);
    assert_eq!(all_of(discovered(&files, &[]).var_files().iter().map(|it| it.display())), "env/a.tfvars");
    let files = [("main.tf", PLAIN), ("a.tfvars", "k8s = \"1.34\""), ("b.tfvars", "k8s = \"1.33\"")];
    assert_eq!(
        answers(&files, &[CLUSTER]),
        ["more than one value could decide it? `k8s` in a.tfvars, `var.k8s` in main.tf"]
    );
}

#[test]
fn plain_resources_are_followed_through_locals_loops_and_child_modules() {
    let main = r#"
locals {
  clusters = { prod = { k8s = "1.34", dns = "v1.12.4" }, staging = { k8s = "1.34", dns = "v1.12.4" } }
  groups   = yamldecode(file("${path.module}/groups.yaml"))
}
module "cluster" {
  source   = "../../modules/cluster"
  for_each = local.clusters
  name     = each.key
  settings = merge({ k8s = "1.30" }, each.value)
}
resource "aws_eks_node_group" "all" {
  for_each               = { for name, group in local.groups : name => group if name != "" }
  cluster_name           = module.cluster["prod"].name
  node_group_name_prefix = "${each.key}-"
  version                = lookup(each.value, "version", null)
  release_version        = try(each.value.release, null)
  launch_template {
    version = each.value.template
  }
}"#;
    let child = r#"
resource "aws_eks_cluster" "this" {
  count   = 1
  name    = var.name
  version = var.settings.k8s
}
resource "aws_eks_addon" "dns" {
  cluster_name  = aws_eks_cluster.this[0].id
  addon_name    = "coredns"
  addon_version = var.settings["dns"]
}
output "name" { value = aws_eks_cluster.this[0].name }"#;
    let groups = "web: {version: '1.34', release: 1.34.2-20251120}\nweb-spot: {template: 6}\n";
    let sought = [
        CLUSTER,
        COREDNS,
        (Topic::Addon, "vpc-cni", "v1.20.4"),
        (Topic::GroupVersion, WEB, "1.34"),
        (Topic::GroupRelease, WEB, "1.34.2-20251120"),
        (Topic::GroupTemplate, "web-spot-2026011409000000000000000a", "6"),
    ];
    assert_eq!(
        answers(
            &[("main.tf", main), ("../../modules/cluster/main.tf", child), ("groups.yaml", groups)],
            &sought
        ),
        [
            "`local.clusters.prod.k8s` in main.tf",
            "`local.clusters.prod.dns` in main.tf",
            "absent",
            "`web.version` in groups.yaml",
            "`web.release` in groups.yaml",
            "`web-spot.template` in groups.yaml",
        ]
    );
}

#[test]
fn the_modules_inputs_are_known_for_majors_19_to_21() {
    for (major, name, version, addons, newest) in [
        (19, "cluster_name", "cluster_version", "cluster_addons", ""),
        (20, "cluster_name", "cluster_version", "cluster_addons", ""),
        (21, "name", "kubernetes_version", "addons", ", use_latest_ami_release_version = false"),
    ] {
        let main = format!(
            r#"module "eks" {{
  source  = "terraform-aws-modules/eks/aws"
  version = "~> {major}.0"
  {name} = "prod"
  {version} = "1.34"
  {addons} = {{ dns = {{ name = "coredns", addon_version = "v1.12.4" }}, vpc-cni = {{ most_recent = true }} }}
  eks_managed_node_groups = {{
    web  = {{ {version} = "1.34", ami_release_version = "1.34.2-20251120"{newest} }}
    spot = {{ name = "batch", use_name_prefix = false }}
  }}
}}"#
        );
        let sought = [
            CLUSTER,
            COREDNS,
            (Topic::Addon, "vpc-cni", "v1.20.4"),
            (Topic::GroupVersion, WEB, "1.34"),
            (Topic::GroupRelease, WEB, "1.34.2-20251120"),
            (Topic::GroupVersion, "batch", "1.34"),
            (Topic::GroupRelease, "batch", "1.34.2-20251120"),
        ];
        assert_eq!(
            answers(&[("main.tf", &main)], &sought),
            [
                format!("`module.eks.{version}` in main.tf"),
                format!("`module.eks.{addons}.dns.addon_version` in main.tf"),
                "the code does not pin it? ".into(),
                format!("`module.eks.eks_managed_node_groups.web.{version}` in main.tf"),
                "`module.eks.eks_managed_node_groups.web.ami_release_version` in main.tf".into(),
                "the code does not pin it? ".into(),
            ]
        );
    }
}

#[test]
fn terragrunt_is_followed_to_its_parents() {
    let own = r#"
include "root" { path = find_in_parent_folders("root.hcl") }
locals { env = read_terragrunt_config(find_in_parent_folders("env.hcl")) }
terraform { source = "tfr:///terraform-aws-modules/eks/aws?version=21.0.0" }
inputs = { name = "prod", kubernetes_version = local.env.locals.k8s }"#;
    let files = [
        ("terragrunt.hcl", own),
        ("../env.hcl", "locals { k8s = \"1.34\" }"),
        ("../../root.hcl", "inputs = { addons = { coredns = { addon_version = \"v1.12.4\" } } }"),
    ];
    assert_eq!(
        answers(&files, &[CLUSTER, COREDNS]),
        ["`local.k8s` in ../env.hcl", "`inputs.addons.coredns.addon_version` in ../../root.hcl"]
            .map(|place| format!("it is written outside this folder? {place}"))
    );
    assert!(discovered(&files, &[]).uses_terragrunt);
}

#[test]
fn a_shared_or_computed_value_is_a_question() {
    let more = r#"
locals { dns = "v1.12.4" }
resource "aws_eks_node_group" "web" {
  node_group_name = "web"
  version         = aws_eks_cluster.main.version
}
resource "aws_eks_addon" "dns" {
  addon_name    = "coredns"
  addon_version = format("%s", local.dns)
}"#;
    assert_eq!(
        answers(
            &[("main.tf", PLAIN), ("more.tf", more)],
            &[CLUSTER, (Topic::GroupVersion, "web", "1.34"), COREDNS]
        ),
        [
            "`var.k8s` in main.tf",
            "one value sets both it and the cluster prod? `var.k8s` in main.tf",
            "the code computes it? `local.dns` in more.tf",
        ]
    );
    let twin = "resource \"aws_eks_cluster\" \"twin\" {\n name = \"staging\"\n version = var.k8s\n}";
    assert_eq!(
        answers(&[("main.tf", PLAIN), ("twin.tf", twin)], &[CLUSTER]),
        ["one value sets both it and the cluster staging? `var.k8s` in main.tf"]
    );
}

#[test]
fn a_value_that_another_environment_reads_is_a_question() {
    let main = PLAIN.replace("\"prod\"", "var.name");
    let with = |main: &str, prod: &str, other: &str| {
        answers(&[("main.tf", main), ("prod.tfvars", prod), ("other.tfvars", other)], &[CLUSTER])
    };
    let (prod, staging) = ("name = \"prod\"\n", "name = \"staging\"\n");
    let pinned = |name: &str| format!("{name}k8s = \"1.34\"\n");
    assert_eq!(
        with(&main, prod, staging),
        ["one value sets both it and the environment of the cluster staging? `var.k8s` in main.tf"]
    );
    assert_eq!(with(&main, &pinned(prod), staging), ["`k8s` in prod.tfvars"]);
    assert_eq!(with(&main, prod, &pinned(staging)), ["`var.k8s` in main.tf"]);
    assert_eq!(with(&main, prod, "owner = \"db-team\""), ["`var.k8s` in main.tf"]);
    assert_eq!(
        with(&main.replace("var.name", "lower(var.name)"), prod, staging),
        ["several variable files leave it the same? `var.k8s` in main.tf"]
    );

    let call = "module \"eks\" { source = \"../../modules/eks\" }";
    assert_eq!(
        answers(&[("main.tf", call), ("../../modules/eks/main.tf", PLAIN)], &[CLUSTER]),
        ["it is written outside this folder? `var.k8s` in ../../modules/eks/main.tf"]
    );
}

#[test]
fn a_value_that_is_not_the_live_one_is_a_question() {
    assert_eq!(
        answers(&[("main.tf", &PLAIN.replace("1.34", "1.31"))], &[CLUSTER]),
        ["the code says 1.31 but the cluster has 1.34? `var.k8s` in main.tf"]
    );
}

#[test]
fn a_release_that_major_21_overrides_is_no_place() {
    let module = |inputs: &str, more: &str| {
        format!(
            r#"module "eks" {{
  source = "terraform-aws-modules/eks/aws"
  {inputs}
  eks_managed_node_groups = {{ web = {{ ami_release_version = "1.34.2-20251120"{more} }} }}
}}"#
        )
    };
    let submodule = |major: u8| {
        format!(
            r#"module "web" {{
  source  = "terraform-aws-modules/eks/aws//modules/eks-managed-node-group"
  version = "~> {major}.0"
  name    = "web"
  ami_release_version = "1.34.2-20251120"
}}"#
        )
    };
    let new = "name = \"prod\"\nkubernetes_version = \"1.34\"";
    let old = "cluster_name = \"prod\"\ncluster_version = \"1.34\"";
    let place = "`module.eks.eks_managed_node_groups.web.ami_release_version` in main.tf";
    for (main, expected) in [
        (module(new, ""), None),
        (module("name = \"prod\"", ""), None),
        (module(new, ", use_latest_ami_release_version = false"), Some(place)),
        (module(old, ""), Some(place)),
        (submodule(21), None),
        (submodule(20), Some("`module.web.ami_release_version` in main.tf")),
    ] {
        let found = answers(&[("main.tf", &main)], &[(Topic::GroupRelease, WEB, "1.34.2-20251120")]);
        assert_eq!(found.first().map(String::as_str), expected, "{main}");
    }
}

#[test]
fn a_class_is_placed_where_its_amis_are_written() {
    let class = |name: &str, alias: &str| {
        format!(
            "kind: EC2NodeClass\nmetadata:\n  name: {name}\nspec:\n  amiSelectorTerms:\n  - alias: {alias}\n"
        )
    };
    let main = format!(
        r#"locals {{
  release = "v1"
  alias   = "al2023@v1"
  ids     = ["ami-a"]
}}
resource "kubectl_manifest" "a" {{
  yaml_body = <<Y
{}Y
}}
resource "kubectl_manifest" "b" {{
  yaml_body = <<Y
{}Y
}}
resource "kubernetes_manifest" "c" {{ manifest = yamldecode(file("${{path.module}}/k8s/c.yaml")) }}
resource "kubernetes_manifest" "d" {{
  manifest = {{ kind = "EC2NodeClass", metadata = {{ name = "d" }}, spec = {{ amiSelectorTerms = [for id in local.ids : {{ id = id }}] }} }}
}}
resource "kubectl_manifest" "e" {{
  yaml_body = yamlencode({{ kind = "EC2NodeClass", metadata = {{ name = "e" }}, spec = {{ amiSelectorTerms = [{{ alias = "al2023@${{local.release}}" }}] }} }})
}}"#,
        class("a", "al2023@v1"),
        class("b", "${local.alias}")
    );
    let files = [
        ("main.tf", &*main),
        ("k8s/c.yaml", &class("c", "al2023@v1")),
        ("k8s/f.yaml", &class("f", "al2023@v1")),
    ];
    assert_eq!(
        answers(&files, &["a", "b", "c", "d", "e", "f", "g"].map(|name| (Topic::Class, name, "al2023@v1"))),
        [
            "`kubectl_manifest.a` in main.tf",
            "`local.alias` in main.tf",
            "k8s/c.yaml",
            "`local.ids` in main.tf",
            "`local.release` in main.tf",
            "the code that could be followed does not make it? k8s/f.yaml",
            "absent",
        ]
    );
}

#[test]
fn broken_and_circular_code_ends_in_a_question() {
    let main = PLAIN.replace("var.k8s", "local.a")
        + "locals { a = true ? local.a : merge(local.a, local.a).x }\nmodule \"m\" { source = \"./\" }";
    let discovery = discovered(&[("main.tf", &main), ("broken.tf", "locals {")], &[CLUSTER]);
    assert!(matches!(discovery.answers[0].1, Answer::Ask { .. }));
    assert!(all_of(&discovery.unread).starts_with("broken.tf is not valid HCL at line 1"));
}
