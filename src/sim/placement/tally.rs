//! How many of the pods that a rule is about are in each domain.

use std::collections::BTreeMap;

use super::board::Domain;
use crate::objects::Effect;

/// The count of matching pods in each topology domain, for one affinity or spread rule.
pub(super) struct Tally<'a> {
    pub key: &'a str,
    pub effect: Effect,
    /// `None` for a rule that is required.
    pub weight: Option<i64>,
    /// The rule also matches the pod that is being placed.
    pub counts_self: bool,
    /// For a spread: how many domains take part.
    pub domains: usize,
    /// A domain with none is left out.
    counts: BTreeMap<Domain<'a>, i64>,
    /// For a spread: the count of the emptiest domain.
    floor: i64,
}

impl<'a> Tally<'a> {
    pub fn new(key: &'a str, effect: Effect, weight: Option<i64>) -> Self {
        Self { key, effect, weight, counts_self: false, domains: 0, counts: BTreeMap::new(), floor: 0 }
    }

    pub fn add(&mut self, domain: Option<Domain<'a>>, pods: i64) {
        let Some(domain) = domain else { return };
        let count = self.counts.entry(domain).or_default();
        *count += pods;
        if *count == 0 {
            self.counts.remove(&domain);
        }
    }

    /// Recomputes `floor`. Call it after `add`.
    pub fn settle(&mut self) {
        if let Effect::Spreads { min_domains, .. } = self.effect {
            let is_everywhere = self.counts.len() >= self.domains && self.domains >= min_domains;
            self.floor =
                if is_everywhere { self.counts.values().copied().min().unwrap_or_default() } else { 0 };
        }
    }

    pub fn count(&self, domain: Option<Domain<'a>>) -> i64 {
        domain.and_then(|domain| self.counts.get(&domain)).copied().unwrap_or_default()
    }

    /// `None` stands for a node that lacks the label.
    pub fn allows(&self, domain: Option<Domain<'a>>) -> bool {
        let count = self.count(domain);
        match self.effect {
            Effect::Repels => count == 0,
            _ if domain.is_none() => false,
            // The first of some pods that attract each other may go anywhere.
            Effect::Attracts => count > 0 || self.counts.is_empty() && self.counts_self,
            Effect::Spreads { max_skew, .. } => count + i64::from(self.counts_self) - self.floor <= max_skew,
        }
    }
}
