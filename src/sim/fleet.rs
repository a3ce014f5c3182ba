//! What a real Karpenter controller has asked of EC2.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use crate::amis::Ami;
use crate::objects::{Id, Taint, keys};
use crate::world::World;

/// The EC2 resources that a real Karpenter controller has created.
#[derive(Default)]
pub struct Fleet {
    /// The names of the launch templates.
    pub templates: BTreeSet<String>,
    /// By instance id. Until it is terminated, each is in `World::instances` too.
    pub machines: BTreeMap<Id, Machine>,
    /// The NodeClaims that the controller was disrupting when they were last seen.
    pub chosen: BTreeSet<Id>,
}

/// An EC2 instance launched by CreateFleet.
pub struct Machine {
    pub placement: Placement,
    pub launched: Timestamp,
    pub tags: BTreeMap<String, String>,
    pub state: State,
}

/// One override in a CreateFleet request: an AMI, an instance type and a subnet.
#[derive(Clone)]
pub struct Placement {
    pub image: Arc<Ami>,
    pub instance_type: String,
    pub subnet: String,
    pub zone: String,
}

/// The lifecycle state of an EC2 instance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Running,
    ShuttingDown,
    Terminated,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
        }
    }
}

impl World {
    /// Starts an instance, and returns its id. Karpenter adds the NodeClaim's labels and taints at registration.
    pub fn launch(&mut self, placement: Placement, tags: BTreeMap<String, String>, now: Timestamp) -> Id {
        let Placement { image, instance_type, zone, .. } = &placement;
        let mut labels = json!({
            keys::ARCH: image.arch.in_kubernetes(),
            keys::INSTANCE_TYPE: instance_type,
            keys::ZONE: zone,
            "kubernetes.io/os": "linux",
            "topology.kubernetes.io/region": self.scenario.cluster.region,
        });
        for (key, value) in tags.iter().filter(|(key, _)| [keys::POOL, keys::CLASS].contains(&key.as_str())) {
            labels[key] = value.as_str().into();
        }
        let mut instance = self.new_instance(zone, image.minor, labels);
        instance.taints.push(Taint::new(keys::UNREGISTERED, "NoExecute"));
        instance.image = Some(image.clone());

        let id = Id::from(instance.provider_id.rsplit('/').next().unwrap_or_default());
        self.instances.insert(id.clone(), instance);
        self.fleet
            .machines
            .insert(id.clone(), Machine { placement, launched: now, tags, state: State::Running });
        id
    }
}
