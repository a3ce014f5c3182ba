//! The fields that actors consult again and again, read once for each version of an object.

use std::ops::{AddAssign, Deref, SubAssign};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::*;
use crate::model::Minor;

macro_rules! views_of_objects {
    ($($view:ident),*) => {$(
        impl Deref for $view {
            type Target = Object;

            fn deref(&self) -> &Object {
                &self.object
            }
        }
    )*};
}
views_of_objects!(Node, Pod, Workload, Pdb, Claim, Pool, Class);

/// A Deployment, DaemonSet or StatefulSet.
pub type Owner = (Kind, Id);

/// CPU and memory in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    pub pods: i64,
}

impl Resources {
    pub fn read(list: &Value) -> Self {
        /// More than any machine has, and little enough that sums cannot overflow.
        const MOST: i64 = 1 << 50;
        let amount = |name| milli(&list[name]).unwrap_or_default().clamp(0, MOST);
        Self { cpu: amount("cpu"), memory: amount("memory"), pods: amount("pods") / 1000 }
    }

    pub fn holds(&self, other: &Self) -> bool {
        other.cpu <= self.cpu && other.memory <= self.memory && other.pods <= self.pods
    }
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Self) {
        self.cpu = self.cpu.saturating_add(other.cpu);
        self.memory = self.memory.saturating_add(other.memory);
        self.pods = self.pods.saturating_add(other.pods);
    }
}

impl SubAssign for Resources {
    fn sub_assign(&mut self, other: Self) {
        *self += Self { cpu: -other.cpu, memory: -other.memory, pods: -other.pods };
    }
}

#[derive(Debug)]
pub struct Node {
    object: Arc<Object>,
    pub minor: Option<Minor>,
    pub ready: bool,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub zone: Id,
    pub allocatable: Resources,
    /// The claim that owns it, once Karpenter has registered it.
    pub claim: Option<Id>,
    pub do_not_disrupt: bool,
}

