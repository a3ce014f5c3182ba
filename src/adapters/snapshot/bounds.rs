//! Rejects a snapshot that is too large or absurd for a real cluster, since a twin creates all that it describes.

use std::collections::BTreeMap;

use ekslift_model::ApiErrorKind;
use ekslift_model::snapshot::{Facts, Kind, Snapshot};
use jiff::Timestamp;
use serde_json::Value;

use super::file::Problem;

const MOST_NODES: usize = 10_000;
const MOST_PODS: usize = 200_000;
const MOST_OBJECTS: usize = 600_000;
/// The cap on DaemonSets times nodes.
const MOST_DAEMON_PODS: usize = 1_000_000;
const MOST_ADDONS_OR_GROUPS: usize = 1_000;
const MOST_AMIS: usize = 20_000;
const MOST_INSTANCES: usize = 200_000;
const MOST_ADDRESSES: usize = 5_000_000;

fn at_most(most: usize, found: usize, what: &str) -> Result<(), Problem> {
    if found <= most { Ok(()) } else { Err(Problem::TooLarge(format!("it has more than {most} {what}"))) }
}

fn require(condition: bool, otherwise: &str) -> Result<(), Problem> {
    if condition { Ok(()) } else { Err(Problem::Damaged(otherwise.into())) }
}

pub(super) fn check_header(taken_at: Timestamp, counts: &BTreeMap<String, usize>) -> Result<(), Problem> {
    /// From 2017 to 2201.
    const SECONDS: std::ops::Range<i64> = 1_500_000_000..7_300_000_000;
    require(SECONDS.contains(&taken_at.as_second()), "its date is absurd")?;
    let count = |kind: Kind| counts.get(kind.name()).copied().unwrap_or_default();
    at_most(MOST_NODES, count(Kind::Node).max(count(Kind::NodeClaim)), "nodes")?;
    at_most(MOST_PODS, count(Kind::Pod), "pods")?;
    at_most(MOST_DAEMON_PODS, count(Kind::Node).saturating_mul(count(Kind::DaemonSet)), "DaemonSet pods")?;
    at_most(MOST_OBJECTS, counts.values().copied().fold(0, usize::saturating_add), "objects")
}

pub(super) fn check_facts(facts: &Facts) -> Result<(), Problem> {
    let (cluster, minors) = (&facts.cluster, &facts.minors);
    let is_plain = |text: &str| {
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // These names end up in a directory name, a kubeconfig and a playbook.
    let names = [&*cluster.name, cluster.identity.region(), cluster.identity.account()];
    require(names.into_iter().all(is_plain), "its cluster's name or ARN is none that EKS gives")?;
    let is_near = minors.end().number().saturating_sub(minors.start().number()) <= 32;
    require(
        is_near && minors.contains(&cluster.version) && minors.end().number() < 1000,
        "its versions are absurd",
    )?;
    at_most(MOST_ADDONS_OR_GROUPS, facts.addons.len(), "add-ons")?;
    at_most(MOST_ADDONS_OR_GROUPS, facts.groups.len(), "node groups")?;
    at_most(MOST_AMIS, facts.images.as_ref().map_or(0, BTreeMap::len), "images")?;
    at_most(MOST_INSTANCES, facts.instances.as_ref().map_or(0, BTreeMap::len), "instances")?;
    at_most(MOST_NODES, facts.subnets.as_ref().map_or(0, BTreeMap::len), "subnets")?;

    // The checks sum these addresses, so cap the total.
    let holdings = facts.instances.iter().flat_map(|all| all.values()).flat_map(|it| it.holdings.values());
    let held =
        holdings.map(|held| held.single as usize + held.prefixes as usize).fold(0, usize::saturating_add);
    at_most(MOST_ADDRESSES, held, "addresses on its instances")?;
    let mut subnets = facts.subnets.iter().flat_map(|all| all.values());
    require(subnets.all(|subnet| subnet.free.max(subnet.size) <= 1 << 16), "a subnet is absurdly large")?;
    let mut vcpus = facts.vcpus.iter().flat_map(|all| all.values());
    require(vcpus.all(|vcpus| *vcpus <= 8192), "an instance type has absurdly many vCPUs")
}

/// The total replicas that a snapshot's workloads and static NodePools ask for.
#[derive(Default)]
pub(super) struct Tally {
    pods: usize,
    nodes: usize,
}

impl Tally {
    pub fn add(&mut self, kind: Kind, object: &Value) {
        let replicas = object["spec"]["replicas"].as_u64().unwrap_or_default() as usize;
        let total = if kind == Kind::NodePool { &mut self.nodes } else { &mut self.pods };
        *total = total.saturating_add(replicas);
    }

    pub fn check(&self) -> Result<(), Problem> {
        at_most(MOST_PODS, self.pods, "replicas")?;
        at_most(MOST_NODES, self.nodes, "nodes in static pools")
    }
}

/// Checks that whatever the snapshot lacks is something that a real snapshot may lack.
pub(super) fn check_gaps(snapshot: &Snapshot) -> Result<(), Problem> {
    // Any other kind of error would make a command retry, or ask for credentials.
    let is_final = |kind| matches!(kind, ApiErrorKind::Denied | ApiErrorKind::Refused);
    require(
        snapshot.failures().all(|failure| is_final(failure.kind)),
        "it records a failure that no snapshot keeps",
    )?;
    let is_unserved = |kind: Kind| {
        let failure = snapshot.facts.unlisted.get(kind.name());
        kind.is_karpenters() && failure.is_some_and(|failure| failure.kind == ApiErrorKind::NotFound)
    };
    let is_lost =
        |kind: &&Kind| kind.is_essential() && !snapshot.objects.contains_key(kind) && !is_unserved(**kind);
    match Kind::ALL.iter().find(is_lost) {
        Some(kind) => Err(Problem::Damaged(format!("it has no list of the kind {}", kind.name()))),
        None => Ok(()),
    }
}
