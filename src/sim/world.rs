//! Everything outside the Kubernetes API: AWS, the instances, the faults and the records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::actors::balancers::Targets;
use super::actors::fargate::Tenancy;
use super::actors::karpenter::Controller;
use super::actors::life::Life;
use super::actors::obstacles::Obstacle;
use super::actors::witness::Witness;
use super::builtin::controllers::Scheduler;
use super::eks::Eks;
use super::faults::Faults;
use super::fleet::Fleet;
use super::history::{Change, Happening, Request};
use super::images::{Image, Images};
use super::objects::{Id, Taint, keys};
use super::scenario::{HostKind, HostSpec};
use super::tls::Authority;
use super::twin::Found;
use super::watcher::Watcher;
use super::{Fault, Scenario};
use crate::model::Minor;

pub struct World {
    pub scenario: Scenario,
    pub started: Timestamp,
    /// The Kubernetes endpoint and its CA, as DescribeCluster gives them.
    pub endpoint: String,
    pub authority: Authority,
    pub eks: Eks,
    pub images: Images,
    /// By the name of the claim, or of the node where there is no claim. A real Karpenter's go by their id.
    pub instances: BTreeMap<Id, Instance>,
    /// Nodes outside the simulated Karpenter whose instance has gone, until they have too.
    pub terminated: BTreeSet<Id>,
    /// By node.
    pub fargate: BTreeMap<Id, Tenancy>,
    /// When EC2 takes back each of these claims' Spot instances.
    pub spot_notices: BTreeMap<Id, Timestamp>,
    pub obstacles: Vec<Obstacle>,
    /// By the name of the scenario's balancer.
    pub targets: BTreeMap<String, Targets>,
    pub karpenter: Controller,
    pub scheduler: Scheduler,
    pub fleet: Fleet,
    /// Only in a rehearsal, as is `unprotected`.
    pub meter: Option<super::actors::meter::Meter>,
    /// The workloads whose pods lose `do-not-disrupt` as they are made.
    pub unprotected: BTreeSet<super::objects::Owner>,
    pub found: Found,
    pub faults: Faults,
    pub watcher: Watcher,
    pub witness: Witness,
    pub life: Life,
    /// The number of each pod's address, by its uid.
    pub pod_addresses: BTreeMap<Id, u32>,
    pub requests: Vec<Request>,
    /// A served cluster moves this to a file as it goes, so no actor may rely on it.
    pub history: Vec<Happening>,
    /// The claims of the old nodes that Karpenter has taken, whether or not they have gone yet.
    pub old_claims_chosen: BTreeSet<Id>,
    /// The fewest Ready pods that each workload has had, by `namespace/name`.
    pub fewest_ready: BTreeMap<Id, usize>,
    /// For what the actors draw. Requests draw on `dice`, so that more or fewer of them change no name.
    pub names: fastrand::Rng,
    pub dice: fastrand::Rng,
    /// Counts changes here that the actors should look at.
    pub changes: u64,
    pub launches: u32,
    /// As the kubelets last saw it.
    pub launches_booted: u32,
}

pub struct Instance {
    pub provider_id: String,
    pub node: Id,
    pub address: String,
    pub minor: Minor,
    /// `None` outside Karpenter's pools.
    pub image: Option<Arc<Image>>,
    pub labels: Value,
    pub taints: Vec<Taint>,
    /// A kubelet registers once: a Node that is deleted stays away.
    pub joined: bool,
}

impl World {
    /// With no instances yet: see `seed`.
    pub fn new(scenario: &Scenario, now: Timestamp) -> Self {
        let images = Images::new(scenario);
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
            witness: Witness::default(),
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
        self.history.push(Happening { time, change });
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

    /// Launches one more of these hosts in the zone of that number, with `labels` beside its own.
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
                self.fargate.insert(instance.node.clone(), Tenancy::vacant(&hosts.name));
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
