//! Karpenter's scheduling simulation, and the claims that come of it.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{image_for, is_held, log};
use crate::sim::actors::{Turn, kubelet};
use crate::sim::objects::{
    Claim, ClassRef, Id, Kind, Node, Objects, Pod, Pool, Resources, Taint, Write, after, condition, entries,
    items, keys, milli, text,
};
use crate::sim::placement::{Host, crowded_zones};
use crate::sim::world::World;

/// Where the homeless pods would go.
#[derive(Default)]
pub struct Outcome {
    /// The pool and labels of each node to launch.
    pub launches: Vec<(Arc<Pool>, Value)>,
    pub nominated: Vec<Id>,
    /// Whether a running pod would have nowhere to go, or only a node that is not up yet.
    pub blocked: bool,
}

pub fn provision(turn: &mut Turn) {
    if homeless(turn).is_empty() || !is_synced(turn.objects) {
        return;
    }
    if turn.waited("batch", &Id::default(), turn.timings.reaction) {
        let outcome = simulate(turn, None);
        carry_out(turn, outcome);
    }
}

/// While any claim lacks an instance, provisioning and disruption both stall.
pub fn is_synced(objects: &Objects) -> bool {
    objects.claims.values().all(|claim| !claim.image.is_empty() || claim.deleting)
}

/// Nominates the nodes and creates the claims, whose names it returns.
pub fn carry_out(turn: &mut Turn, outcome: Outcome) -> Vec<Id> {
    let until = after(turn.now, turn.timings.nomination);
    turn.world.karpenter.nominated.extend(outcome.nominated.into_iter().map(|node| (node, until)));
    let create = |(pool, labels): (Arc<Pool>, Value)| {
        let write = new_claim(turn.world, turn.objects, &pool, labels);
        let name = write.id.clone();
        let fields = json!({"NodePool": {"name": pool.name()}, "NodeClaim": {"name": name}});
        log(turn, "INFO", "provisioner", "created nodeclaim", fields);
        turn.write(write);
        name
    };
    outcome.launches.into_iter().map(create).collect()
}

/// What counts against the pool's limits.
pub fn nodes_in(pool: &Pool, turn: &Turn) -> i64 {
    let claims = turn.objects.claims.values();
    claims.filter(|claim| claim.pool == pool.id && !turn.world.karpenter.is_leaving(claim)).count() as i64
}

/// The pods that a drain of this node would move. One that is held might never go, so it gets no room.
fn movers<'a>(node: &str, objects: &'a Objects) -> impl Iterator<Item = &'a Pod> {
    objects.pods_on(node).iter().map(Arc::as_ref).filter(|pod| pod.would_move() && !is_held(pod, objects))
}

/// Pods that have no node, or whose node is leaving.
fn homeless<'a>(turn: &Turn<'a>) -> Vec<&'a Pod> {
    let objects = turn.objects;
    let unschedulable =
        |pod: &&Pod| text(&condition(pod.status(), "PodScheduled")["reason"]) == "Unschedulable";
    let mut pods: Vec<_> = objects
        .pods_on("")
        .iter()
        .map(Arc::as_ref)
        .filter(|pod| pod.would_move())
        .filter(unschedulable)
        .collect();
    for claim in objects
        .claims
        .values()
        .filter(|claim| !claim.node.is_empty() && turn.world.karpenter.is_leaving(claim))
    {
        pods.extend(movers(&claim.node, objects));
    }
    pods
}

/// A node that the simulation may use.
struct Berth<'a> {
    host: Host<'a>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Initialized,
    Starting,
    Planned,
}

