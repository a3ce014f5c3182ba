//! Pools with `replicas`, which keep their size and are replaced one for one.

use std::sync::Arc;

use serde_json::Value;

use super::simulation::Outcome;
use super::{is_ready, nodes_in, offers, provisioning};
use crate::sim::actors::Turn;
use crate::sim::objects::{Claim, Pool, Verb, keys, milli};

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

        let staying = |claim: &&Arc<Claim>| claim.pool == pool.id && !turn.world.karpenter.is_leaving(claim);
        let mut claims: Vec<_> = objects.claims.values().filter(staying).collect();
        claims.sort_by_key(|claim| (claim.initialized, objects.ledger.movers_on(&claim.node)));
        for claim in claims.into_iter().take((present - replicas) as usize) {
            turn.send(claim, Verb::Delete);
        }
    }
}

/// Nothing checks that the pods will fit. With no room under `limits.nodes`, drift stalls without a word.
pub fn replacement(pool: &Arc<Pool>, claim: &Claim, turn: &Turn) -> Option<Outcome> {
    let launch = launch(pool, Some(claim), 0, turn).filter(|_| headroom(pool, turn) > 0)?;
    Some(Outcome { launches: vec![launch], ..Outcome::default() })
}

/// Here the nodes that are leaving count too.
fn headroom(pool: &Pool, turn: &Turn) -> i64 {
    let running = turn.objects.busy.headcount(&pool.id).claims as i64;
    milli(&pool.spec()["limits"]["nodes"]).map_or(i64::from(u16::MAX), |most| most / 1000) - running
}

/// As like the old node as the pool allows. With none, `number` deals the zones.
fn launch(pool: &Arc<Pool>, old: Option<&Claim>, number: u32, turn: &Turn) -> Option<(Arc<Pool>, Value)> {
    let offers = offers::of_pool(pool, turn).into_iter().filter(|_| is_ready(&pool.class, turn.objects));
    let best = offers.min_by_key(|offer| {
        let differs = |key: &str| old.is_some_and(|old| old.labels()[key] != offer.profile.labels[key]);
        (differs(keys::ZONE), differs(keys::INSTANCE_TYPE), offer.rank(number))
    });
    Some((pool.clone(), best?.profile.labels))
}
