//! One pod, as much of it as a run goes by.

use core::net::IpAddr;
use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Controller, Labels, NodeName, ObjectRef, Requirement, WorkloadKind, WorkloadRef, shell_word};

/// Fewer restarts can be a pod waiting for a dependency as it starts.
pub const RESTARTS_THAT_COUNT: u32 = 3;

/// Tells one version of an owner's pods from another. It is stored, so it is a checksum that no build changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Revision(u32);

impl Revision {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut checksum = flate2::Crc::new();
        parts.into_iter().for_each(|part| checksum.update(part.as_bytes()));
        Self(checksum.sum())
    }
}

/// An Event about a pod, scrubbed of secrets.
#[derive(Clone, Debug)]
pub struct PodEvent {
    pub at: Option<Timestamp>,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

/// A cluster's pods are most of our memory, so what never grows is boxed, which takes a word less.
#[derive(Clone, Debug)]
pub struct Pod {
    pub id: ObjectRef,
    pub uid: Box<str>,
    pub born: Option<Timestamp>,
    pub node: Option<NodeName>,
    pub labels: Arc<Labels>,
    pub workload: Option<WorkloadRef>,
    /// Set if `workload` is of a kind that we do not list.
    pub controller: Option<Arc<Controller>>,
    pub revision: Revision,
    /// The only node that a DaemonSet's pod is for, while the scheduler has yet to put it there.
    pub meant_for: Option<NodeName>,
    pub address: Option<IpAddr>,
    /// It is Ready only once it is a healthy target of its load balancer.
    pub has_target_gate: bool,
    /// It belongs to its node, as a DaemonSet's pod or a static pod does, and goes with it.
    pub node_bound: bool,
    /// Some controller would make another.
    pub controlled: bool,
    /// It is meant to finish, as a Job's pod is.
    pub runs_to_end: bool,
    pub phase: PodPhase,
    pub ready: bool,
    /// When it became Ready, stopped being Ready, or began its present attempt to start.
    pub since: Option<Timestamp>,
    /// It has been Ready, and is not now.
    pub has_lost_ready: bool,
    /// From its containers' start until it was Ready. Zero if that is not known.
    pub seconds_to_start: u32,
    /// How it ran to its end. `None` also if something else, such as an eviction, ended it.
    pub has_succeeded: Option<bool>,
    pub deleting: bool,
    /// The end of its grace period, once it is deleted.
    pub stops_by: Option<Timestamp>,
    pub grace_seconds: u32,
    /// The first container that is not ready, in a pod of several.
    pub unready_container: Option<Box<str>>,
    pub restarts: u32,
    /// When a container that has been restarted last ended.
    pub last_exit: Option<Timestamp>,
    /// Kubernetes remembers only each container's last end.
    pub oom_killed_at: Option<Timestamp>,
    /// Why a container or the scheduler is stuck, such as `CrashLoopBackOff`.
    pub trouble: Option<Box<str>>,
    /// The scheduler's own words, when it finds no node.
    pub unschedulable: Option<Box<str>>,
    /// Until when `karpenter.sh/do-not-disrupt` holds it.
    pub protected_until: Option<Timestamp>,
    /// A node must meet every requirement of one of these. With none, any node will do.
    pub placement: Box<[Vec<Requirement>]>,
    /// It tolerates a cordon, and so can land back on the node that it was evicted from.
    pub ignores_cordon: bool,
    /// It tolerates Karpenter's taint, so Karpenter ends it with the instance and never evicts it.
    pub outstays_drain: bool,
    /// The names of the PersistentVolumeClaims that it mounts.
    pub claims: Box<[String]>,
    pub finalizers: Box<[String]>,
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

    /// Whose it is in a ledger. Jobs that are named alike, as a CronJob's are, count as one owner, and so do
    /// such pods with no controller. A static pod has none.
    pub fn owner(&self) -> Option<Cow<'_, WorkloadRef>> {
        if self.workload.is_some() || self.node_bound {
            return self.workload.as_ref().map(Cow::Borrowed);
        }
        let unsuffixed = || self.id.name.rsplit_once('-').map_or(&*self.id.name, |(rest, _)| rest);
        let mut family = self.labels.get("job-name").map_or_else(unsuffixed, String::as_str);
        while let Some((rest, _)) =
            family.rsplit_once('-').filter(|(_, last)| last.contains(|it: char| it.is_ascii_digit()))
        {
            family = rest;
        }
        let object = ObjectRef::new(self.id.namespace.clone(), family);
        Some(Cow::Owned(WorkloadRef { kind: WorkloadKind::Job, object }))
    }

    /// Ready, and not on its way out.
    pub fn serves(&self) -> bool {
        self.ready && self.is_active()
    }

    /// Deleted, and still within its grace period.
    pub fn is_stopping(&self, now: Timestamp) -> bool {
        self.phase != PodPhase::Finished && self.stops_by.is_some_and(|end| now < end)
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

    pub fn describe_command(&self) -> String {
        format!("`kubectl -n {} describe pod {}`", shell_word(&self.id.namespace), shell_word(&self.id.name))
    }

    pub fn is_protected(&self, now: Timestamp) -> bool {
        self.is_active() && self.protected_until.is_some_and(|until| now < until)
    }
}
