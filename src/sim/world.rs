//! Everything outside the Kubernetes API: AWS, the instances, the faults and the records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ekslift_model::Minor;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Authority, Change, Fault, Request};
use crate::actors::balancers::Targets;
use crate::actors::fargate::FargateAssignment;
use crate::actors::harm_detector::HarmDetector;
use crate::actors::karpenter::Controller;
use crate::actors::life::Life;
use crate::actors::meter::Meter;
use crate::actors::obstacles::Obstacle;
use crate::amis::{Ami, Amis};
use crate::builtin::controllers::Scheduler;
use crate::eks::Eks;
use crate::faults::Faults;
use crate::fleet::Fleet;
use crate::history::HistoryEntry;
use crate::objects::{Id, Owner, Taint, keys};
use crate::scenario::{HostKind, HostSpec, Scenario};
use crate::twin::Found;
use crate::watcher::Watcher;

/// All simulated state outside the Kubernetes API: AWS resources, instances, faults and records.
pub struct World {
    pub scenario: Scenario,
    pub started: Timestamp,
    /// The Kubernetes endpoint and its CA, as DescribeCluster gives them.
    pub endpoint: String,
    pub authority: Authority,
    pub eks: Eks,
    pub images: Amis,
    /// Keyed by NodeClaim name, or by node name if there is no NodeClaim. A real Karpenter's are keyed by instance id.
    pub instances: BTreeMap<Id, Instance>,
    /// Nodes outside the simulated Karpenter whose instance is terminated, but whose Node object still exists.
    pub terminated: BTreeSet<Id>,
    /// By node.
    pub fargate: BTreeMap<Id, FargateAssignment>,
    /// When EC2 reclaims the Spot instance of each of these NodeClaims.
    pub spot_notices: BTreeMap<Id, Timestamp>,
    pub obstacles: Vec<Obstacle>,
    /// By the name of the scenario's balancer.
    pub targets: BTreeMap<String, Targets>,
    pub karpenter: Controller,
    pub scheduler: Scheduler,
    pub fleet: Fleet,
    /// Only in a rehearsal, as is `unprotected`.
    pub meter: Option<Meter>,
    /// The workloads whose pods lose `do-not-disrupt` as they are made.
    pub unprotected: BTreeSet<Owner>,
    pub found: Found,
    pub faults: Faults,
    pub watcher: Watcher,
    pub witness: HarmDetector,
    pub life: Life,
    /// The number of each pod's address, by its uid.
    pub pod_addresses: BTreeMap<Id, u32>,
    pub requests: Vec<Request>,
    /// A served cluster drains the history to a file as it goes, so no actor may rely on it.
    pub history: Vec<HistoryEntry>,
    /// The NodeClaims of the old nodes that Karpenter has disrupted, whether or not they are gone yet.
    pub old_claims_chosen: BTreeSet<Id>,
    /// The fewest Ready pods that each workload has had, by `namespace/name`.
    pub fewest_ready: BTreeMap<Id, usize>,
    /// Randomness for generated names. Requests use `dice`, so that the number of requests changes no name.
    pub names: fastrand::Rng,
    pub dice: fastrand::Rng,
    /// Counts changes here that the actors should look at.
    pub changes: u64,
    pub launches: u32,
    /// The value of `launches` at the kubelets' last turn.
    pub launches_booted: u32,
}

/// A running machine behind a node: an EC2 instance, a Fargate VM or a hybrid host.
pub struct Instance {
    pub provider_id: String,
    pub node: Id,
    pub address: String,
    pub minor: Minor,
    /// `None` outside Karpenter's NodePools.
    pub image: Option<Arc<Ami>>,
    pub labels: Value,
    pub taints: Vec<Taint>,
    /// A kubelet registers once: a Node that is deleted stays away.
    pub joined: bool,
}

impl World {
    /// With no instances yet: see `seed`.
    pub fn new(scenario: &Scenario, now: Timestamp) -> Self {
        let images = Amis::new(scenario);
        Self {
            scenario: scenario.clone(),
            started: now,
            endpoint: format!("https://{}.eks.invalid", scenario.cluster.name),
            authority: Authority::default(),
            eks: Eks::new(scenario, &images),
            images,
            instances: BTreeMap::new(),
            terminated: BTreeSet::new(),
            fargate: BTreeMap::new(),
            spot_notices: BTreeMap::new(),
            obstacles: Vec::new(),
            targets: BTreeMap::new(),
            karpenter: Controller::new(scenario.cluster.version),
            scheduler: Scheduler::default(),
            fleet: Fleet::default(),
            meter: None,
            unprotected: BTreeSet::new(),
            found: Found::default(),
            faults: Faults::default(),
            watcher: Watcher::default(),
            witness: HarmDetector::default(),
            life: Life::new(scenario.seed),
            pod_addresses: BTreeMap::new(),
            requests: Vec::new(),
            history: Vec::new(),
            old_claims_chosen: BTreeSet::new(),
            fewest_ready: BTreeMap::new(),
            names: fastrand::Rng::with_seed(scenario.seed),
            dice: fastrand::Rng::with_seed(!scenario.seed),
            changes: 0,
            launches: 0,
            launches_booted: 0,
        }
    }

