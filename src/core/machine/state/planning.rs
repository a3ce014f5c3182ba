//! The plan that preflight made, and which parts of it still hold.

use std::collections::BTreeSet;
use std::time::Duration;

use ekslift_model::Minor;
use ekslift_model::upgrade::Phase;

use crate::plan::Plan;

/// The plan of the run's own hop.
#[derive(Clone, Debug, Default)]
pub struct Planning {
    plan: Option<Plan>,
    later_hops: Duration,
    outdated: BTreeSet<Phase>,
}

impl Planning {
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }

    /// The plan's time estimate for the later hops.
    pub fn later_hops(&self) -> Duration {
        self.later_hops
    }

    /// Whether this phase's part of the playbook has been edited since the plan was made.
    pub fn is_outdated(&self, phase: Phase) -> bool {
        self.outdated.contains(&phase)
    }

    /// Keeps the steps of the hop that ends at `to`.
    pub(super) fn of(plan: &Plan, to: Minor) -> Self {
        let own = plan.of_hop(to);
        let later_hops = Duration::from_secs(plan.seconds().saturating_sub(own.seconds()));
        Self { plan: Some(own), later_hops, outdated: BTreeSet::new() }
    }

    pub(super) fn discard(&mut self) {
        self.plan = None;
    }

    pub(super) fn outdate(&mut self, phases: [Phase; 2]) {
        self.outdated.extend(phases);
    }
}
