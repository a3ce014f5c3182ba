//! A simulated cluster that starts as a real one was, from its snapshot.
//!
//! `Scenario::twin` carries the snapshot, and the engine then loads its objects in place of seeding any.

mod amis;
mod groups;
mod objects;
mod scenario;

use std::collections::{BTreeMap, BTreeSet};

use ekslift_model::aws::Instance;
use serde_json::Value;

pub use self::amis::amis_of;
pub use self::groups::FoundGroup;
pub use self::objects::restore;
use super::Kind;
use crate::objects::Id;

/// A twin's record of the real cluster as the snapshot found it. For any other scenario it is empty.
#[derive(Default)]
pub struct Found {
    /// The objects that were unhealthy. They stay so, because the cause is unknown. Pods are keyed by uid. A workload
    /// is here if all its pods were failing, and its new pods then fail too.
    pub ailing: BTreeMap<Kind, BTreeSet<Id>>,
    /// The snapshot's NodeClaims, which are never consolidated: the real Karpenter, which knows prices, had kept them.
    pub claims: BTreeSet<Id>,
    /// Each EC2NodeClass's selector terms, and the AMI ids that they had resolved to.
    classes: BTreeMap<Id, (Value, Vec<String>)>,
    /// The ids of the cluster's own instances. The snapshot's others are the account's.
    pub instances: BTreeSet<String>,
    /// By zone and type, an existing instance. A new one is assumed to need as many IP addresses.
    pub peers: BTreeMap<(String, String), Instance>,
}

impl Found {
    pub fn was_unhealthy(&self, kind: Kind, id: &str) -> bool {
        self.ailing.get(&kind).is_some_and(|ids| ids.contains(id))
    }
}
