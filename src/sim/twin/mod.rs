//! A simulated cluster that starts as a real one was, from its snapshot.
//!
//! `Scenario::twin` carries the snapshot, and the engine then loads its objects in place of seeding any.

mod groups;
mod images;
mod objects;
mod scenario;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub use self::groups::FoundGroup;
pub use self::images::images_of;
pub use self::objects::restore;
use super::objects::{Id, Kind};
use crate::model::Instance;

/// What a twin remembers of the cluster as it was found. For any other scenario it is empty.
#[derive(Default)]
pub struct Found {
    /// What was unwell, and stays so, since nothing here knows why. Pods go by uid. A workload is here
    /// if all its pods were failing, and its new pods then fail too.
    pub ailing: BTreeMap<Kind, BTreeSet<Id>>,
    /// The real Karpenter, which knows prices and preferences, had chosen not to consolidate these.
    pub claims: BTreeSet<Id>,
    /// Each class's selector terms, and the ids that they had resolved to.
    classes: BTreeMap<Id, (Value, Vec<String>)>,
    /// The ids of the cluster's own instances. The snapshot's others are the account's.
    pub instances: BTreeSet<String>,
    /// By zone and type, an instance whose addresses a new one is taken to need too.
    pub peers: BTreeMap<(String, String), Instance>,
}

impl Found {
    pub fn ails(&self, kind: Kind, id: &str) -> bool {
        self.ailing.get(&kind).is_some_and(|ids| ids.contains(id))
    }
}
