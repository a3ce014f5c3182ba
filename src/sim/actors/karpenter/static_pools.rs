//! Pools with `replicas`, which keep their size and are replaced one for one.

use std::sync::Arc;

use serde_json::Value;

use super::is_ready;
use super::provisioning::{self, Outcome, labels_for, most_nodes, nodes_in};
use crate::sim::actors::Turn;
use crate::sim::objects::{Claim, Pool, Verb, keys, text};

pub fn keep_size(turn: &mut Turn) {
    let objects = turn.objects;
    for pool in objects.pools.values() {
        let Some(replicas) = pool.replicas else { continue };
        let present = nodes_in(pool, turn);
        let zones = turn.world.scenario.cluster.zones();
        let missing = (present..replicas.min(present + headroom(pool, turn))).map(|n| &zones[n as usize % 3]);
        let launches = missing.filter_map(|zone| launch(pool, zone, turn)).collect();
        provisioning::carry_out(turn, Outcome { launches, ..Outcome::default() });

        let staying = |claim: &&Arc<Claim>| claim.pool == pool.id && !turn.world.karpenter.is_leaving(claim);
        let mut claims: Vec<_> = objects.claims.values().filter(staying).collect();
        claims.sort_by_key(|claim| {
            let pods = objects.pods_on(&claim.node).iter().filter(|pod| pod.would_move());
            (claim.initialized, pods.count())
        });
        for claim in claims.into_iter().take((present - replicas).max(0) as usize) {
            turn.send(claim, Verb::Delete);
        }
    }
}

/// Nothing checks that the pods will fit. With no room under `limits.nodes`, drift stalls without a word.
pub fn replacement(pool: &Arc<Pool>, claim: &Claim, turn: &Turn) -> Option<Outcome> {
    let launch =
        launch(pool, text(&claim.labels()[keys::ZONE]), turn).filter(|_| headroom(pool, turn) > 0)?;
    Some(Outcome { launches: vec![launch], ..Outcome::default() })
}

/// Here the nodes that are leaving count too.
fn headroom(pool: &Pool, turn: &Turn) -> i64 {
    let running = turn.objects.claims.values().filter(|claim| claim.pool == pool.id).count() as i64;
    most_nodes(pool).unwrap_or(i64::from(u16::MAX)) - running
}

fn launch(pool: &Arc<Pool>, zone: &str, turn: &Turn) -> Option<(Arc<Pool>, Value)> {
    let possible = is_ready(&pool.class, turn.objects) && !turn.world.karpenter.shortages.contains_key(zone);
    possible.then(|| (pool.clone(), labels_for(pool, &turn.world.scenario.cluster.region, zone)))
}
