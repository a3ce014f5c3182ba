//! An ordered map of objects with hashed lookups, because ids are long and alike, and so slow to compare.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use ekslift_model::QuickMap;

use super::Id;

/// A map from id to object, which iterates in id order and looks up by hash.
pub struct ById<T> {
    slots: Vec<Option<Arc<T>>>,
    vacant: Vec<usize>,
    places: QuickMap<Id, usize>,
    order: BTreeMap<Id, usize>,
}

impl<T> Default for ById<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), places: QuickMap::default(), order: BTreeMap::new() }
    }
}

impl<T> ById<T> {
    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn contains_key(&self, id: &str) -> bool {
        self.places.contains_key(id)
    }

    pub fn get(&self, id: &str) -> Option<&Arc<T>> {
        self.slots[*self.places.get(id)?].as_ref()
    }

    pub fn get_key_value(&self, id: &str) -> Option<(&Id, &Arc<T>)> {
        let (id, place) = self.places.get_key_value(id)?;
        Some((id, self.slots[*place].as_ref()?))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Id, &Arc<T>)> + Clone {
        self.order.iter().filter_map(|(id, place)| Some((id, self.slots[*place].as_ref()?)))
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Arc<T>> + Clone {
        self.iter().map(|(_, object)| object)
    }

    pub fn in_namespace<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
        // '0' is the character after '/'.
        let [first, end] = ["/", "0"].map(|next| [namespace, next].concat());
        let range = self.order.range::<str, _>((Bound::Included(&*first), Bound::Excluded(&*end)));
        range.filter_map(|(_, place)| self.slots[*place].as_ref())
    }

    /// Sets the object with this id, or removes it if given `None`. Returns the previous object.
    pub fn set(&mut self, id: &Id, object: Option<Arc<T>>) -> Option<Arc<T>> {
        let place = match self.places.get(id) {
            Some(&place) => place,
            None if object.is_none() => return None,
            None => self.take_place(id),
        };
        if object.is_none() {
            self.places.remove(id);
            self.order.remove(id);
            self.vacant.push(place);
        }
        std::mem::replace(&mut self.slots[place], object)
    }

    fn take_place(&mut self, id: &Id) -> usize {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.places.insert(id.clone(), place);
        self.order.insert(id.clone(), place);
        place
    }
}
