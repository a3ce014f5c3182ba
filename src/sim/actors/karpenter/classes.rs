//! Reconciles the status of EC2NodeClasses and NodePools.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{is_ready, limits, log};
use crate::actors::Turn;
use crate::amis::{Ami, Variant};
use crate::objects::{
    Conditions, Ec2NodeClass, NodePool, Object, Verb, condition, entries, items, keys, text,
};
use crate::world::World;
use crate::{Cause, twin};

const OTHER_CONDITIONS: [&str; 6] = [
    "CapacityReservationsReady",
    "PlacementGroupReady",
    "SubnetsReady",
    "SecurityGroupsReady",
    "InstanceProfileReady",
    "ValidationSucceeded",
];

pub fn resolve_images(turn: &mut Turn) {
    let actual = turn.world.eks.api_server;
    if turn.world.karpenter.version != actual && turn.polled("version", &"".into(), turn.timings.version_poll)
    {
        turn.world.karpenter.version = actual;
        log(turn, "INFO", "providers.version", "discovered kubernetes version", json!({"version": actual}));
    }

    let just_started = std::mem::take(&mut turn.world.karpenter.just_started);
    for class in turn.objects.classes.values() {
        stamp_hash(turn, class, keys::CLASS_HASH, class.hash(), "v5");
        if turn.world.found.was_unhealthy(class.kind, &class.id) {
            continue;
        }
        let amis = lookup_amis(turn.world, class);
        let edited = condition(class.status(), "Ready")["observedGeneration"] != class.generation;
        let failed = amis.is_empty() && class.alias().is_some();
        let moved = !amis.iter().map(|ami| &ami.id).eq(class.images.iter().map(|(id, _)| id));
        let had_subnets = condition(class.status(), "SubnetsReady")["status"] != "False";
        let subnets_changed = had_subnets == turn.world.faults.is_stuck(Cause::Class);
        if failed && !edited {
            // The status is left alone, so the EC2NodeClass stays Ready with the AMIs that it had.
            let error =
                format!("failed to discover any AMIs for alias {}", class.alias().unwrap_or_default());
            let fields = json!({"EC2NodeClass": {"name": class.name()}, "error": error});
            log(turn, "ERROR", "nodeclass", "Reconciler error", fields);
        } else if edited && turn.waited("edit", &class.id, turn.timings.reaction / 2)
            || subnets_changed && !edited
            || moved && !edited && (just_started || turn.polled("images", &class.id, turn.timings.class_poll))
        {
            turn.patch_status(class, class_status(turn, class, (!failed).then_some(&amis)));
        }
    }
}

fn stamp_hash(turn: &mut Turn, object: &Object, key: &str, hash: &str, version: &str) {
    if text(&object.annotations()[key]) != hash {
        let annotations = json!({key: hash, format!("{key}-version"): version});
        turn.send(object, Verb::Patch(json!({"metadata": {"annotations": annotations}})));
    }
}

/// The AMIs that an EC2NodeClass selects, newest first.
fn lookup_amis(world: &World, class: &Ec2NodeClass) -> Vec<Arc<Ami>> {
    let mut amis = match (twin::amis_of(world, class, world.karpenter.version), class.alias()) {
        (Some(found), _) => found,
        (_, Some(alias)) => {
            world.images.by_alias(alias, world.karpenter.version).into_iter().cloned().collect()
        }
        (_, None) => lookup_terms(world, items(&class.spec()["amiSelectorTerms"])),
    };
    if world.faults.is_stuck(Cause::Images) {
        amis.retain(|ami| ami.minor < world.scenario.target);
    }
    amis
}

/// The AMIs that these selector terms match. Karpenter keeps only the newest of each architecture.
fn lookup_terms(world: &World, terms: &[Value]) -> Vec<Arc<Ami>> {
    let of_parameter = |term: &Value| world.images.parameter(term["ssmParameter"].as_str()?);
    let ids =
        terms.iter().filter_map(|term| term["id"].as_str().map(String::from).or_else(|| of_parameter(term)));
    let ids: Vec<_> = ids.collect();
    let searches: Vec<_> =
        terms.iter().filter(|term| !term["name"].is_null() || !term["tags"].is_null()).collect();
    let found = |ami: &Ami| {
        let tagged = |(key, wanted): (&String, &Value)| {
            ami.tags.get(key).is_some_and(|value| wanted == "*" || wanted == value)
        };
        searches.iter().any(|term| {
            term["name"].as_str().is_none_or(|name| ami.is_named(name)) && entries(&term["tags"]).all(tagged)
        })
    };

    let mut survivors = Vec::<Arc<Ami>>::new();
    for ami in world.images.newest_first().filter(|ami| ids.contains(&ami.id) || found(ami)) {
        if survivors.iter().all(|newer| newer.arch != ami.arch) {
            survivors.push(ami.clone());
        }
    }
    survivors
}

