//! Every workload, shared with the watch cache of each kind so that a poll copies nothing.

use super::{Workload, WorkloadKind, WorkloadRef};
use crate::Shared;

/// Every workload in the cluster, by kind. Every listing is sorted by namespace and name.
#[derive(Clone, Default)]
pub struct Workloads {
    pub deployments: Shared<WorkloadRef, Workload>,
    pub stateful_sets: Shared<WorkloadRef, Workload>,
    pub daemon_sets: Shared<WorkloadRef, Workload>,
    pub others: Shared<WorkloadRef, Workload>,
}

impl Workloads {
    pub fn get(&self, id: &WorkloadRef) -> Option<&Workload> {
        match id.kind {
            WorkloadKind::Deployment => self.deployments.get(id),
            WorkloadKind::StatefulSet => self.stateful_sets.get(id),
            WorkloadKind::DaemonSet => self.daemon_sets.get(id),
            WorkloadKind::Other => self.others.get(id),
            WorkloadKind::Job => None,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &WorkloadRef> {
        self.values().map(|workload| &workload.id)
    }

    pub fn values(&self) -> impl Iterator<Item = &Workload> + Clone {
        self.those(|_| true)
    }

    /// The workloads that pass `test`. Quicker than filtering `values`, which merges all the kinds into order first.
    pub fn those(&self, test: fn(&Workload) -> bool) -> impl Iterator<Item = &Workload> + Clone {
        let kinds = [&self.deployments, &self.stateful_sets, &self.daemon_sets, &self.others];
        let mut kinds = kinds.map(|kind| kind.values().filter(move |workload| test(workload)).peekable());
        std::iter::from_fn(move || {
            let heads = kinds
                .iter_mut()
                .enumerate()
                .filter_map(|(kind, rest)| Some((&rest.peek().copied()?.id, kind)));
            let (_, first) = heads.min()?;
            kinds[first].next()
        })
    }
}

impl FromIterator<Workload> for Workloads {
    fn from_iter<I: IntoIterator<Item = Workload>>(workloads: I) -> Self {
        let mut all = Self::default();
        for workload in workloads {
            let kind = std::sync::Arc::make_mut(match workload.id.kind {
                WorkloadKind::Deployment => &mut all.deployments,
                WorkloadKind::StatefulSet => &mut all.stateful_sets,
                WorkloadKind::DaemonSet => &mut all.daemon_sets,
                WorkloadKind::Other | WorkloadKind::Job => &mut all.others,
            });
            kind.insert(workload.id.clone(), workload);
        }
        all
    }
}