/// Places the homeless pods and the candidate's: on existing nodes first, drifted or not, then on new ones.
pub fn simulate(turn: &Turn, candidate: Option<&Claim>) -> Outcome {
    let objects = turn.objects;
    let mut pods = homeless(turn);
    pods.extend(candidate.into_iter().flat_map(|claim| movers(&claim.node, objects)));
    // A new node's zone is fixed by its first pod, so those that care about zones go first.
    pods.sort_by_key(|pod| (!pod.needs.even_over_zones, Reverse(pod.needs.resources.cpu)));

    let offers = offers(turn);
    let blanks: Vec<_> = offers.iter().map(|(pool, labels)| unborn(labels, &pool.taints, objects)).collect();
    let mut fleet = fleet(turn, candidate);
    let mut outcome = Outcome::default();
    for pod in pods {
        let crowded = crowded_zones(pod, fleet.iter().map(|berth| &berth.host).chain(&blanks));
        // Unlike the scheduler, Karpenter takes PreferNoSchedule as a hard rule.
        let suits = |host: &Host| host.admits(pod) && !host.discourages(pod) && !crowded.contains(&host.zone);

        if let Some(Berth { host, stage }) = fleet.iter_mut().find(|berth| suits(&berth.host)) {
            host.add(pod);
            outcome.nominated.extend(host.node.map(|node| node.id.clone()));
            outcome.blocked |=
                *stage == Stage::Starting && candidate.is_some_and(|claim| claim.node == pod.node);
        } else if let Some((offer, blank)) = offers
            .iter()
            .zip(&blanks)
            .find(|((pool, _), blank)| suits(blank) && has_room(pool, turn, candidate, &outcome))
        {
            let mut host = blank.clone();
            host.add(pod);
            fleet.push(Berth { host, stage: Stage::Planned });
            outcome.launches.push(offer.clone());
        } else {
            outcome.blocked |= !pod.node.is_empty();
        }
    }
    outcome
}

/// As many as fit under the pool's limits, if it has any.
pub fn most_nodes(pool: &Pool) -> Option<i64> {
    let (limits, node) = (&pool.spec()["limits"], kubelet::capacity());
    let fitting = |resource| milli(&limits[resource])?.checked_div(milli(&node[resource]).unwrap_or(1000));
    ["cpu", "memory", "nodes"].into_iter().filter_map(fitting).min()
}

/// The candidate's own capacity is credited back, so a pool at its limit can swap like for like.
fn has_room(pool: &Pool, turn: &Turn, candidate: Option<&Claim>, outcome: &Outcome) -> bool {
    let Some(most) = most_nodes(pool) else { return true };
    let planned = outcome.launches.iter().filter(|(planned, _)| planned.id == pool.id).count() as i64;
    nodes_in(pool, turn) + planned - i64::from(candidate.is_some_and(|claim| claim.pool == pool.id)) < most
}

/// Each kind of node that could be launched, by the pool's weight, with the zones taking turns.
fn offers(turn: &Turn) -> Vec<(Arc<Pool>, Value)> {
    let cluster = &turn.world.scenario.cluster;
    let mut zones = cluster.zones();
    zones.rotate_left(turn.world.launches as usize % 3);
    let mut pools: Vec<_> =
        turn.objects.pools.values().filter(|pool| pool.ready && pool.replicas.is_none()).collect();
    pools.sort_by_key(|pool| Reverse(pool.spec()["weight"].as_u64()));
    let has_image = |(pool, labels): &(Arc<Pool>, Value)| image_for(&pool.class, labels, turn).is_some();
    let zones: Vec<_> =
        zones.iter().filter(|zone| !turn.world.karpenter.shortages.contains_key(*zone)).collect();
    let in_zones = pools.into_iter().flat_map(|pool| zones.iter().map(move |zone| (pool, zone)));
    in_zones
        .map(|(pool, zone)| (pool.clone(), labels_for(pool, &cluster.region, zone)))
        .filter(has_image)
        .collect()
}

