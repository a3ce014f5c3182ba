//! Every PDB, indexed so that those over a pod are found without trying each.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ObjectRef, Pdb, Pod, QuickMap};

#[derive(Clone, Default)]
pub struct Pdbs {
    places: BTreeMap<ObjectRef, usize>,
    slots: Vec<Option<Pdb>>,
    vacant: Vec<usize>,
    by_namespace: QuickMap<Arc<str>, Index>,
}

#[derive(Clone, Default)]
struct Index {
    /// By the key and the value of one label that the selector requires.
    labelled: BTreeMap<String, QuickMap<String, Vec<usize>>>,
    /// Those with only expressions, or an empty selector.
    others: Vec<usize>,
}

impl Pdbs {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn get(&self, id: &ObjectRef) -> Option<&Pdb> {
        self.slots[*self.places.get(id)?].as_ref()
    }

    /// By namespace and name.
    pub fn values(&self) -> impl Iterator<Item = &Pdb> {
        self.places.values().filter_map(|place| self.slots[*place].as_ref())
    }

    /// By name.
    pub fn over(&self, pod: &Pod) -> Vec<&Pdb> {
        let Some(Index { labelled, others }) = self.by_namespace.get(&pod.id.namespace) else {
            return Vec::new();
        };
        let labelled = labelled.iter().filter_map(|(key, by_value)| by_value.get(pod.labels.get(key)?));
        let candidates = labelled.flatten().chain(others).filter_map(|place| self.slots[*place].as_ref());
        let mut over: Vec<_> = candidates.filter(|pdb| pdb.covers(pod)).collect();
        over.sort_by_key(|pdb| &pdb.id);
        over
    }

    pub fn put(&mut self, pdb: Pdb) {
        let old = self.places.get(&pdb.id).and_then(|place| self.slots[*place].as_mut());
        if let Some(old) = old.filter(|old| old.selector == pdb.selector) {
            *old = pdb;
            return;
        }
        self.remove(&pdb.id);
        let place = self.vacant.pop().unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(place + 1), None);
        if let Some(selector) = &pdb.selector {
            let Index { labelled, others } = self.by_namespace.entry(pdb.id.namespace.clone()).or_default();
            // The least shared label, or a release's PDBs would all pile up under the one that they have in common.
            let sharers = |(key, value): &(&String, &String)| {
                labelled.get(*key).and_then(|by_value| by_value.get(*value)).map_or(0, Vec::len)
            };
            match selector.match_labels.iter().min_by_key(sharers) {
                Some((key, value)) => {
                    labelled.entry(key.clone()).or_default().entry(value.clone()).or_default().push(place)
                }
                None => others.push(place),
            }
        }
        self.places.insert(pdb.id.clone(), place);
        self.slots[place] = Some(pdb);
    }

    pub fn remove(&mut self, id: &ObjectRef) {
        let Some(place) = self.places.remove(id) else { return };
        self.slots[place] = None;
        self.vacant.push(place);
        if let Some(Index { labelled, others }) = self.by_namespace.get_mut(&id.namespace) {
            for places in labelled.values_mut().flat_map(QuickMap::values_mut).chain([others]) {
                places.retain(|other| *other != place);
            }
        }
    }
}
