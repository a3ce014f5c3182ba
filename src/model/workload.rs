//! The workloads that own pods, and their disruption budgets.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    LabelSelector, Labels, ObjectRef, Pod, PodPhase, Release, Revision, Template, shell_word, spelled,
};

/// The add-ons that a cluster cannot do without, and their workloads in `kube-system`.
const CORE: [(&str, &str); 3] =
    [("coredns", "coredns"), ("kube-proxy", "kube-proxy"), ("vpc-cni", "aws-node")];

spelled! {
    #[derive(PartialOrd, Ord)]
    pub enum WorkloadKind {
        Deployment = "deployment",
        StatefulSet = "statefulset",
        DaemonSet = "daemonset",
        /// The pods of any other controller, such as an Argo Rollout or a database operator.
        Other = "workload",
        /// Only in a ledger. See [`Pod::owner`].
        Job = "job",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct WorkloadRef {
    pub object: ObjectRef,
    pub kind: WorkloadKind,
}

/// The kind of a pod's owner, where that is not one of the three that we list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Controller {
    pub api_version: String,
    pub kind: String,
}

/// What such an owner says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnerScale {
    Wants(u32),
    /// It exists, and has no count of replicas that we know how to find.
    Untold,
    Missing,
    Unreadable,
}

impl WorkloadRef {
    /// The add-on that it belongs to, if that is one of the core three.
    pub fn core_addon(&self) -> Option<&'static str> {
        let ObjectRef { namespace, name } = &self.object;
        CORE.into_iter()
            .find(|(_, own)| &**namespace == "kube-system" && &**name == *own)
            .map(|(addon, _)| addon)
    }
    pub fn describe_command(&self) -> String {
        let ObjectRef { namespace, name } = &self.object;
        if matches!(self.kind, WorkloadKind::Other | WorkloadKind::Job) {
            return format!("`kubectl -n {} get pods`", shell_word(namespace));
        }
        format!("`kubectl -n {} describe {} {}`", shell_word(namespace), self.kind, shell_word(name))
    }
}

impl fmt::Display for WorkloadRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.object)
    }
}

impl From<WorkloadRef> for String {
    fn from(workload: WorkloadRef) -> Self {
        workload.to_string()
    }
}

impl TryFrom<String> for WorkloadRef {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (kind, object) = text.split_once(' ')?;
            let (namespace, name) = object.split_once('/')?;
            let kinds = [
                WorkloadKind::Deployment,
                WorkloadKind::StatefulSet,
                WorkloadKind::DaemonSet,
                WorkloadKind::Other,
                WorkloadKind::Job,
            ];
            let kind = kinds.into_iter().find(|known| known.as_str() == kind)?;
            Some(Self { kind, object: ObjectRef::new(namespace, name) })
        };
        parse().ok_or_else(|| format!("`{text}` does not name a workload"))
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub id: WorkloadRef,
    pub desired: u32,
    pub ready: u32,
    /// Every pod that its strategy would replace is of the present template.
    pub rolled_out: bool,
    /// How many of those pods are not yet.
    pub pods_to_roll: u32,
    pub labels: Arc<Labels>,
    /// Why a rolling restart would not have a new pod Ready before the old one goes.
    pub cannot_surge: Option<&'static str>,
    /// Its template changes replace its pods. Not so when paused, or with `OnDelete` or a partition.
    pub rolls: bool,
    /// The stamp of its last rolling restart.
    pub restarted_at: Option<String>,
    /// Part of an EKS add-on.
    pub from_addon: bool,
    /// Set on Karpenter's own Deployment.
    pub karpenter: Option<KarpenterBuild>,
    /// Empty for the pods of other controllers.
    pub template: Arc<Template>,
    /// Set for those.
    pub controller: Option<Arc<Controller>>,
}

impl Workload {
    /// Part of an add-on, or a core component that could be one.
    pub fn is_system(&self) -> bool {
        self.from_addon || self.id.core_addon().is_some()
    }

