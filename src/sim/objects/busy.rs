//! The few claims and nodes that are on their way up or down, apart from the many that are not.

use std::sync::Arc;

use super::{ById, Claim, Id, Node, keys};

#[derive(Default)]
pub struct Busy {
    /// Not up yet, or deleted.
    pub claims: ById<Claim>,
    /// Tainted by Karpenter, or deleted.
    pub nodes: ById<Node>,
}

impl Busy {
    pub(super) fn follow_claim(&mut self, id: &Id, claim: Option<&Arc<Claim>>) {
        let is_busy = |claim: &&Arc<Claim>| !claim.initialized || claim.image.is_empty() || claim.deleting;
        keep(&mut self.claims, id, claim.filter(is_busy));
    }

    pub(super) fn follow_node(&mut self, id: &Id, node: Option<&Arc<Node>>) {
        keep(&mut self.nodes, id, node.filter(|node| node.deleting || node.has_taint(keys::DISRUPTED)));
    }
}

fn keep<T>(busy: &mut ById<T>, id: &Id, object: Option<&Arc<T>>) {
    match object {
        Some(object) => busy.insert(id.clone(), object.clone()),
        None => busy.remove(id),
    };
}
