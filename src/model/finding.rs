//! What a check concludes, and what a wait is waiting on.

use std::fmt::Display;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Failure, Minor, NodeName, ObjectRef, Pod, Waiver, spelled};

/// The plan guard's findings that a waiver may name: one resource's change, and the plan as a whole.
pub const TERRAFORM_CHANGE: &str = "terraform-change";
pub const TERRAFORM_PLAN: &str = "terraform-plan";

spelled! {
    /// Worst first.
    #[derive(PartialOrd, Ord)]
    pub enum Verdict {
        Block = "block",
        Unknown = "unknown",
        Warn = "warn",
        Waived = "waived",
        Pass = "pass",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub object: String,
    pub status: Verdict,
    pub message: String,
    pub fix: Option<String>,
    /// Shared by findings that differ only in their object and figures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub like: Option<Box<Likeness>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Box<Waiver>>,
    /// The target of the later hop that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<Minor>,
}

/// How to sum up many findings in a line: `no PDB: 212 workloads`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Likeness {
    pub label: String,
    pub noun: String,
}

impl Finding {
    /// The registry fills in the check's id.
    fn new(status: Verdict, object: impl Display, message: impl Into<String>, fix: Option<String>) -> Self {
        let (object, message) = (object.to_string(), message.into());
        Self { check: String::new(), object, status, message, fix, like: None, waiver: None, hop: None }
    }

    pub fn pass(object: impl Display, message: impl Into<String>) -> Self {
        Self::new(Verdict::Pass, object, message, None)
    }

    pub fn warn(object: impl Display, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Verdict::Warn, object, message, Some(fix.into()))
    }

    pub fn block(object: impl Display, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Verdict::Block, object, message, Some(fix.into()))
    }

    pub fn unknown(object: impl Display, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Verdict::Unknown, object, message, Some(fix.into()))
    }

    pub fn like(self, label: impl Into<String>, noun: impl Into<String>) -> Self {
        Self { like: Some(Box::new(Likeness { label: label.into(), noun: noun.into() })), ..self }
    }

    pub fn of_check(self, id: &str) -> Self {
        Self { check: id.into(), ..self }
    }

    pub fn on_hop(self, to: Minor) -> Self {
        Self { hop: Some(to), message: format!("on the hop to {to}, {}", self.message), ..self }
    }

    pub fn holds_run(&self) -> bool {
        self.status <= Verdict::Unknown
    }
}

spelled! {
    #[derive(PartialOrd, Ord)]
    pub enum Cause {
        Finding = "finding",
        Unreadable = "unreadable",
        WriteFailed = "write-failed",
        UpdateRunning = "update-running",
        UpdateFailed = "update-failed",
        ControlPlane = "control-plane",
        ChangedElsewhere = "changed-elsewhere",
        Workload = "workload",
        Pod = "pod",
        NodeNotReady = "node-not-ready",
        ClassImages = "class-images",
        NotDrifted = "not-drifted",
        NotChosen = "not-chosen",
        Pdb = "pdb",
        DoNotDisrupt = "do-not-disrupt",
        Replacement = "replacement",
        Disruption = "disruption",
        Budget = "budget",
        PoolLimits = "pool-limits",
        NoCapacity = "no-capacity",
        Unschedulable = "unschedulable",
        Volume = "volume",
        Finalizer = "finalizer",
        Webhook = "webhook",
        ClassNotReady = "class-not-ready",
        KarpenterDown = "karpenter-down",
        Surge = "surge",
        /// A change that someone else is to make.
        Owner = "owner",
        Code = "code",
        Terraform = "terraform",
        Gate = "gate",
        Target = "target",
    }
}

/// One thing that keeps a run from moving.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub cause: Cause,
    pub object: String,
    pub node: Option<NodeName>,
    pub pod: Option<ObjectRef>,
    /// When the runner first saw it.
    pub since: Option<Timestamp>,
    pub message: String,
    pub fix: Option<String>,
}

impl Blocker {
    pub fn new(cause: Cause, object: impl Display, message: impl Into<String>) -> Self {
        Self {
            cause,
            object: object.to_string(),
            node: None,
            pod: None,
            since: None,
            message: message.into(),
            fix: None,
        }
    }

    pub fn on(self, node: &NodeName) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub fn at(self, pod: &Pod) -> Self {
        Self { node: pod.node.clone(), pod: Some(pod.id.clone()), ..self }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub fn of_failure(cause: Cause, failure: &Failure) -> Self {
        Self::new(cause, &failure.call, &failure.message).fix(failure.fix())
    }

    /// The findings that hold a run.
    pub fn of_findings(findings: &[Finding]) -> Vec<Self> {
        let blocker = |finding: &Finding| Self {
            fix: finding.fix.clone(),
            ..Self::new(Cause::Finding, &finding.object, format!("{} [{}]", finding.message, finding.check))
        };
        findings.iter().filter(|finding| finding.holds_run()).map(blocker).collect()
    }
}