    pub fn record(&mut self, time: Timestamp, change: Change) {
        if let Change::Disrupted { claim, minor, .. } = &change
            && *minor < Some(self.watcher.hop_target(&self.scenario))
        {
            self.old_claims_chosen.insert(claim.as_str().into());
        }
        self.history.push(HistoryEntry { time, change });
    }

    pub fn inject(&mut self, fault: Fault) {
        if fault == Fault::KeyDeniesRole {
            let cluster = &mut self.scenario.cluster;
            let key = format!(
                "arn:{}:kms:{}:{}:key/{}",
                cluster.partition(),
                cluster.region,
                cluster.account,
                uuid(&mut self.dice)
            );
            cluster.kms_key.get_or_insert(key);
        }
        self.faults.0.push(fault);
        self.changes += 1;
    }

    /// An instance in `zone` with the next id and address. The caller fills in the rest and keeps it.
    pub fn new_instance(&mut self, zone: &str, minor: Minor, labels: Value) -> Instance {
        self.launches += 1;
        let [_, _, high, low] = self.launches.to_be_bytes();
        self.changes += 1;
        Instance {
            provider_id: format!("aws:///{zone}/i-{:017x}", self.launches),
            node: format!("ip-127-32-{high}-{low}.{}.compute.internal", self.scenario.cluster.region).into(),
            address: format!("127.32.{high}.{low}"),
            minor,
            image: None,
            labels,
            taints: Vec::new(),
            joined: false,
        }
    }

    /// Launches one instance of `hosts` in the zone with index `zone`, with `labels` added to its own.
    pub fn launch_host(&mut self, hosts: &HostSpec, zone: usize, minor: Minor, mut labels: Value) -> Id {
        let cluster = self.scenario.cluster.clone();
        let zone = &cluster.zones()[zone % 3];
        let (key, value) = hosts.node_label();
        let common = json!({keys::ARCH: "amd64", "kubernetes.io/os": "linux", key: value});
        json_patch::merge(&mut labels, &common);
        json_patch::merge(&mut labels, &json!(hosts.labels));
        if hosts.kind == HostKind::Hybrid {
            labels[keys::COMPUTE_TYPE] = "hybrid".into();
        } else {
            labels[keys::ZONE] = zone.as_str().into();
            labels["topology.kubernetes.io/region"] = cluster.region.as_str().into();
        }

        let mut instance = self.new_instance(zone, minor, labels);
        let taint = |key, value: &str| Taint { value: value.into(), ..Taint::new(key, "NoSchedule") };
        instance.taints.extend(hosts.tainted.then(|| taint(keys::CRITICAL_ONLY, "true")));
        match hosts.kind {
            HostKind::Fargate => {
                instance.node = format!("fargate-{}", instance.node).into();
                instance.provider_id = format!("aws:///{zone}/{:032x}/{}", self.launches, instance.node);
                instance.taints = vec![taint(keys::COMPUTE_TYPE, "fargate")];
                self.fargate.insert(instance.node.clone(), FargateAssignment::vacant(&hosts.name));
            }
            HostKind::Hybrid => {
                instance.node = format!("mi-{:017x}", self.launches).into();
                instance.provider_id =
                    format!("eks-hybrid:///{}/{}/{}", cluster.region, cluster.name, instance.node);
            }
            HostKind::SelfManaged | HostKind::ManagedGroup => {}
        }
        let node = instance.node.clone();
        self.instances.insert(node.clone(), instance);
        node
    }

    pub fn terminate_host(&mut self, node: &Id) {
        self.instances.remove(node);
        self.terminated.insert(node.clone());
        self.changes += 1;
    }

    /// `prefix` and five characters, as `generateName` gives.
    pub fn generate_name(&mut self, prefix: &str) -> String {
        const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let suffix: String =
            (0..5).map(|_| char::from(ALPHABET[self.names.usize(..ALPHABET.len())])).collect();
        format!("{prefix}-{suffix}")
    }
}

pub fn uuid(random: &mut fastrand::Rng) -> String {
    uuid::Builder::from_random_bytes(random.u128(..).to_be_bytes()).into_uuid().to_string()
}