impl Node {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let (spec, status) = (object.spec(), object.status());
        let owner = &object.metadata()["ownerReferences"][0];
        Self {
            minor: Minor::of_release(text(&status["nodeInfo"]["kubeletVersion"])),
            ready: is_true(status, "Ready"),
            cordoned: spec["unschedulable"] == true,
            taints: items(&spec["taints"]).iter().map(Taint::read).collect(),
            zone: text(&object.labels()[keys::ZONE]).into(),
            allocatable: Resources::read(&status["allocatable"]),
            claim: (text(&owner["kind"]) == Kind::Claim.name()).then(|| text(&owner["name"]).into()),
            do_not_disrupt: text(&object.annotations()[keys::DO_NOT_DISRUPT]) == "true",
            object,
        }
    }

    pub fn is_auto_mode(&self) -> bool {
        text(&self.labels()[keys::COMPUTE_TYPE]) == "auto"
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

/// What a pod asks of its node. Spreading is taken to be among the pods of one workload.
#[derive(Debug)]
pub struct Needs {
    pub resources: Resources,
    pub selector: Selector,
    pub tolerations: Value,
    pub one_to_a_node: bool,
    pub even_over_zones: bool,
    pub fargate: bool,
    pub volume: bool,
}

impl Needs {
    fn read(spec: &Value) -> Arc<Self> {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        let mut resources = Resources { pods: 1, ..Resources::default() };
        let mut host_port = false;
        for container in items(&spec["containers"]) {
            host_port |= items(&container["ports"]).iter().any(|port| !port["hostPort"].is_null());
            resources += Resources::read(&container["resources"]["requests"]);
        }
        let affinity = &spec["affinity"];
        let expressions = &affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"][0]["matchExpressions"];
        let mut spreads = items(&spec["topologySpreadConstraints"]).iter();
        Arc::new(Self {
            resources,
            selector: Selector::new(&spec["nodeSelector"], expressions),
            tolerations: spec["tolerations"].clone(),
            fargate: text(&spec["schedulerName"]) == keys::FARGATE_SCHEDULER,
            volume: items(&spec["volumes"]).iter().any(|volume| !volume["persistentVolumeClaim"].is_null()),
            one_to_a_node: host_port
                || text(&affinity["podAntiAffinity"][REQUIRED][0]["topologyKey"]) == keys::HOSTNAME,
            even_over_zones: spreads.any(|spread| {
                text(&spread["topologyKey"]) == keys::ZONE
                    && text(&spread["whenUnsatisfiable"]) == "DoNotSchedule"
            }),
        })
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        taint.is_tolerated_by(&self.tolerations)
    }
}

#[derive(Debug)]
pub struct Pod {
    object: Arc<Object>,
    /// Empty until it is bound.
    pub node: Id,
    pub owner: Option<Owner>,
    /// Which template of its owner it was made from.
    pub revision: String,
    pub needs: Arc<Needs>,
    pub running: bool,
    pub ready: bool,
    pub daemon: bool,
    pub do_not_disrupt: bool,
}

impl Pod {
    pub(super) fn read(object: Arc<Object>, before: Option<&Arc<Self>>) -> Self {
        let (labels, status) = (object.labels(), object.status());
        let revision =
            labels[keys::TEMPLATE_HASH].as_str().unwrap_or_else(|| text(&labels[keys::REVISION_HASH]));
        let reference = &object.metadata()["ownerReferences"][0];
        let name = text(&reference["name"]);
        let owner = match text(&reference["kind"]) {
            "ReplicaSet" => name.rsplit_once('-').map(|(deployment, _)| (Kind::Deployment, deployment)),
            "DaemonSet" => Some((Kind::DaemonSet, name)),
            "StatefulSet" => Some((Kind::StatefulSet, name)),
            _ => None,
        };
        let before = before.filter(|before| before.uid() == object.uid());
        Self {
            node: text(&object.spec()["nodeName"]).into(),
            daemon: matches!(owner, Some((Kind::DaemonSet, _))),
            owner: owner.map(|(kind, name)| (kind, id_of(object.namespace(), name))),
            revision: revision.into(),
            needs: before.map_or_else(|| Needs::read(object.spec()), |before| before.needs.clone()),
            running: text(&status["phase"]) == "Running",
            ready: is_true(status, "Ready"),
            do_not_disrupt: text(&object.annotations()[keys::DO_NOT_DISRUPT]) == "true",
            object,
        }
    }

    /// Ready, and not on its way out.
    pub fn serves(&self) -> bool {
        self.ready && !self.object.deleting
    }

    /// Whether it would need another node if its own went away.
    pub fn would_move(&self) -> bool {
        !self.daemon && !self.object.deleting
    }

    pub fn image(&self) -> &str {
        text(&self.spec()["containers"][0]["image"])
    }
}

#[derive(Debug)]
pub struct Workload {
    object: Arc<Object>,
    pub key: Owner,
    pub replicas: usize,
    /// A hash of the pod template.
    pub revision: String,
    pub needs: Arc<Needs>,
}

impl Workload {
    pub(super) fn read(object: Arc<Object>, before: Option<&Arc<Self>>) -> Self {
        /// Keeps a mistyped `kubectl scale` from using up the memory.
        const MOST_REPLICAS: u64 = 50_000;
        let template = &object.spec()["template"];
        let same =
            before.filter(|before| before.generation == object.generation && before.uid() == object.uid());
        let (revision, needs) = match same {
            Some(before) => (before.revision.clone(), before.needs.clone()),
            None => {
                (format!("{:010x}", fingerprint(&template.to_string()) >> 24), Needs::read(&template["spec"]))
            }
        };
        let replicas = object.spec()["replicas"].as_u64().unwrap_or(1).min(MOST_REPLICAS) as usize;
        Self { key: (object.kind, object.id.clone()), replicas, revision, needs, object }
    }
}

#[derive(Debug)]
pub struct Pdb {
    object: Arc<Object>,
    /// Its pods' ids start with this.
    pub prefix: String,
    /// `None` matches no pod, whereas an empty selector matches all.
    selector: Option<Selector>,
    pub allowed: u64,
    healthy_enough: bool,
    pub always_allows_unhealthy: bool,
}

impl Pdb {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let (selector, status) = (&object.spec()["selector"], object.status());
        let count = |name| status[name].as_u64().unwrap_or_default();
        Self {
            prefix: format!("{}/", object.namespace()),
            selector: selector
                .as_object()
                .map(|_| Selector::new(&selector["matchLabels"], &selector["matchExpressions"])),
            allowed: count("disruptionsAllowed"),
            healthy_enough: count("desiredHealthy") > 0 && count("currentHealthy") >= count("desiredHealthy"),
            always_allows_unhealthy: text(&object.spec()["unhealthyPodEvictionPolicy"]) == "AlwaysAllow",
            object,
        }
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        pod.id.starts_with(&self.prefix)
            && self.selector.as_ref().is_some_and(|selector| selector.matches(pod.labels()))
    }

    /// Whether the API server lets this unready pod go without using an allowance.
    pub fn waves_through(&self, pod: &Pod) -> bool {
        !pod.ready && (self.always_allows_unhealthy || self.healthy_enough)
    }
}

#[derive(Debug)]
pub enum ClassRef {
    Ec2(Id),
    /// No object stands for such a class, since EKS alone chooses its images.
    AutoMode(Id),
}

