//! A NodePool's limits: what counts against them, and what is left.

use std::borrow::Cow;

use crate::actors::Turn;
use crate::objects::{NodeClaim, NodePool, Objects, Resources, entries, milli};

fn staying<'a>(pool: &'a NodePool, turn: &'a Turn) -> Vec<&'a NodeClaim> {
    let claims = turn.objects.claims.values().map(|claim| &**claim);
    claims.filter(|claim| claim.pool == pool.id && !turn.world.karpenter.is_leaving(claim)).collect()
}

fn size_of<'a>(claim: &'a NodeClaim, objects: &Objects) -> Cow<'a, Resources> {
    match claim.capacity.cpu {
        0 => Cow::Owned(objects.ledger.shapes.of(claim.labels()).size.clone()),
        _ => Cow::Borrowed(&claim.capacity),
    }
}

pub fn nodes_in(pool: &NodePool, turn: &Turn) -> i64 {
    let karpenter = &turn.world.karpenter;
    let is_leaving = |claim: &&NodeClaim| claim.pool == pool.id && karpenter.is_leaving(claim);
    let leaving = karpenter.in_motion(turn.objects).filter(is_leaving).count();
    turn.objects.busy.headcount(&pool.id).claims as i64 - leaving as i64
}

pub fn usage_of(pool: &NodePool, turn: &Turn) -> Resources {
    let mut usage = Resources::default();
    staying(pool, turn).into_iter().for_each(|claim| usage += &*size_of(claim, turn.objects));
    usage
}

/// The unused part of each of a NodePool's limits, in thousandths.
pub struct Headroom(Vec<(String, i64)>);

fn amount(name: &str, size: &Resources) -> i64 {
    if name == "nodes" { 1000 } else { size.get(name) }
}

impl Headroom {
    /// The candidate's own capacity is not counted, so a NodePool at its limit can replace a node with one as large.
    pub fn of(pool: &NodePool, candidate: Option<&NodeClaim>, turn: &Turn) -> Self {
        let limits =
            entries(&pool.spec()["limits"]).filter_map(|(name, most)| Some((name.clone(), milli(most)?)));
        let mut left = Self(limits.collect());
        if !left.0.is_empty() {
            let others =
                staying(pool, turn).into_iter().filter(|claim| candidate.is_none_or(|it| it.id != claim.id));
            others.for_each(|claim| left.spend(&size_of(claim, turn.objects)));
        }
        left
    }

    pub fn allows(&self, size: &Resources) -> bool {
        self.0.iter().all(|(name, left)| amount(name, size) <= *left)
    }

    pub fn spend(&mut self, size: &Resources) {
        self.0.iter_mut().for_each(|(name, left)| *left = left.saturating_sub(amount(name, size)));
    }
}
