use ekslift_model::aws::{AmiSelector, SelectorTerm};
use ekslift_model::upgrade::Place;
use ekslift_model::{AmiId, NodeClassName};

use super::place;
use crate::edit::set_amis;

fn alias(alias: &str) -> AmiSelector {
    AmiSelector::default().following(alias)
}

fn pinned() -> AmiSelector {
    alias("al2023@v1").pinned_to(&[AmiId::new("ami-a"), AmiId::new("ami-b")])
}

fn edited(place: &Place, text: &str, to: &AmiSelector) -> String {
    let edited = set_amis(place, text.as_bytes(), &NodeClassName::new("general"), to)
        .unwrap_or_else(|error| panic!("{error:?}\n{text}"));
    assert!(!edited.diff.contains("planted"), "{}", edited.diff);
    assert_eq!(edited.diff.is_empty(), edited.bytes == text.as_bytes());
    String::from_utf8(edited.bytes).unwrap()
}

/// `text` follows `al2023@v1`. Pinning it makes these replacements, and unpinning it undoes them.
#[track_caller]
fn goes_there_and_back(place: &Place, text: &str, replacements: &[(&str, &str)]) {
    let expected = replacements.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    for end in ["\n", "\r\n"] {
        let (text, expected) = (text.replace('\n', end), expected.replace('\n', end));
        assert_eq!(edited(place, &text, &alias("al2023@v1")), text);
        assert_eq!(edited(place, &text, &alias("al2023@v2")), text.replace("@v1", "@v2"));
        assert_eq!(edited(place, &text, &pinned()), expected);
        assert_eq!(edited(place, &expected, &alias("al2023@v1")), text);
    }
}

#[test]
fn a_yaml_file_is_searched_for_the_class() {
    let text = "kind: EC2NodeClass\nmetadata: {name: gpu}\nspec:\n  amiSelectorTerms: [{alias: bottlerocket@latest}]\n---\n\
                kind: EC2NodeClass\nmetadata:\n  name: general\nspec:\n  userData: |\n    planted\n  amiSelectorTerms:\n  \
                # reviewed\n  - alias: al2023@v1 # monthly\n\n  # last\n  role: node\n";
    goes_there_and_back(
        &place("classes.yaml", ""),
        text,
        &[
            ("  amiSelectorTerms:\n", "  amiFamily: AL2023\n  amiSelectorTerms:\n"),
            ("- alias: al2023@v1", "- id: ami-a\n  - id: ami-b"),
        ],
    );
    let error = set_amis(&place("classes.yaml", ""), text.as_bytes(), &NodeClassName::new("arm"), &pinned())
        .unwrap_err();
    assert_eq!(error.message, "classes.yaml has no EC2NodeClass named arm");
}

#[test]
fn flow_yaml_and_json_stay_on_their_line() {
    goes_there_and_back(
        &place("values.yaml", "class"),
        "class: {amiSelectorTerms: [{alias: 'al2023@v1'}], userData: planted}\n",
        &[("{amiS", "{amiFamily: AL2023, amiS"), ("{alias: 'al2023@v1'}", "{id: ami-a}, {id: 'ami-b'}")],
    );
    goes_there_and_back(
        &place("class.json", "spec"),
        r#"{"spec": {"userData": "planted", "amiSelectorTerms": [{"alias": "al2023@v1"}]}}"#,
        &[
            ("\"amiS", "\"amiFamily\": \"AL2023\", \"amiS"),
            (r#""alias": "al2023@v1""#, r#""id": "ami-a"}, {"id": "ami-b""#),
        ],
    );
}

#[test]
fn a_kubernetes_manifest_is_edited_as_hcl() {
    let text = r#"resource "kubernetes_manifest" "general" {
  manifest = {
    spec = {
      userData = "planted"
      amiSelectorTerms = [
        { alias = "al2023@v1" }, # monthly
      ]
    }
  }
}
"#;
    goes_there_and_back(
        &place("main.tf", "kubernetes_manifest.general"),
        text,
        &[
            ("amiS", "amiFamily = \"AL2023\"\n      amiS"),
            ("{ alias = \"al2023@v1\" }", "{ id = \"ami-a\" },\n        { id = \"ami-b\" }"),
        ],
    );
}

