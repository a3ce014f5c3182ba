//! The sizes of instance that there are, as learnt from the nodes that have been seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::objects::{Node, Resources, entries, keys, text};

/// An instance type as its nodes report it: its labels, capacity and allocatable resources.
pub struct Shape {
    /// The labels that the instance type determines.
    pub labels: Value,
    /// As a node's status has them.
    pub capacity: Value,
    pub allocatable: Value,
    /// `capacity` and `allocatable`, parsed.
    pub size: Resources,
    pub room: Resources,
}

/// The instance types and zones learnt from the nodes seen so far.
#[derive(Default)]
pub struct Shapes {
    /// By NodePool or node group, whose kubelet settings decide what is allocatable, and then by instance type.
    by_home: BTreeMap<String, BTreeMap<String, Arc<Shape>>>,
    /// Each zone seen, with its topology labels.
    pub zones: BTreeMap<String, Value>,
    /// Counts the changes here, so that cached offers can be invalidated.
    pub change_count: u64,
}

/// Whether the instance type decides this label.
pub fn describes_instance(key: &str) -> bool {
    key.contains("/instance-") || key.ends_with("kubernetes.io/arch") || key.ends_with("kubernetes.io/os")
}

fn describes_zone(key: &str) -> bool {
    (key.starts_with("topology.") || key.starts_with("failure-domain."))
        && ["/zone", "/zone-id", "/region"].iter().any(|end| key.ends_with(end))
}

fn home_of(labels: &Value) -> &str {
    labels[keys::POOL].as_str().unwrap_or_else(|| text(&labels[keys::NODE_GROUP]))
}

fn only(labels: &Value, wanted: fn(&str) -> bool) -> Value {
    entries(labels).filter(|(key, _)| wanted(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Shapes {
    /// The shape of a node with these labels.
    pub fn of(&self, labels: &Value) -> Arc<Shape> {
        let (name, home) = (text(&labels[keys::INSTANCE_TYPE]), self.by_home.get(home_of(labels)));
        let known = match name {
            "" => home.and_then(|shapes| shapes.values().next()),
            name => home.into_iter().chain(self.by_home.values()).find_map(|shapes| shapes.get(name)),
        };
        known.cloned().unwrap_or_else(|| Arc::new(Shape::guess(name)))
    }

    /// Each instance type once, with whether the NodePool has run it. The types that it has run come first.
    pub fn for_pool(&self, pool: &str) -> Vec<(&Arc<Shape>, bool)> {
        let own = self.by_home.get(pool);
        let is_new = |name: &String| !name.is_empty() && own.is_none_or(|own| !own.contains_key(name));
        let others: BTreeMap<_, _> =
            self.by_home.values().flatten().filter(|(name, _)| is_new(name)).collect();
        let own = own.into_iter().flat_map(BTreeMap::values).map(|shape| (shape, true));
        own.chain(others.into_values().map(|shape| (shape, false))).collect()
    }

    pub(super) fn learn(&mut self, node: &Node) {
        let labels = node.labels();
        if !node.ready || node.allocatable.cpu == 0 || labels[keys::COMPUTE_TYPE] == "fargate" {
            return;
        }
        if !node.zone.is_empty() && !self.zones.contains_key(&*node.zone) {
            self.zones.insert(node.zone.to_string(), only(labels, describes_zone));
            self.change_count += 1;
        }
        let shapes = self.by_home.entry(home_of(labels).into()).or_default();
        let name = text(&labels[keys::INSTANCE_TYPE]);
        // A device plugin reports its resource some time after the node has joined.
        if shapes.get(name).is_none_or(|known| known.room.variety() < node.allocatable.variety()) {
            let allocatable = &node.status()["allocatable"];
            let capacity = node.status().get("capacity").unwrap_or(allocatable);
            let shape = Shape::new(only(labels, describes_instance), capacity.clone(), allocatable.clone());
            shapes.insert(name.into(), Arc::new(shape));
            self.change_count += 1;
        }
    }
}

impl Shape {
    fn new(labels: Value, capacity: Value, allocatable: Value) -> Self {
        let (size, room) = (Resources::read(&capacity), Resources::read(&allocatable));
        Self { labels, capacity, allocatable, size, room }
    }

    /// An m5.xlarge, scaled by what the name says.
    pub fn guess(instance_type: &str) -> Self {
        let (family, size) = instance_type.split_once('.').unwrap_or_default();
        let cpus = match size.strip_suffix("xlarge") {
            Some(times) => 4 * i64::from(times.parse::<u8>().unwrap_or(1).max(1)),
            None if matches!(size, "large" | "medium" | "small") => 2,
            None => 4,
        };
        let mebibytes = 15155 * cpus
            / match family.chars().next() {
                Some('c') => 8,
                Some('r') => 2,
                _ => 4,
            };
        let pods = match cpus {
            ..4 => "29",
            4..16 => "58",
            _ => "234",
        };
        let list = |cpu: String, mebibytes: i64, storage: &str| json!({"cpu": cpu, "memory": format!("{mebibytes}Mi"), "pods": pods, "ephemeral-storage": storage});
        let allocatable = list(format!("{}m", cpus * 1000 - 80), mebibytes - 993, "17Gi");
        Self::new(json!({}), list(cpus.to_string(), mebibytes, "20Gi"), allocatable)
    }

    pub fn is_accelerated(&self) -> bool {
        entries(&self.labels)
            .any(|(key, _)| key.ends_with("-gpu-count") || key.ends_with("-accelerator-count"))
            || ["nvidia.com/gpu", "aws.amazon.com/neuron"].iter().any(|name| self.size.get(name) > 0)
    }

    /// Only for comparing: a vCPU costs about as much as 8 GiB, and an accelerator dwarfs both.
    pub fn price(&self) -> i64 {
        self.size.cpu / 125 + ((self.size.memory / 1000) >> 30) + 10_000 * i64::from(self.is_accelerated())
    }
}