fn fleet<'a>(turn: &Turn<'a>, candidate: Option<&Claim>) -> Vec<Berth<'a>> {
    let objects = turn.objects;
    let foreign = |node: &&Arc<Node>| node.labels()[keys::POOL].is_null() && !node.deleting;
    let mut fleet: Vec<_> = (objects.nodes.values().filter(foreign))
        .map(|node| Berth { host: Host::of(node, objects), stage: Stage::Initialized })
        .collect();
    for claim in objects.claims.values() {
        if turn.world.karpenter.is_leaving(claim)
            || candidate.is_some_and(|candidate| candidate.id == claim.id)
        {
            continue;
        }
        let mut host = match objects.node_of(claim) {
            Some(node) => Host::of(node, objects),
            None => unborn(
                claim.labels(),
                objects.pools.get(&claim.pool).map_or(&[], |pool| &pool.taints),
                objects,
            ),
        };
        if !claim.initialized {
            host.taints.retain(|taint| taint.key != keys::NOT_READY);
        }
        fleet.push(Berth {
            host,
            stage: if claim.initialized { Stage::Initialized } else { Stage::Starting },
        });
    }
    fleet.sort_by_key(|berth| berth.stage);
    fleet
}

/// A node still to come, with room set aside for its DaemonSets.
fn unborn<'a>(labels: &'a Value, taints: &'a [Taint], objects: &Objects) -> Host<'a> {
    let mut free = Resources::read(&kubelet::allocatable());
    for set in objects.daemon_sets.values().filter(|set| set.needs.selector.matches(labels)) {
        free -= set.needs.resources;
    }
    let zone = text(&labels[keys::ZONE]);
    Host { node: None, labels, zone, taints: taints.iter().collect(), free, residents: Vec::new() }
}

/// The labels of a node of this pool. Of each requirement's values it gets the first.
pub fn labels_for(pool: &Pool, region: &str, zone: &str) -> Value {
    let template = &pool.spec()["template"];
    let mut labels = json!({
        keys::POOL: pool.name(),
        keys::ARCH: "amd64",
        keys::ZONE: zone,
        keys::CAPACITY_TYPE: "on-demand",
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/region": region,
    });
    match &pool.class {
        ClassRef::Ec2(name) => labels[keys::CLASS] = json!(name),
        ClassRef::AutoMode(name) => {
            labels["eks.amazonaws.com/nodeclass"] = json!(name);
            labels[keys::COMPUTE_TYPE] = "auto".into();
        }
    }
    for requirement in
        items(&template["spec"]["requirements"]).iter().filter(|each| text(&each["operator"]) == "In")
    {
        let (key, values) = (text(&requirement["key"]), items(&requirement["values"]));
        if let Some(first) = values.first().filter(|_| !values.contains(&labels[key])) {
            labels[key] = first.clone();
        }
    }
    for (key, value) in entries(&template["metadata"]["labels"]) {
        labels[key] = value.clone();
    }
    let instance_type = match (text(&labels[keys::ARCH]), labels[keys::GPU_COUNT].is_null()) {
        ("arm64", true) => "m6g.xlarge",
        ("arm64", false) => "g5g.xlarge",
        (_, true) => "m5.xlarge",
        (_, false) => "g4dn.xlarge",
    };
    if labels[keys::INSTANCE_TYPE].is_null() {
        labels[keys::INSTANCE_TYPE] = instance_type.into();
    }
    labels
}

pub fn new_claim(world: &mut World, objects: &Objects, pool: &Pool, labels: Value) -> Write {
    let template = &pool.spec()["template"];
    let mut annotations = json!({
        keys::POOL_HASH: pool.hash(),
        format!("{}-version", keys::POOL_HASH): "v3",
    });
    if let Some(class) = objects.class(&pool.class) {
        annotations[keys::CLASS_HASH] = class.hash().into();
        annotations[format!("{}-version", keys::CLASS_HASH)] = "v5".into();
    }
    for (key, value) in entries(&template["metadata"]["annotations"]) {
        annotations[key] = value.clone();
    }
    let metadata = json!({
        "name": world.generate_name(pool.name()),
        "labels": labels,
        "annotations": annotations,
        "finalizers": [keys::TERMINATION],
        "ownerReferences": [pool.as_owner()],
    });
    Write::create(Kind::Claim, json!({"metadata": metadata, "spec": template["spec"]}))
}
