//! Static NodePools, which have `replicas`, keep their size, and replace nodes one for one.

use std::sync::Arc;

use serde_json::Value;

use super::limits::nodes_in;
use super::simulation::Outcome;
use super::{is_ready, offers, provisioning};
use crate::actors::Turn;
use crate::objects::{NodeClaim, NodePool, Verb, keys, milli};

pub fn keep_size(turn: &mut Turn) {
    let objects = turn.objects;
    for pool in objects.pools.values() {
        let Some(replicas) = pool.replicas else { continue };
        let present = nodes_in(pool, turn);
        let missing = present..replicas.min(present + headroom(pool, turn));
        let launches = missing.filter_map(|number| launch(pool, None, number as u32, turn)).collect();
        provisioning::carry_out(turn, Outcome { launches, ..Outcome::default() });
        if present <= replicas {
            continue;
        }

        let staying =
            |claim: &&Arc<NodeClaim>| claim.pool == pool.id && !turn.world.karpenter.is_leaving(claim);
        let mut claims: Vec<_> = objects.claims.values().filter(staying).collect();
        claims.sort_by_key(|claim| (claim.initialized, objects.ledger.movers_on(&claim.node)));
        for claim in claims.into_iter().take((present - replicas) as usize) {
            turn.send(claim, Verb::Delete);
        }
    }
}

/// Nothing checks that the pods will fit. With no room under `limits.nodes`, drift stalls without a word.
pub fn replacement(pool: &Arc<NodePool>, claim: &NodeClaim, turn: &Turn) -> Option<Outcome> {
    if headroom(pool, turn) <= 0 {
        return None;
    }
    let launch = launch(pool, Some(claim), 0, turn)?;
    Some(Outcome { launches: vec![launch], ..Outcome::default() })
}

/// How many more nodes `limits.nodes` allows. For a static NodePool, nodes that are leaving count too.
fn headroom(pool: &NodePool, turn: &Turn) -> i64 {
    let running = turn.objects.busy.headcount(&pool.id).claims as i64;
    milli(&pool.spec()["limits"]["nodes"]).map_or(i64::from(u16::MAX), |most| most / 1000) - running
}

/// Picks the offer most like the old node. With no old node, `number` rotates through the zones.
fn launch(
    pool: &Arc<NodePool>,
    old: Option<&NodeClaim>,
    number: u32,
    turn: &Turn,
) -> Option<(Arc<NodePool>, Value)> {
    if !is_ready(&pool.class, turn.objects) {
        return None;
    }
    let best = offers::of_pool(pool, turn).into_iter().min_by_key(|offer| {
        let differs = |key: &str| old.is_some_and(|old| old.labels()[key] != offer.profile.labels[key]);
        (differs(keys::ZONE), differs(keys::INSTANCE_TYPE), offer.rank(number))
    });
    Some((pool.clone(), best?.profile.labels))
}