const HEREDOC: &str = r#"resource "kubectl_manifest" "general" {
  yaml_body = <<-YAML
    kind: EC2NodeClass
    spec:
      role: ${lookup(var.roles, "é: x", "${var.name}-node")}
      %{ if var.tagged }
      tags: {owner: ${var.owner}}
      %{ endif }
      amiSelectorTerms:
        - alias: "al2023@v1"
      userData: planted
  YAML
}
"#;

#[test]
fn a_kubectl_manifest_is_edited_as_yaml_inside_its_heredoc() {
    let place = place("main.tf", "kubectl_manifest.general");
    goes_there_and_back(
        &place,
        HEREDOC,
        &[
            ("amiS", "amiFamily: AL2023\n      amiS"),
            ("alias: \"al2023@v1\"", "id: ami-a\n        - id: \"ami-b\""),
        ],
    );
    for computed in [HEREDOC.replace("v1", "${var.release}"), HEREDOC.replace("al2023@v1", "${var.alias}")] {
        let error =
            set_amis(&place, computed.as_bytes(), &NodeClassName::new("general"), &pinned()).unwrap_err();
        assert!(error.message.contains("is computed"), "{error:?}");
    }
}

#[test]
fn comments_outlive_what_is_removed() {
    let yaml = "c:\n  amiSelectorTerms:\n    - id: ami-a # amd64\n    # arm64\n    - id: ami-b\n  # needed with ids\n  amiFamily: AL2023\nd: 1\n";
    assert_eq!(
        edited(&place("a.yaml", "c"), yaml, &alias("al2023@v1")),
        "c:\n  amiSelectorTerms:\n    # amd64\n    # arm64\n    - alias: al2023@v1\n  # needed with ids\nd: 1\n"
    );
    let hcl = "c = {\n  amiSelectorTerms = [\n    { id = \"ami-a\" }, # amd64\n    { id = \"ami-b\" },\n  ]\n  amiFamily = \"AL2023\"\n}\n";
    assert_eq!(
        edited(&place("a.tfvars", "c"), hcl, &alias("al2023@v1")),
        "c = {\n  amiSelectorTerms = [\n    # amd64\n    { alias = \"al2023@v1\" },\n  ]\n}\n"
    );
}

#[test]
fn a_selector_by_tags_is_put_back_whole() {
    let term = SelectorTerm {
        owner: Some("111122223333".into()),
        tags: [("eks/version".into(), "1.34".into())].into(),
        ..SelectorTerm::default()
    };
    let tagged = AmiSelector { terms: vec![term], family: None };
    let (place, text) = (place("a.yaml", "t"), "t:\n  - id: ami-a\nu: 1\n");
    let by_tags = edited(&place, text, &tagged);
    assert_eq!(by_tags, "t:\n  - {owner: \"111122223333\", tags: {\"eks/version\": \"1.34\"}}\nu: 1\n");
    let block = "t:\n  - owner: self\n    tags:\n      a: b\n\nu: 1\n";
    assert_eq!(edited(&place, block, &alias("al2023@v1")), "t:\n  - alias: al2023@v1\n\nu: 1\n");
}

#[test]
fn a_variable_holds_only_its_own_kind_of_selector() {
    let text =
        "alias = \"al2023@v1\"\nrelease = \"v1\"\nids = [\"ami-c\"]\nterms = [{ alias = \"al2023@v0\" }]\n";
    let edit = |key, to: &AmiSelector| edited(&place("a.tfvars", key), text, to);
    assert_eq!(edit("alias", &alias("al2023@v2")), text.replace("@v1", "@v2"));
    assert_eq!(edit("terms", &alias("al2023@v2")), text.replace("@v0", "@v2"));
    assert_eq!(edit("release", &alias("al2023@v2")), text.replace("\"v1", "\"v2"));
    assert_eq!(edit("ids", &pinned()), text.replace("\"ami-c\"", "\"ami-a\", \"ami-b\""));
    for (key, to) in [("alias", pinned()), ("terms", pinned()), ("ids", alias("al2023@v2"))] {
        let error = set_amis(&place("a.tfvars", key), text.as_bytes(), &NodeClassName::new("general"), &to)
            .unwrap_err();
        assert!(error.message.contains("another kind of selector"), "{error:?}");
    }
}
