use ekslift_model::upgrade::Place;

use super::place;
use crate::edit::{read_value, set_value};

const MAIN: &str = r#"
variable "k8s" {
  type    = string
  default = "1.31"
}

locals {
  owner = "db-team"
}

locals {
  addons = merge(var.extra, { "vpc-cni" = { version = "v1" }, coredns = { version = var.dns } })
  k8s    = tostring("1.32")
  off    = null
}

resource "aws_eks_node_group" "web" {
  version = "1.33" # keep in step with "1.33" below

  launch_template {
    version = 6
  }
}

module "eks" {
  kubernetes_version = "1.34"
  lists              = ["a", "b"]
}
"#;

fn edited(place: &Place, text: &str, value: &str) -> String {
    String::from_utf8(set_value(place, text.as_bytes(), value).unwrap().bytes).unwrap()
}

fn refusal(place: &Place, text: impl AsRef<[u8]>) -> String {
    let error = set_value(place, text.as_ref(), "1.35").unwrap_err();
    format!("{}; {}", error.message, &*error.fix)
}

#[test]
fn each_kind_of_key_reaches_its_value() {
    for (key, old, written, new) in [
        ("var.k8s", "1.31", "\"1.31\"", "\"7\""),
        ("local.k8s", "1.32", "\"1.32\"", "\"7\""),
        ("local.addons[\"vpc-cni\"].version", "v1", "\"v1\"", "\"7\""),
        ("aws_eks_node_group.web.version", "1.33", "\"1.33\"", "\"7\""),
        ("aws_eks_node_group.web.launch_template.version", "6", "= 6", "= 7"),
        ("module.eks.kubernetes_version", "1.34", "\"1.34\"", "\"7\""),
        ("module.eks.lists[1]", "b", "\"b\"", "\"7\""),
    ] {
        let place = place("main.tf", key);
        assert_eq!(read_value(&place, MAIN.as_bytes()).unwrap(), old);
        assert_eq!(edited(&place, MAIN, "7"), MAIN.replacen(written, new, 1), "{key}");
    }
}

#[test]
fn a_number_gets_quotes_before_it_would_lose_a_zero() {
    for (file, text) in [("a.tfvars", "v = 1.38"), ("a.yaml", "v: 1.38"), ("a.tfvars.json", "{\"v\":1.38}")] {
        assert_eq!(edited(&place(file, "v"), text, "1.39"), text.replace("1.38", "1.39"));
        assert_eq!(edited(&place(file, "v"), text, "1.40"), text.replace("1.38", "\"1.40\""));
    }
}

#[test]
fn a_value_cannot_leave_its_quotes() {
    let hostile = "a\" b: 'c'\n# \\";
    for (file, text) in
        [("a.tfvars", "v = \"1\""), ("a.yaml", "v: x"), ("a.yaml", "v: 'x'"), ("a.json", "{\"v\":1}")]
    {
        let place = place(file, "v");
        assert_eq!(read_value(&place, edited(&place, text, hostile).as_bytes()).unwrap(), hostile);
    }
    assert!(set_value(&place("main.tf", "local.v"), b"locals { v = \"1\" }", "${file(\"x\")}").is_err());
}

#[test]
fn one_document_of_several_is_chosen_by_name_or_number() {
    let text = "kind: A\nmetadata: {name: one}\nv: &v a1 # first\nw: *v\n---\nkind: A\nmetadata: {name: two}\nv: a2\n";
    let chosen = |document: &str| Place { document: Some(document.into()), ..place("all.yaml", "v") };
    assert_eq!(edited(&chosen("A/two"), text, "b"), text.replace("a2", "b"));
    assert_eq!(edited(&chosen("1"), text, "b"), text.replace("a1", "b"));
    assert!(refusal(&place("all.yaml", "v"), text).contains("`document: KIND/NAME`"));
    assert!(refusal(&chosen("A/three"), text).contains("no such document"));
    assert!(refusal(&place("all.yaml", "w"), text).contains("anchor"));
}

#[test]
fn what_cannot_be_edited_says_why() {
    for (key, reason) in [
        ("local.addons.coredns.version", "is computed"),
        ("local.addons.kube-proxy.version", "add `kube-proxy`"),
        ("local.off", "is null"),
        ("module.eks.lists", "several values"),
    ] {
        let refusal = refusal(&place("main.tf", key), MAIN);
        assert!(refusal.contains(reason) && refusal.contains("main.tf"), "{refusal}");
    }
    let deep = |open: &str| format!("v{open}{}", "[".repeat(100_000));
    for (file, text, reason) in [
        ("a.tfvars", "v = 1\ntoken = \"planted\" \"".into(), "line 2"),
        ("a.yaml", "v: 1\ntoken: \"planted".into(), "not valid YAML"),
        ("a.json", "{\"token\": planted}".into(), "not valid JSON"),
        ("a.json", "{\"v\": 1, \"v\": 2}".into(), "2 times"),
        ("a.txt", "v = 1".into(), "is not a .tf"),
        ("a.tfvars", "v\0 \0=\0".into(), "not UTF-8"),
        ("a.tfvars", " ".repeat(5 << 20), "4 MiB"),
        ("a.tfvars", deep("="), "nest"),
        ("a.yaml", deep(": "), "a.yaml"),
    ] {
        let refusal = refusal(&place(file, "v"), text);
        assert!(refusal.contains(reason) && !refusal.contains("planted"), "{refusal}");
    }
}

#[test]
fn the_diff_shows_the_value_and_no_neighbour() {
    let diff = |file, key, text: &str| set_value(&place(file, key), text.as_bytes(), "1.35").unwrap().diff;
    assert_eq!(
        diff("prod.tfvars", "k8s", "token = \"planted\"\r\nk8s   = \"1.34\"\r\nkey = \"planted\""),
        "--- prod.tfvars\n+++ prod.tfvars\n@@ -2 +2 @@\n-k8s   = \"1.34\"\n+k8s   = \"1.35\"\n"
    );
    let one_line = diff("a.tfvars.json", "k8s", r#"{"token":"planted","k8s":"1.34","key":"planted"}"#);
    assert!(one_line.ends_with("+{…\"k8s\":\"1.35\",…\n"), "{one_line}");
    assert_eq!(diff("a.tfvars", "k8s", "k8s = \"1.35\""), "");
}