impl ClassRef {
    fn read(spec: &Value) -> Self {
        let reference = &spec["nodeClassRef"];
        let name = text(&reference["name"]).into();
        if reference["group"] == keys::AUTO_MODE_GROUP { Self::AutoMode(name) } else { Self::Ec2(name) }
    }

    pub fn is_auto_mode(&self) -> bool {
        matches!(self, Self::AutoMode(_))
    }
}

#[derive(Debug)]
pub struct Claim {
    object: Arc<Object>,
    pub pool: Id,
    pub class: ClassRef,
    /// Empty until it is launched.
    pub image: String,
    /// Empty until it is registered.
    pub node: Id,
    pub initialized: bool,
    pub drifted: bool,
    pub consolidatable: bool,
    pub terminating: bool,
    pub expires: Option<Timestamp>,
    pub grace_period: Option<Duration>,
}

impl Claim {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let (spec, status) = (object.spec(), object.status());
        let holding =
            items(&status["conditions"]).iter().filter(|condition| text(&condition["status"]) == "True");
        let holding: Vec<_> = holding.map(|condition| text(&condition["type"])).collect();
        let created = text(&object.metadata()["creationTimestamp"]).parse().ok();
        Self {
            pool: text(&object.labels()[keys::POOL]).into(),
            class: ClassRef::read(spec),
            image: text(&status["imageID"]).into(),
            node: text(&status["nodeName"]).into(),
            initialized: holding.contains(&"Initialized"),
            drifted: holding.contains(&"Drifted"),
            consolidatable: holding.contains(&"Consolidatable"),
            terminating: holding.contains(&"InstanceTerminating"),
            expires: created.zip(duration(&spec["expireAfter"])).map(|(created, life)| after(created, life)),
            grace_period: duration(&spec["terminationGracePeriod"]),
            object,
        }
    }
}

#[derive(Debug)]
pub struct Pool {
    object: Arc<Object>,
    pub class: ClassRef,
    /// Of a static pool.
    pub replicas: Option<i64>,
    pub ready: bool,
    pub consolidate_after: Option<Duration>,
    pub taints: Vec<Taint>,
    hash: OnceLock<String>,
}

impl Pool {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let template = &object.spec()["template"]["spec"];
        Self {
            class: ClassRef::read(template),
            replicas: object.spec()["replicas"].as_i64(),
            ready: is_true(object.status(), "Ready"),
            consolidate_after: duration(&object.spec()["disruption"]["consolidateAfter"]),
            taints: items(&template["taints"]).iter().map(Taint::read).collect(),
            hash: OnceLock::new(),
            object,
        }
    }

    /// Of the template, less its requirements.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| {
            let template = &self.spec()["template"];
            hash_without(&template["spec"], &["requirements"], &template["metadata"].to_string())
        })
    }
}

#[derive(Debug)]
pub struct Class {
    object: Arc<Object>,
    pub ready: bool,
    /// The resolved images' ids, newest first, each with the nodes that it suits.
    pub images: Vec<(String, Selector)>,
    hash: OnceLock<String>,
}

impl Class {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let image =
            |ami: &Value| (text(&ami["id"]).into(), Selector::new(&Value::Null, &ami["requirements"]));
        Self {
            ready: is_true(object.status(), "Ready"),
            images: items(&object.status()["amis"]).iter().map(image).collect(),
            hash: OnceLock::new(),
            object,
        }
    }

    pub fn alias(&self) -> Option<&str> {
        self.spec()["amiSelectorTerms"][0]["alias"].as_str()
    }

    /// The image that a node with these labels would launch with now.
    pub fn image_for(&self, labels: &Value) -> Option<&str> {
        self.images.iter().find(|(_, suits)| suits.matches(labels)).map(|(id, _)| id.as_str())
    }

    /// Of the spec less its selectors, and of the family however it is given: a pin leaves it unchanged.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| {
            let of_alias = self.alias().and_then(|alias| alias.split('@').next());
            let family =
                self.spec()["amiFamily"].as_str().or(of_alias).unwrap_or_default().to_ascii_lowercase();
            let selectors =
                ["amiFamily", "amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms"];
            hash_without(self.spec(), &selectors, &family)
        })
    }
}

fn hash_without(spec: &Value, left_out: &[&str], extra: &str) -> String {
    let fields = entries(spec).filter(|(key, _)| !left_out.contains(&key.as_str()));
    let hashes = fields.map(|(key, value)| fingerprint(&format!("{key}={value}")));
    hashes.fold(fingerprint(extra), u64::wrapping_add).to_string()
}