/// `amis` is `None` if the lookup failed. `AMIsReady` then keeps an old generation, which stops all launches.
fn class_status(turn: &Turn, class: &Ec2NodeClass, amis: Option<&Vec<Arc<Ami>>>) -> Value {
    let conditions = OTHER_CONDITIONS.into_iter().fold(Conditions::of(class, turn.now), Conditions::set_true);
    let Some(amis) = amis else {
        return conditions.set("Ready", "Unknown", "ReconcilingDependents").into_status();
    };
    let conditions = match amis.is_empty() {
        true => {
            conditions.set("AMIsReady", "False", "AMINotFound").set("Ready", "False", "UnhealthyDependents")
        }
        false => conditions.set_true("AMIsReady").set_true("Ready"),
    };
    let has_subnets = !turn.world.faults.is_stuck(Cause::Class);
    let conditions = match has_subnets {
        true => conditions,
        false => conditions.set("SubnetsReady", "False", "SubnetsNotFound").set(
            "Ready",
            "False",
            "UnhealthyDependents",
        ),
    };
    let listed: Vec<_> = amis.iter().map(|ami| entry(ami, class.alias().is_some())).collect();
    let zones = turn.world.scenario.cluster.zones().into_iter().enumerate();
    let subnet = |(number, zone)| json!({"id": format!("subnet-{number:017x}"), "zone": zone});
    let subnets: Value = match turn.world.scenario.twin_of {
        Some(_) => class.status()["subnets"].clone(),
        None if has_subnets => zones.map(subnet).collect(),
        None => json!([]),
    };
    conditions.beside(json!({
        "amis": (!listed.is_empty()).then_some(listed),
        "instanceProfile": "nodes",
        "securityGroups": [{"id": "sg-00000000000000001", "name": "nodes"}],
        "subnets": subnets,
    }))
}

fn entry(ami: &Ami, of_alias: bool) -> Value {
    let mut requirements =
        vec![json!({"key": keys::ARCH, "operator": "In", "values": [ami.arch.in_kubernetes()]})];
    let of_variant: &[_] = match ami.variant {
        _ if !of_alias => &[],
        Variant::Standard => &[(keys::GPU_COUNT, "DoesNotExist"), (keys::ACCELERATOR_COUNT, "DoesNotExist")],
        Variant::Nvidia => &[(keys::GPU_COUNT, "Exists")],
        Variant::Neuron => &[(keys::ACCELERATOR_COUNT, "Exists")],
    };
    requirements.extend(of_variant.iter().map(|(key, operator)| json!({"key": key, "operator": operator})));
    json!({"id": ami.id, "name": ami.name, "requirements": requirements})
}

pub fn report_pools(turn: &mut Turn) {
    for pool in turn.objects.pools.values() {
        stamp_hash(turn, pool, keys::POOL_HASH, pool.hash(), "v3");
        report_pool(turn, pool);
    }
}

fn report_pool(turn: &mut Turn, pool: &NodePool) {
    let ready = is_ready(&pool.class, turn.objects);
    let class_generation = turn.objects.class(&pool.class).map_or(0, |class| class.generation);
    let nodes = limits::nodes_in(pool, turn);
    let status = pool.status();
    if pool.ready == ready
        && status["nodes"] == nodes
        && status["nodeClassObservedGeneration"] == class_generation
        && condition(status, "Ready")["observedGeneration"] == pool.generation
    {
        return;
    }
    let conditions = Conditions::of(pool, turn.now).set_true("ValidationSucceeded");
    let conditions = match ready {
        true => conditions.set_true("NodeClassReady").set_true("Ready"),
        false => conditions.set("NodeClassReady", "False", "NodeClassNotReady").set(
            "Ready",
            "False",
            "UnhealthyDependents",
        ),
    };
    let usage = limits::usage_of(pool, turn);
    let fields = json!({
        "nodes": nodes,
        "nodeClassObservedGeneration": class_generation,
        "resources": {
            "cpu": (usage.cpu / 1000).to_string(),
            "memory": format!("{}Mi", (usage.memory / 1000) >> 20),
            "nodes": nodes.to_string(),
        },
    });
    turn.patch_status(pool, conditions.beside(fields));
}
