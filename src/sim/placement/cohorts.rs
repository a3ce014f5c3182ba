//! Groups of pods with the same scheduling constraints, indexed by label.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ekslift_model::QuickMap;

use crate::objects::{Effect, Pod, PodConstraints, Selector, entries, fingerprint, text};

/// A group of pods with the same `PodConstraints`, and the nodes that they are bound to.
pub struct Cohort {
    pub needs: Arc<PodConstraints>,
    /// The pods on each node, keyed by the index of the node's `NodeSlot`.
    pub bound: BTreeMap<usize, Headcount>,
    pods: usize,
}

/// The number of a cohort's pods on one node.
#[derive(Clone, Copy, Default)]
pub struct Headcount {
    pub staying: i64,
    pub terminating: i64,
}

impl Headcount {
    fn count_of(&mut self, pod: &Pod) -> &mut i64 {
        if pod.deleting { &mut self.terminating } else { &mut self.staying }
    }
}

/// Every `Cohort`, indexed by label so that affinity rules need not scan all pods.
#[derive(Default)]
pub struct Cohorts {
    all: QuickMap<u64, Cohort>,
    /// The cohorts, by each label that they have.
    labelled: Lookup,
    /// The cohorts with required anti-affinity, by a label that a pod must have to match it.
    repelling: Lookup,
}

/// From a label to the keys of cohorts.
#[derive(Default)]
struct Lookup(QuickMap<u64, BTreeSet<u64>>);

/// A label that every pod is taken to have.
const ANY: u64 = 0;

fn label(key: &str, value: &str) -> u64 {
    fingerprint(key).rotate_left(29) ^ fingerprint(value)
}

fn labels_of(needs: &PodConstraints) -> impl Iterator<Item = u64> {
    entries(&needs.labels).map(|(key, value)| label(key, text(value))).chain([ANY])
}

fn triggers_of(needs: &PodConstraints) -> Vec<u64> {
    let repelling = needs.rules.iter().filter(|rule| rule.is_required(Effect::Repels));
    let triggers = |pods: &Selector| match pods.choices().last() {
        Some((key, values)) => values.iter().map(|value| label(key, value)).collect(),
        None => vec![ANY],
    };
    repelling.filter_map(|rule| rule.pods.as_ref()).flat_map(triggers).collect()
}

impl Lookup {
    fn add(&mut self, labels: impl IntoIterator<Item = u64>, cohort: u64) {
        for label in labels {
            self.0.entry(label).or_default().insert(cohort);
        }
    }

    fn remove(&mut self, labels: impl IntoIterator<Item = u64>, cohort: u64) {
        for label in labels {
            if self.0.get_mut(&label).is_some_and(|cohorts| cohorts.remove(&cohort) && cohorts.is_empty()) {
                self.0.remove(&label);
            }
        }
    }

    fn under(&self, labels: impl IntoIterator<Item = u64>) -> Vec<&BTreeSet<u64>> {
        labels.into_iter().filter_map(|label| self.0.get(&label)).collect()
    }
}

impl Cohorts {
    pub fn get(&self, key: u64) -> Option<&Cohort> {
        self.all.get(&key)
    }

    /// The cohorts that the selector matches, and maybe more.
    pub fn near(&self, selector: &Selector) -> Vec<&Cohort> {
        let choices = selector.choices();
        let ways =
            choices.map(|(key, values)| self.labelled.under(values.iter().map(|value| label(key, value))));
        let shortest = ways.min_by_key(|sets| sets.iter().map(|set| set.len()).sum::<usize>());
        self.gather(shortest.unwrap_or_else(|| self.labelled.under([ANY])))
    }

    /// The cohorts whose required anti-affinity matches such a pod, and maybe more.
    pub fn wary_of(&self, needs: &PodConstraints) -> Vec<&Cohort> {
        self.gather(self.repelling.under(labels_of(needs)))
    }

    fn gather(&self, sets: Vec<&BTreeSet<u64>>) -> Vec<&Cohort> {
        let keys: BTreeSet<u64> = sets.into_iter().flatten().copied().collect();
        keys.into_iter().filter_map(|key| self.get(key)).collect()
    }

    pub fn add(&mut self, pod: &Pod, seat: Option<usize>) {
        let needs = &pod.needs;
        let cohort = self.all.entry(needs.key).or_insert_with(|| {
            self.labelled.add(labels_of(needs), needs.key);
            self.repelling.add(triggers_of(needs), needs.key);
            Cohort { needs: needs.clone(), bound: BTreeMap::new(), pods: 0 }
        });
        cohort.pods += 1;
        if let Some(seat) = seat {
            *cohort.bound.entry(seat).or_default().count_of(pod) += 1;
        }
    }

    pub fn remove(&mut self, pod: &Pod, seat: Option<usize>) {
        let needs = &pod.needs;
        let Some(cohort) = self.all.get_mut(&needs.key) else { return };
        if let Some(seat) = seat {
            let there = cohort.bound.entry(seat).or_default();
            *there.count_of(pod) -= 1;
            if there.staying + there.terminating == 0 {
                cohort.bound.remove(&seat);
            }
        }
        cohort.pods -= 1;
        if cohort.pods == 0 {
            self.all.remove(&needs.key);
            self.labelled.remove(labels_of(needs), needs.key);
            self.repelling.remove(triggers_of(needs), needs.key);
        }
    }
}
