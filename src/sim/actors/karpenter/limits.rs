//! What counts against a pool's limits, and what they leave.

use std::borrow::Cow;

use crate::sim::actors::Turn;
use crate::sim::objects::{Claim, Objects, Pool, Resources, entries, milli};

fn staying<'a>(pool: &'a Pool, turn: &'a Turn) -> Vec<&'a Claim> {
    let claims = turn.objects.claims.values().map(|claim| &**claim);
    claims.filter(|claim| claim.pool == pool.id && !turn.world.karpenter.is_leaving(claim)).collect()
}

fn size_of<'a>(claim: &'a Claim, objects: &Objects) -> Cow<'a, Resources> {
    match claim.capacity.cpu {
        0 => Cow::Owned(objects.ledger.shapes.of(claim.labels()).size.clone()),
        _ => Cow::Borrowed(&claim.capacity),
    }
}

pub fn nodes_in(pool: &Pool, turn: &Turn) -> i64 {
    let karpenter = &turn.world.karpenter;
    let is_leaving = |claim: &&Claim| claim.pool == pool.id && karpenter.is_leaving(claim);
    let leaving = karpenter.in_motion(turn.objects).filter(is_leaving).count();
    turn.objects.busy.headcount(&pool.id).claims as i64 - leaving as i64
}

pub fn usage_of(pool: &Pool, turn: &Turn) -> Resources {
    let mut usage = Resources::default();
    staying(pool, turn).into_iter().for_each(|claim| usage += &*size_of(claim, turn.objects));
    usage
}

/// What is left of each resource that has a limit, in thousandths.
pub struct Headroom(Vec<(String, i64)>);

fn amount(name: &str, size: &Resources) -> i64 {
    if name == "nodes" { 1000 } else { size.get(name) }
}

impl Headroom {
    /// The candidate's own capacity is credited back, so a pool at its limit can swap like for like.
    pub fn of(pool: &Pool, candidate: Option<&Claim>, turn: &Turn) -> Self {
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
