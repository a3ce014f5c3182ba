//! The few claims and nodes that Karpenter has to look at, apart from the many that it need only count.

use std::sync::Arc;

use super::{ById, Claim, Id, Node, keys};
use crate::model::QuickMap;

#[derive(Default)]
pub struct Busy {
    /// Not up yet, deleted, or with no Ready node.
    pub claims: ById<Claim>,
    /// Tainted by Karpenter, or deleted.
    pub nodes: ById<Node>,
    /// Karpenter's nodes that no annotation of their own holds.
    pub open: ById<Node>,
    by_pool: QuickMap<Id, Headcount>,
}

#[derive(Clone, Copy, Default)]
pub struct Headcount {
    pub claims: usize,
    pub in_service: usize,
}

impl Busy {
    pub fn headcount(&self, pool: &str) -> Headcount {
        self.by_pool.get(pool).copied().unwrap_or_default()
    }

    pub(super) fn follow_claim(
        &mut self,
        old: Option<&Arc<Claim>>,
        new: Option<&Arc<Claim>>,
        nodes: &ById<Node>,
    ) {
        let Some(claim) = new.or(old) else { return };
        let is_busy = |claim: &&Arc<Claim>| {
            let is_up = claim.initialized && !claim.image.is_empty() && !claim.deleting;
            !is_up || nodes.get(&claim.node).is_none_or(|node| !node.ready)
        };
        self.claims.set(&claim.id, new.filter(is_busy).cloned());
        for (claim, change) in [(old, -1), (new, 1)] {
            let Some(claim) = claim else { continue };
            let count = self.by_pool.entry(claim.pool.clone()).or_default();
            count.claims = count.claims.saturating_add_signed(change);
            if claim.is_in_service() {
                count.in_service = count.in_service.saturating_add_signed(change);
            }
        }
    }

    pub(super) fn follow_node(&mut self, id: &Id, node: Option<&Arc<Node>>) {
        self.nodes.set(id, node.filter(|node| node.deleting || node.has_taint(keys::DISRUPTED)).cloned());
        let is_open = |node: &&Arc<Node>| node.claim.is_some() && !node.do_not_disrupt && !node.deleting;
        self.open.set(id, node.filter(is_open).cloned());
    }
}
