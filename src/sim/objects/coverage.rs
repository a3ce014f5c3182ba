//! Which PDB covers which pod, kept up to date as either changes.

use std::sync::Arc;

use ekslift_model::QuickMap;

use super::pod_index::PodIndex;
use super::{ById, Id, Pdb, Pod};

/// A two-way index between pods and the PDBs that select them.
#[derive(Default)]
pub struct Coverage {
    /// The PDBs of each pod. A pod that no PDB covers is left out.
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
        if old.zip(new).is_some_and(|(old, new)| old.is_labelled_like(new)) {
            concerned.iter().for_each(|pdb| self.pods.put(pdb, pod));
            return concerned;
        }
        concerned.iter().for_each(|pdb| self.pods.remove(pdb, pod));
        self.pdbs.remove(&pod.id);
        for pdb in pdbs.in_namespace(pod.namespace()).filter(|pdb| new.is_some() && pdb.covers(pod)) {
            self.cover(&pdb.id, pod);
            concerned.push(pdb.id.clone());
        }
        concerned
    }

    pub fn follow_pdb(&mut self, old: Option<&Arc<Pdb>>, new: Option<&Arc<Pdb>>, pods: &ById<Pod>) {
        let Some(pdb) = new.or(old) else { return };
        let selects_alike = |(old, new): (&Arc<Pdb>, &Arc<Pdb>)| old.document.spec == new.document.spec;
        if old.zip(new).is_some_and(selects_alike) {
            return;
        }
        for pod in self.pods.take(&pdb.id) {
            self.pdbs.entry(pod.id.clone()).or_default().retain(|other| *other != pdb.id);
        }
        for pod in pods.in_namespace(pdb.namespace()).filter(|pod| new.is_some() && pdb.covers(pod)) {
            self.cover(&pdb.id, pod);
        }
    }

    fn cover(&mut self, pdb: &Id, pod: &Arc<Pod>) {
        self.pods.put(pdb, pod);
        let over = self.pdbs.entry(pod.id.clone()).or_default();
        over.insert(over.partition_point(|other| other < pdb), pdb.clone());
    }
}
