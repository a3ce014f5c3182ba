//! Marks NodeClaims drifted or consolidatable, and deletes expired or interrupted ones, whatever the budgets say.

use serde_json::{Value, json};

use super::{ami_for, log};
use crate::actors::Turn;
use crate::objects::{
    Conditions, Edit, NodeClaim, Objects, Selector, Verb, after, condition, digest, keys, text,
};
use crate::{Change, Kind, Reason};

/// Ignores a NodePool's status, which changes with each node and is no reason to recheck every NodeClaim.
fn are_pools_unchanged(objects: &Objects, judged: &mut u64) -> bool {
    let pools = digest(Vec::from_iter(objects.pools.values().map(|it| (&it.id, it.generation, it.hash()))));
    std::mem::replace(judged, pools) == pools
}

pub fn mark_drift(turn: &mut Turn) {
    let objects = turn.objects;
    let same_pools = are_pools_unchanged(objects, &mut turn.world.karpenter.pools_for_drift);
    let same_classes = turn.edited(Kind::Class).is_some_and(|classes| classes.is_empty());
    let touched = if same_pools && same_classes { turn.edited(Kind::Claim) } else { None };
    turn.each(&objects.claims, touched, |turn, claim| {
        if claim.image.is_empty() || claim.deleting {
            return;
        }
        let Some(reason) = drift_of(claim, turn) else { return };
        let marked = if claim.drifted { text(&condition(claim.status(), "Drifted")["reason"]) } else { "" };
        if reason != marked {
            let conditions = Conditions::of(claim, turn.now);
            // When drift ends the condition is removed, never set False.
            let conditions = if reason.is_empty() {
                conditions.remove("Drifted")
            } else {
                conditions.set("Drifted", "True", reason)
            };
            turn.patch_status(claim, conditions.into_status());
        }
    });
}

/// The first drift reason that applies, empty if none does, and `None` if drift cannot be determined.
fn drift_of(claim: &NodeClaim, turn: &Turn) -> Option<&'static str> {
    let (pool, class) = (turn.objects.pools.get(&claim.pool)?, turn.objects.class(&claim.class));
    let (labels, annotations) = (claim.labels(), claim.annotations());
    let differs = |key, hash: &str| annotations[key].as_str().is_some_and(|stamped| stamped != hash);
    let requirements = &pool.spec()["template"]["spec"]["requirements"];
    // A NodeClaim starts with its NodePool's requirements, so they can differ only after an edit.
    let unmet = || pool.generation > 1 && !Selector::new(&Value::Null, requirements).matches(labels);
    if differs(keys::POOL_HASH, pool.hash()) {
        Some("NodePoolDrifted")
    } else if unmet() {
        Some("RequirementsDrifted")
    } else if class.is_some_and(|class| differs(keys::CLASS_HASH, class.hash())) {
        Some("NodeClassDrift")
    } else if !claim.class.is_auto_mode() && class?.images.is_empty() {
        None
    } else if ami_for(&claim.class, labels, turn) != Some(&claim.image) {
        Some("AMIDrift")
    } else {
        Some("")
    }
}

pub fn mark_consolidatable(turn: &mut Turn) {
    let objects = turn.objects;
    let same_pools = are_pools_unchanged(objects, &mut turn.world.karpenter.pools_for_consolidation);
    let edited = if same_pools { turn.edited(Kind::Claim).zip(turn.edits(Kind::Pod)) } else { None };
    let touched = edited.map(|(mut claims, pods)| {
        let nodes = pods.flat_map(Edit::pods).filter_map(|pod| objects.nodes.get(&pod.node));
        claims.extend(nodes.filter_map(|node| node.claim.clone()));
        claims
    });
    turn.each(&objects.claims, touched, |turn, claim| {
        if !claim.initialized || claim.deleting {
            return;
        }
        let pods = objects.ledger.hash_of_movers(&claim.node);
        let known = turn.world.karpenter.pod_events.entry(claim.id.clone()).or_insert((pods, turn.now));
        if known.0 != pods {
            *known = (pods, turn.now);
        }
        let since = known.1;

        let wait = objects
            .pools
            .get(&claim.pool)
            .filter(|pool| pool.replicas.is_none() && !turn.world.found.claims.contains(&claim.id))
            .and_then(|pool| pool.consolidate_after);
        let quiet = wait.is_some_and(|wait| turn.reached(after(since, wait)));
        if quiet != claim.consolidatable {
            let conditions = Conditions::of(claim, turn.now);
            let conditions = if quiet {
                conditions.set_true("Consolidatable")
            } else {
                conditions.remove("Consolidatable")
            };
            turn.patch_status(claim, conditions.into_status());
        }
    });
}

/// Expiry drains first, and leaves the launching to the provisioner.
pub fn expire(turn: &mut Turn) {
    let objects = turn.objects;
    for claim in objects.claims.values().filter(|claim| !claim.deleting) {
        if claim.expires.is_some_and(|expires| turn.reached(expires)) {
            let fields = json!({"NodeClaim": {"name": claim.name()}});
            log(turn, "INFO", "nodeclaim.expiration", "deleting expired nodeclaim", fields);
            delete_forcefully(turn, claim, Reason::Expired);
        }
    }
}

pub fn heed_spot_notices(turn: &mut Turn) {
    let objects = turn.objects;
    let noticed = turn.world.spot_notices.keys().filter_map(|claim| objects.claims.get(claim));
    for claim in noticed.filter(|claim| !claim.deleting).collect::<Vec<_>>() {
        let fields = json!({"NodeClaim": {"name": claim.name()}, "messageKind": "spot_interrupted"});
        log(turn, "INFO", "interruption", "initiating delete from interruption message", fields);
        delete_forcefully(turn, claim, Reason::Interrupted);
    }
}

fn delete_forcefully(turn: &mut Turn, claim: &NodeClaim, reason: Reason) {
    turn.send(claim, Verb::Delete);
    let (node, minor) = (claim.node.to_string(), turn.objects.node_of(claim).and_then(|node| node.minor));
    turn.world.record(turn.now, Change::Disrupted { node, claim: claim.name().into(), minor, reason });
}
