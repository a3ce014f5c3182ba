//! What each hop takes from the playbook.

use ekslift_model::upgrade::Journey;
use ekslift_model::{AddonName, AddonVersion, Minor};

use crate::{GroupTarget, HopPlaybook, OnConflict, VersionPolicy, parse};

const TOP: &str = "format: 1\ncluster: {name: a}\nfrom: 1.32\nto: 1.35\n";

#[test]
fn a_pin_is_for_the_last_hop_and_a_policy_or_an_alias_for_all() {
    let rest = "\
addons: {coredns: {version: v1.14.3-eksbuild.9, on_conflict: overwrite}, vpc-cni: latest}
nodes:
  classes: {general: {alias: al2023@v20260114}, hardened: {ami_ids: [ami-0123456789abcdef0]}}
  groups: {system: {launch_template_version: 9}}
waivers: [{finding: 'node-os:all', reason: why}]
hops:
  1.34:
    addons: {coredns: v1.12.3-eksbuild.1, kube-proxy: {version: minimal}}
    nodes: {groups: {system: {launch_template_version: 8}}}
    waivers: [{finding: 'node-os:one', reason: why}]
";
    let whole = parse("playbook", format!("{TOP}{rest}").as_bytes(), &["node-os"]).unwrap().playbook;
    let hops: Vec<_> = std::iter::successors(Some(whole.first_hop()), HopPlaybook::next_hop).collect();
    for (hop, to) in hops.iter().zip(33..) {
        assert_eq!(*hop, whole.hop_to(Minor::new(to)));
        assert_eq!(
            (hop.from.number(), hop.journey),
            (to - 1, Some(Journey { from: whole.from.unwrap(), to: whole.to }))
        );
        assert_eq!(hop.addon(&AddonName::new("vpc-cni")).version, VersionPolicy::Latest);
        assert_eq!(hop.addons["coredns"].on_conflict, OnConflict::Overwrite);
    }
    let exact = |version: &str| VersionPolicy::Exact(AddonVersion::new(version));
    let template = |version: &str| Some(GroupTarget::LaunchTemplateVersion(version.into()));
    let gist = |hop: &HopPlaybook| {
        let group = hop.nodes.groups.values().next().cloned();
        (hop.addons["coredns"].version.clone(), hop.nodes.classes.len(), group, hop.waivers.len())
    };
    assert_eq!(
        hops.iter().map(gist).collect::<Vec<_>>(),
        [
            (VersionPolicy::Minimal, 1, None, 1),
            (exact("v1.12.3-eksbuild.1"), 1, template("8"), 2),
            (exact("v1.14.3-eksbuild.9"), 2, template("9"), 1),
        ]
    );
}

#[test]
fn a_hop_is_named_by_a_minor_on_the_way() {
    for (hops, words) in [
        ("{1.32: {}}", "no hop of this playbook ends at 1.32"),
        ("{1.36: {}}", "no hop of this playbook ends at 1.36"),
        ("{first: {}}", "is not a Kubernetes minor"),
        ("{1.34: {}, v1.34: {}}", "the hop to 1.34 is given twice"),
        ("{1.34: {nodes: {soak: 1m}}}", "unknown key"),
    ] {
        let found = parse("playbook", format!("{TOP}hops: {hops}").as_bytes(), &[]).unwrap_err().diagnostics;
        assert!(found.len() == 1 && found[0].message.contains(words), "{hops}: {found:#?}");
    }
}
