//! The fields that actors consult again and again, read once for each version of an object.

use std::ops::{AddAssign, SubAssign};
use std::sync::Arc;

use serde_json::Value;

use super::*;
use crate::model::Minor;

views_of_objects!(Node, Pod, Workload, Pdb);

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
