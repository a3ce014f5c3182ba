//! Which PDB covers which pod, kept up to date as either changes.

use std::ops::Bound;
use std::sync::Arc;

use super::pod_index::PodIndex;
use super::{ById, Id, Pdb, Pod};
use crate::model::QuickMap;

#[derive(Default)]
pub struct Coverage {
    /// By pod. One that no PDB covers is left out.
    pdbs: QuickMap<Id, Vec<Id>>,
    pods: PodIndex<Id>,
}

impl Coverage {
    pub fn over(&self, pod: &Id) -> &[Id] {
        self.pdbs.get(pod).map_or(&[], Vec::as_slice)
    }

    pub fn under(&self, pdb: &Id) -> &[Arc<Pod>] {
        self.pods.get(pdb)
    }

    /// Returns the PDBs that the change bears on.
    pub fn follow_pod(
        &mut self,
        old: Option<&Arc<Pod>>,
        new: Option<&Arc<Pod>>,
        pdbs: &ById<Pdb>,
    ) -> Vec<Id> {
        let Some(pod) = new.or(old) else { return Vec::new() };
        let mut concerned = self.over(&pod.id).to_vec();
        if old.zip(new).is_some_and(|(old, new)| old.labels() == new.labels()) {
            concerned.iter().for_each(|pdb| self.pods.put(pdb, pod));
            return concerned;
        }
        concerned.iter().for_each(|pdb| self.pods.remove(pdb, pod));
        self.pdbs.remove(&pod.id);
        for pdb in beside(pdbs, pod.namespace()).filter(|pdb| new.is_some() && pdb.covers(pod)) {
            self.cover(&pdb.id, pod);
            concerned.push(pdb.id.clone());
        }
        concerned
    }

    pub fn follow_pdb(&mut self, old: Option<&Arc<Pdb>>, new: Option<&Arc<Pdb>>, pods: &ById<Pod>) {
        let Some(pdb) = new.or(old) else { return };
        if old.zip(new).is_some_and(|(old, new)| old.spec()["selector"] == new.spec()["selector"]) {
            return;
        }
        for pod in self.pods.take(&pdb.id) {
            self.pdbs.entry(pod.id.clone()).or_default().retain(|other| *other != pdb.id);
        }
        for pod in beside(pods, pdb.namespace()).filter(|pod| new.is_some() && pdb.covers(pod)) {
            self.cover(&pdb.id, pod);
        }
    }

    fn cover(&mut self, pdb: &Id, pod: &Arc<Pod>) {
        self.pods.put(pdb, pod);
        let over = self.pdbs.entry(pod.id.clone()).or_default();
        over.insert(over.partition_point(|other| other < pdb), pdb.clone());
    }
}

/// Those in the namespace.
fn beside<'a, T>(objects: &'a ById<T>, namespace: &str) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
    // '0' is the character after '/'.
    let [first, end] = ["/", "0"].map(|next| [namespace, next].concat());
    objects.range::<str, _>((Bound::Included(&*first), Bound::Excluded(&*end))).map(|(_, object)| object)
}
