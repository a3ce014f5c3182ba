//! How a cache holds its objects, and lends them out without copying.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::objects::Kind;
use crate::model::{ObjectRef, Pdb, Pdbs, Pod, Pods};

pub trait Shelf<Key, Model>: Clone + Default + Send + Sync + 'static {
    fn len(&self) -> usize;
    fn put(&mut self, key: Key, object: Model);
    fn remove(&mut self, key: &Key);
}

impl<Key, Model> Shelf<Key, Model> for BTreeMap<Key, Model>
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

impl Shelf<ObjectRef, Pod> for Pods {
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

impl Shelf<ObjectRef, Pdb> for Pdbs {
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

/// Changes that come while the shelf is lent out wait beside it, since making them would copy it whole.
pub struct Stock<K: Kind, S> {
    shelf: Arc<S>,
    waiting: BTreeMap<K::Key, Option<K::Model>>,
}

impl<K: Kind, S: Shelf<K::Key, K::Model>> Stock<K, S> {
    pub fn new(shelf: S) -> Self {
        Self { shelf: Arc::new(shelf), waiting: BTreeMap::new() }
    }

    /// `None` removes the object.
    pub fn change(&mut self, key: K::Key, object: Option<K::Model>) {
        self.waiting.insert(key, object);
        if Arc::strong_count(&self.shelf) == 1 {
            self.make_changes();
        }
    }

    pub fn lend(&mut self) -> Arc<S> {
        self.make_changes();
        self.shelf.clone()
    }

    fn make_changes(&mut self) {
        while let Some((key, object)) = self.waiting.pop_first() {
            match object {
                Some(object) => Arc::make_mut(&mut self.shelf).put(key, object),
                None => Arc::make_mut(&mut self.shelf).remove(&key),
            }
        }
    }
}
