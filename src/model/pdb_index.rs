//! Finds the PDBs over a pod without trying each of them.

use std::collections::HashMap;

use super::{Pdb, Pod};

#[derive(Default)]
pub struct PdbIndex<'a> {
    /// By namespace, and one label that the selector requires.
    by_label: HashMap<(&'a str, &'a str, &'a str), Vec<&'a Pdb>>,
    /// Those with only expressions, or an empty selector.
    by_namespace: HashMap<&'a str, Vec<&'a Pdb>>,
}

impl<'a> PdbIndex<'a> {
    pub fn of(pdbs: impl IntoIterator<Item = &'a Pdb>) -> Self {
        let mut index = Self::default();
        for pdb in pdbs {
            let Some(selector) = &pdb.selector else { continue };
            let namespace = &*pdb.id.namespace;
            let keys = selector.match_labels.iter().map(|(key, value)| (namespace, &**key, &**value));
            // The least shared label, or a release's PDBs would all pile up under the one that they have in common.
            match keys.min_by_key(|key| index.by_label.get(key).map_or(0, Vec::len)) {
                Some(key) => index.by_label.entry(key).or_default().push(pdb),
                None => index.by_namespace.entry(namespace).or_default().push(pdb),
            }
        }
        index
    }

    /// By name.
    pub fn over(&self, pod: &'a Pod) -> Vec<&'a Pdb> {
        let namespace = &*pod.id.namespace;
        let labelled =
            pod.labels.iter().filter_map(|(key, value)| self.by_label.get(&(namespace, key, value)));
        let candidates = labelled.chain(self.by_namespace.get(namespace)).flatten().copied();
        let mut over: Vec<_> = candidates.filter(|pdb| pdb.covers(pod)).collect();
        over.sort_by_key(|pdb| &pdb.id);
        over
    }
}