    /// A DaemonSet has no outage of its own: its pods come and go with their nodes.
    pub fn is_down(&self) -> bool {
        self.ready == 0 && self.desired > 0 && self.id.kind != WorkloadKind::DaemonSet
    }

    /// Whether its pods are members with identities, which may need a majority, and not mere copies.
    pub fn is_set(&self) -> bool {
        let has_copies =
            |it: &Controller| ["ReplicaSet", "ReplicationController", "Rollout"].contains(&&*it.kind);
        self.id.kind == WorkloadKind::StatefulSet
            || self.controller.as_deref().is_some_and(|it| !has_copies(it))
    }

    /// `None` where the template is not known.
    pub fn images(&self) -> Option<Revision> {
        let containers = &self.template.containers;
        (!containers.is_empty()).then(|| Revision::of(containers.iter().map(|it| it.image.as_str())))
    }

    /// Other controllers' objects are not listed, so `desired` is here only the number of their pods.
    pub fn of_other_controllers<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeMap<WorkloadRef, Self> {
        let mut workloads = BTreeMap::new();
        for pod in pods.filter(|pod| pod.is_active()) {
            let Some(id) = pod.workload.as_ref().filter(|id| id.kind == WorkloadKind::Other) else {
                continue;
            };
            let workload = workloads.entry(id.clone()).or_insert_with(|| Self {
                id: id.clone(),
                desired: 0,
                ready: 0,
                rolled_out: true,
                pods_to_roll: 0,
                labels: Arc::default(),
                cannot_surge: Some("another controller runs it"),
                rolls: false,
                restarted_at: None,
                from_addon: false,
                karpenter: None,
                template: Arc::default(),
                controller: pod.controller.clone(),
            });
            workload.desired += 1;
            workload.ready += u32::from(pod.ready);
        }
        workloads
    }
}

#[derive(Clone, Debug)]
pub struct KarpenterBuild {
    pub release: Option<Release>,
}

#[derive(Clone, Debug)]
pub struct Pdb {
    pub id: ObjectRef,
    /// `None` matches no pod, while an empty selector matches every pod of the namespace.
    pub selector: Option<LabelSelector>,
    /// Zero while the status is out of date, as the Eviction API has it.
    pub allowed: u32,
    pub healthy: u32,
    pub needed: u32,
    pub expected: u32,
    pub always_evicts_unready: bool,
}

impl Pdb {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.id.namespace == pod.id.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// Karpenter's test before it chooses a node, which is stricter than the Eviction API's.
    pub fn holds(&self, pod: &Pod) -> bool {
        self.allowed == 0 && (pod.ready || !self.always_evicts_unready)
    }

    /// It is closed only until the pods under it are Ready, as during a deploy or a slow start.
    pub fn awaits_its_pods(&self) -> bool {
        self.allowed == 0 && self.healthy < self.expected && self.needed < self.expected
    }

    /// Below its minimum, a budget refuses to let even an unready pod go.
    pub fn refuses_unready(&self, pod: &Pod) -> bool {
        let met = self.allowed > 0 || (self.needed > 0 && self.healthy >= self.needed);
        pod.phase == PodPhase::Running && !self.always_evicts_unready && !met
    }

    /// The Eviction API's answer, for a pod that no other PDB covers.
    pub fn refuses(&self, pod: &Pod) -> bool {
        if pod.ready {
            pod.phase == PodPhase::Running && self.allowed == 0
        } else {
            self.refuses_unready(pod)
        }
    }

    pub fn figures(&self) -> String {
        if self.expected == 0 {
            return "it cannot tell how many pods to expect".into();
        }
        format!("{} of {} pods are healthy and it needs {}", self.healthy, self.expected, self.needed)
    }

    /// How its owner makes it allow a disruption.
    pub fn fix(&self) -> &'static str {
        if self.expected == 0 {
            "give it a whole number as `minAvailable`, the only form for pods whose controller has no scale"
        } else if self.healthy < self.expected && self.needed < self.expected {
            "mend its unready pods"
        } else {
            "add a replica, or loosen the PDB so that one pod may go"
        }
    }
}
