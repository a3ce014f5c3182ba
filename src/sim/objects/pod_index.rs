//! Pods by their node, their owner or their PDB.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use ekslift_model::QuickMap;

use super::Pod;

/// An index of pods by node, owner or PDB. Each list is sorted by id, and never empty.
pub struct PodIndex<K>(QuickMap<K, Vec<Arc<Pod>>>);

impl<K> Default for PodIndex<K> {
    fn default() -> Self {
        Self(QuickMap::default())
    }
}

impl<K: Eq + Hash + Clone> PodIndex<K> {
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> &[Arc<Pod>]
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    /// Inserts the pod, replacing any earlier version of it.
    pub fn put(&mut self, key: &K, pod: &Arc<Pod>) {
        let pods = self.0.entry(key.clone()).or_default();
        match pods.binary_search_by(|other| other.id.cmp(&pod.id)) {
            Ok(index) => pods[index] = pod.clone(),
            Err(index) => pods.insert(index, pod.clone()),
        }
    }

    pub fn remove(&mut self, key: &K, pod: &Pod) {
        let Some(pods) = self.0.get_mut(key) else { return };
        if let Ok(index) = pods.binary_search_by(|other| other.id.cmp(&pod.id)) {
            pods.remove(index);
        }
        if pods.is_empty() {
            self.0.remove(key);
        }
    }

    pub fn take(&mut self, key: &K) -> Vec<Arc<Pod>> {
        self.0.remove(key).unwrap_or_default()
    }
}
