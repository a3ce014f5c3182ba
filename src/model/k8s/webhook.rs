//! Admission webhooks.

use std::collections::BTreeSet;

use super::{LabelSelector, Labels, Pod};
use crate::ObjectRef;

/// An admission webhook that fails closed and is served from inside the cluster, so its outage can stall a drain.
#[derive(Clone, Debug)]
pub struct Webhook {
    pub name: String,
    pub configuration: String,
    pub service: ObjectRef,
    pub judges: BTreeSet<Admission>,
    pub namespaces: LabelSelector,
    pub objects: LabelSelector,
    /// The webhook has CEL `matchConditions`, which may exempt any request.
    pub is_conditional: bool,
}

/// A validating webhook whose rules match evictions. It can deny them even if it fails open.
#[derive(Clone, Debug)]
pub struct EvictionWebhook {
    pub configuration: String,
    pub namespaces: LabelSelector,
}

/// A kind of API write that an upgrade needs and an admission webhook can block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Admission {
    NewPods,
    Evictions,
    Nodes,
}

impl Admission {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::NewPods => "new pods",
            Self::Evictions => "evictions",
            Self::Nodes => "changes to nodes",
        }
    }
}

impl Webhook {
    pub fn selects(&self, pod: &Pod, namespace: &Labels) -> bool {
        self.namespaces.matches(namespace) && self.objects.matches(&pod.labels)
    }
}
