//! The collections behind a watch cache, which readers share without copying.

use std::collections::BTreeMap;
use std::sync::Arc;

use ekslift_model::ObjectRef;
use ekslift_model::k8s::{Pdb, Pdbs, Pod, Pods};

use super::objects::Kind;

/// A keyed collection in which a watch cache holds its objects.
pub trait Store<Key, Model>: Clone + Default + Send + Sync + 'static {
    fn len(&self) -> usize;
    fn put(&mut self, key: Key, object: Model);
    fn remove(&mut self, key: &Key);
}

impl<Key, Model> Store<Key, Model> for BTreeMap<Key, Model>
where
    Key: Ord + Clone + Send + Sync + 'static,
    Model: Clone + Send + Sync + 'static,
{
    fn len(&self) -> usize {
        BTreeMap::len(self)
    }

    fn put(&mut self, key: Key, object: Model) {
        self.insert(key, object);
    }

    fn remove(&mut self, key: &Key) {
        BTreeMap::remove(self, key);
    }
}

impl Store<ObjectRef, Pod> for Pods {
    fn len(&self) -> usize {
        Pods::len(self)
    }

    fn put(&mut self, _: ObjectRef, pod: Pod) {
        Pods::put(self, pod);
    }

    fn remove(&mut self, id: &ObjectRef) {
        Pods::remove(self, id);
    }
}

impl Store<ObjectRef, Pdb> for Pdbs {
    fn len(&self) -> usize {
        Pdbs::len(self)
    }

    fn put(&mut self, _: ObjectRef, pdb: Pdb) {
        Pdbs::put(self, pdb);
    }

    fn remove(&mut self, id: &ObjectRef) {
        Pdbs::remove(self, id);
    }
}

/// A `Store` that is shared with readers through an `Arc`.
/// Changes are queued while a reader holds it, since applying them would copy the whole store.
pub struct CowStore<K: Kind, S> {
    store: Arc<S>,
    waiting: BTreeMap<K::Key, Option<K::Model>>,
}

impl<K: Kind, S: Store<K::Key, K::Model>> CowStore<K, S> {
    pub fn new(store: S) -> Self {
        Self { store: Arc::new(store), waiting: BTreeMap::new() }
    }

    /// `None` removes the object.
    pub fn change(&mut self, key: K::Key, object: Option<K::Model>) {
        self.waiting.insert(key, object);
        if Arc::strong_count(&self.store) == 1 {
            self.make_changes();
        }
    }

    pub fn lend(&mut self) -> Arc<S> {
        self.make_changes();
        self.store.clone()
    }

    fn make_changes(&mut self) {
        while let Some((key, object)) = self.waiting.pop_first() {
            match object {
                Some(object) => Arc::make_mut(&mut self.store).put(key, object),
                None => Arc::make_mut(&mut self.store).remove(&key),
            }
        }
    }
}
