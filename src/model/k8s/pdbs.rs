//! An index of PDBs that finds those covering a pod without testing every selector.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Pdb, Pod};
use crate::{ObjectRef, QuickMap};

/// Every PodDisruptionBudget in the cluster, indexed by namespace and selector label.
#[derive(Clone, Default)]
pub struct Pdbs {
    slot_by_id: BTreeMap<ObjectRef, usize>,
    slots: Vec<Option<Pdb>>,
    vacant: Vec<usize>,
    by_namespace: QuickMap<Arc<str>, Index>,
}

#[derive(Clone, Default)]
struct Index {
    /// Slot numbers, by the key and the value of one label that the PDB's selector requires.
    labelled: BTreeMap<String, QuickMap<String, Vec<usize>>>,
    /// The slots of PDBs whose selector is empty or has only expressions.
    others: Vec<usize>,
}

impl Pdbs {
    pub fn len(&self) -> usize {
        self.slot_by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, id: &ObjectRef) -> Option<&Pdb> {
        self.slots[*self.slot_by_id.get(id)?].as_ref()
    }

    /// Every PDB, sorted by namespace and name.
    pub fn values(&self) -> impl Iterator<Item = &Pdb> {
        self.slot_by_id.values().filter_map(|slot| self.slots[*slot].as_ref())
    }

    /// The PDBs that cover `pod`, sorted by name.
    pub fn over(&self, pod: &Pod) -> Vec<&Pdb> {
        let Some(Index { labelled, others }) = self.by_namespace.get(&pod.id.namespace) else {
            return Vec::new();
        };
        let labelled = labelled.iter().filter_map(|(key, by_value)| by_value.get(pod.labels.get(key)?));
        let candidates = labelled.flatten().chain(others).filter_map(|slot| self.slots[*slot].as_ref());
        let mut over: Vec<_> = candidates.filter(|pdb| pdb.covers(pod)).collect();
        over.sort_by_key(|pdb| &pdb.id);
        over
    }

    pub fn put(&mut self, pdb: Pdb) {
        let old = self.slot_by_id.get(&pdb.id).and_then(|slot| self.slots[*slot].as_mut());
        if let Some(old) = old.filter(|old| old.selector == pdb.selector) {
            *old = pdb;
            return;
        }
        self.remove(&pdb.id);
        let slot = self.vacant.pop().unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(slot + 1), None);
        if let Some(selector) = &pdb.selector {
            let Index { labelled, others } = self.by_namespace.entry(pdb.id.namespace.clone()).or_default();
            // Index by the rarest label, or a Helm release's PDBs would all land under the label that they share.
            let sharers = |(key, value): &(&String, &String)| {
                labelled.get(*key).and_then(|by_value| by_value.get(*value)).map_or(0, Vec::len)
            };
            match selector.match_labels.iter().min_by_key(sharers) {
                Some((key, value)) => {
                    labelled.entry(key.clone()).or_default().entry(value.clone()).or_default().push(slot)
                }
                None => others.push(slot),
            }
        }
        self.slot_by_id.insert(pdb.id.clone(), slot);
        self.slots[slot] = Some(pdb);
    }

    pub fn remove(&mut self, id: &ObjectRef) {
        let Some(slot) = self.slot_by_id.remove(id) else { return };
        self.slots[slot] = None;
        self.vacant.push(slot);
        if let Some(Index { labelled, others }) = self.by_namespace.get_mut(&id.namespace) {
            for slots in labelled.values_mut().flat_map(QuickMap::values_mut).chain([others]) {
                slots.retain(|other| *other != slot);
            }
        }
    }
}
