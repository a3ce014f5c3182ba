//! Pods, the workloads that own them, and their disruption budgets.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    LabelSelector, Labels, NodeName, ObjectRef, Release, Requirement, Template, shell_word, spelled,
};

/// Fewer restarts can be a pod waiting for a dependency as it starts.
pub const RESTARTS_THAT_COUNT: u32 = 3;

spelled! {
    #[derive(PartialOrd, Ord)]
    pub enum WorkloadKind {
        Deployment = "deployment",
        StatefulSet = "statefulset",
        DaemonSet = "daemonset",
        /// The pods of any other controller, such as an Argo Rollout or a database operator.
        Other = "workload",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct WorkloadRef {
    pub object: ObjectRef,
    pub kind: WorkloadKind,
}

impl WorkloadRef {
    pub fn describe_command(&self) -> String {
        let ObjectRef { namespace, name } = &self.object;
        if self.kind == WorkloadKind::Other {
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
}

impl Workload {
    /// We do not read other controllers' objects, so their pods have to speak for them.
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
pub struct Pod {
    pub id: ObjectRef,
    pub uid: String,
    pub born: Option<Timestamp>,
    pub node: Option<NodeName>,
    pub labels: Arc<Labels>,
    pub workload: Option<WorkloadRef>,
    /// It belongs to its node, as a DaemonSet's pod or a static pod does, and goes with it.
    pub node_bound: bool,
    /// Some controller would make another.
    pub controlled: bool,
    /// It is meant to finish, as a Job's pod is.
    pub runs_to_end: bool,
    pub phase: PodPhase,
    pub ready: bool,
    pub deleting: bool,
    pub restarts: u32,
    /// When a container that has been restarted last ended.
    pub last_exit: Option<Timestamp>,
    /// Kubernetes remembers only each container's last end.
    pub oom_killed_at: Option<Timestamp>,
    /// Why a container or the scheduler is stuck, such as `CrashLoopBackOff`.
    pub trouble: Option<String>,
    /// The scheduler's own words, when it finds no node.
    pub unschedulable: Option<String>,
    /// Until when `karpenter.sh/do-not-disrupt` holds it.
    pub protected_until: Option<Timestamp>,
    /// A node must meet every requirement of one of these. With none, any node will do.
    pub placement: Vec<Vec<Requirement>>,
    /// It tolerates a cordon, and so can land back on the node that it was evicted from.
    pub ignores_cordon: bool,
    /// It tolerates Karpenter's taint, so Karpenter ends it with the instance and never evicts it.
    pub outstays_drain: bool,
    /// The names of the PersistentVolumeClaims that it mounts.
    pub claims: Box<[String]>,
    pub finalizers: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodPhase {
    Pending,
    Running,
    Finished,
}

impl Pod {
    pub fn is_active(&self) -> bool {
        self.phase != PodPhase::Finished && !self.deleting
    }

    /// Whether a drain has to move it.
    pub fn moves(&self) -> bool {
        self.is_active() && !self.node_bound
    }

    /// Whether Karpenter asks the Eviction API about it, and so minds its PDB. It does for a DaemonSet's pod too.
    pub fn is_evicted_by_karpenter(&self) -> bool {
        self.is_active() && !self.outstays_drain && (!self.node_bound || self.workload.is_some())
    }

    /// What to name in a finding: its workload or Job, whose name outlasts its own.
    pub fn owner_or_self(&self) -> ObjectRef {
        match (&self.workload, self.labels.get("job-name")) {
            (Some(workload), _) => workload.object.clone(),
            (None, Some(job)) => ObjectRef::new(self.id.namespace.clone(), &**job),
            (None, None) => self.id.clone(),
        }
    }

    pub fn is_crashing(&self) -> bool {
        self.is_active() && self.trouble.as_deref() == Some("CrashLoopBackOff")
    }

    pub fn is_restarting(&self) -> bool {
        self.is_crashing() || (self.is_active() && self.restarts >= RESTARTS_THAT_COUNT)
    }

    /// A pod that is merely starting is Pending too, but has no trouble to report.
    pub fn is_stuck_pending(&self) -> bool {
        self.is_active() && self.phase == PodPhase::Pending && self.trouble.is_some()
    }

    pub fn logs_command(&self) -> String {
        format!(
            "`kubectl -n {} logs --previous {}`",
            shell_word(&self.id.namespace),
            shell_word(&self.id.name)
        )
    }

    pub fn is_protected(&self, now: Timestamp) -> bool {
        self.is_active() && self.protected_until.is_some_and(|until| now < until)
    }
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
