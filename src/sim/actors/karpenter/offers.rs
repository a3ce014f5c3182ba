//! The kinds of node that each NodePool could launch.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::ami_for;
use crate::actors::Turn;
use crate::objects::{
    ClassRef, Id, NodePool, Objects, Port, Resources, Selector, digest, entries, items, keys, text,
};
use crate::placement::{Profile, Shape, describes_instance};

/// Caps the combinations of labels that a NodePool leaves open, for each instance type and zone.
const MOST_VARIANTS: usize = 32;

/// A kind of node that a NodePool could launch: an instance type in a zone, with its labels and taints.
pub struct Offer {
    pub pool: Id,
    pub profile: Profile,
    pub shape: Arc<Shape>,
    /// The resources left after the DaemonSets, and the host ports that those take.
    pub room: Resources,
    pub ports: Vec<Port>,
    /// The price, whether the instance type is new to the NodePool, and the index of the label variant.
    rank: (i64, bool, usize),
    /// The index of its zone, and how many zones the NodePool has.
    zone: (usize, usize),
}

impl Offer {
    /// Lower is chosen first. The zones take turns.
    pub fn rank(&self, launches: u32) -> ((i64, bool, usize), usize) {
        let (zone, zones) = self.zone;
        (self.rank, (zone + zones - launches as usize % zones) % zones)
    }
}

/// The offers that could be launched now, heaviest NodePool first. They are cached until their inputs change.
pub fn current(turn: &mut Turn) -> Arc<[Offer]> {
    let (objects, world) = (turn.objects, &*turn.world);
    let pools: Vec<_> =
        objects.pools.values().map(|pool| (pool.uid(), pool.generation, pool.ready)).collect();
    let classes: Vec<_> = objects.classes.values().map(|class| class.version).collect();
    let daemons: Vec<_> = objects.daemon_sets.values().map(|set| set.needs.key).collect();
    let elsewhere =
        (&world.karpenter.shortages, world.eks.auto_mode_minor.number(), objects.ledger.shapes.change_count);
    let basis = digest((pools, classes, daemons, elsewhere));
    if let Some((_, offers)) = world.karpenter.offers.as_ref().filter(|(known, _)| *known == basis) {
        return offers.clone();
    }

    let mut pools: Vec<_> =
        objects.pools.values().filter(|pool| pool.ready && pool.replicas.is_none()).collect();
    pools.sort_by_key(|pool| Reverse(pool.spec()["weight"].as_u64()));
    let mut offers = Vec::new();
    for pool in pools {
        let has_ami = |offer: &Offer| ami_for(&pool.class, &offer.profile.labels, turn).is_some();
        offers.extend(of_pool(pool, turn).into_iter().filter(has_ami));
    }
    let offers: Arc<[Offer]> = offers.into();
    turn.world.karpenter.offers = Some((basis, offers.clone()));
    offers
}

/// One NodePool's offers, in the zones that have capacity.
pub fn of_pool(pool: &NodePool, turn: &Turn) -> Vec<Offer> {
    let (objects, region) = (turn.objects, &turn.world.scenario.cluster.region);
    let template = &pool.spec()["template"];
    let demands = Selector::new(&template["metadata"]["labels"], &template["spec"]["requirements"]);
    let zones = zones_of(pool, &demands, turn);
    let mut offers = Vec::new();
    for (shape, is_own) in shapes_of(pool, &demands, objects) {
        for (number, zone) in zones.iter().enumerate() {
            if turn.world.karpenter.shortages.contains_key(zone) {
                continue;
            }
            let mut settled = shape.labels.clone();
            json_patch::merge(&mut settled, objects.ledger.shapes.zones.get(zone).unwrap_or(&json!({})));
            settled[keys::ZONE] = zone.as_str().into();
            for (variant, chosen) in variants(pool, &demands, &settled, objects).iter().enumerate() {
                let mut labels = labels_for(pool, region, zone);
                json_patch::merge(&mut labels, chosen);
                let profile = Profile { labels, taints: pool.taints.clone(), cordoned: false };
                let (taken, ports) = daemons_on(&profile, objects);
                let mut room = shape.room.clone();
                room -= &taken;
                let (rank, zone) = ((shape.price(), !is_own, variant), (number, zones.len()));
                offers.push(Offer {
                    pool: pool.id.clone(),
                    profile,
                    shape: shape.clone(),
                    room,
                    ports,
                    rank,
                    zone,
                });
            }
        }
    }
    offers
}

/// What the DaemonSets will take of such a node.
pub fn daemons_on(profile: &Profile, objects: &Objects) -> (Resources, Vec<Port>) {
    let (mut taken, mut ports) = (Resources::default(), Vec::new());
    for set in objects.daemon_sets.values() {
        if set.needs.nodes.matches_with(|key| profile.labels[key].as_str())
            && profile.taints.iter().all(|taint| taint.is_soft() || set.needs.tolerates(taint))
        {
            taken += &set.needs.resources;
            ports.extend_from_slice(&set.needs.ports);
        }
    }
    (taken, ports)
}

/// Whether the NodePool's requirements allow each of these labels.
fn meets(labels: &Value, demands: &Selector) -> bool {
    entries(labels).all(|(key, value)| demands.allows(key, value.as_str()))
}

/// The zones of the EC2NodeClass's subnets that the NodePool allows.
fn zones_of(pool: &NodePool, demands: &Selector, turn: &Turn) -> Vec<String> {
    let seen = &turn.objects.ledger.shapes.zones;
    let subnets = turn.objects.class(&pool.class).map_or(&[][..], |class| items(&class.status()["subnets"]));
    let mut zones: BTreeSet<_> =
        subnets.iter().filter_map(|it| it["zone"].as_str()).map(String::from).collect();
    if zones.is_empty() {
        let usual = turn.world.scenario.cluster.zones();
        zones.extend(seen.keys().cloned());
        if zones.iter().all(|zone| usual.contains(zone)) {
            zones.extend(usual);
        }
    }
    let is_allowed = |zone: &String| {
        demands.allows(keys::ZONE, Some(zone)) && seen.get(zone).is_none_or(|labels| meets(labels, demands))
    };
    zones.into_iter().filter(is_allowed).collect()
}

/// The instance types seen in the cluster that the NodePool allows, each with whether it has run that type. If it has
/// run none of them, a guessed type is added.
fn shapes_of(pool: &NodePool, demands: &Selector, objects: &Objects) -> Vec<(Arc<Shape>, bool)> {
    let shapes = &objects.ledger.shapes;
    let is_known_to_do = |shape: &Shape| {
        let mut demanded = demands.keys().filter(|key| describes_instance(key));
        !shape.is_accelerated() && demanded.all(|key| demands.allows(key, shape.labels[key].as_str()))
    };
    let allowed = shapes.for_pool(pool.name()).into_iter();
    let allowed =
        allowed.filter(|(shape, is_own)| meets(&shape.labels, demands) && (*is_own || is_known_to_do(shape)));
    let mut allowed: Vec<_> = allowed.map(|(shape, is_own)| (shape.clone(), is_own)).collect();
    if !allowed.iter().any(|(_, is_own)| *is_own) {
        let made_up = Shape::guess(text(&labels_for(pool, "", "")[keys::INSTANCE_TYPE]));
        allowed.push((Arc::new(made_up), false));
    }
    allowed
}

/// The `settled` labels, extended in each way that meets the NodePool's other requirements. Values in use come first.
fn variants(pool: &NodePool, demands: &Selector, settled: &Value, objects: &Objects) -> Vec<Value> {
    let requirements = items(&pool.spec()["template"]["spec"]["requirements"]);
    let open: BTreeSet<_> =
        demands.keys().chain([keys::CAPACITY_TYPE]).filter(|key| settled[*key].is_null()).collect();
    let mut variants = vec![settled.clone()];
    for key in open {
        let is_typed = describes_instance(key);
        let nodes =
            objects.ledger.profiles().filter(|node| !is_typed && node.labels[keys::POOL] == pool.name());
        let mut values: Vec<String> =
            nodes.filter_map(|node| node.labels[key].as_str()).map(String::from).collect();
        match key {
            keys::CAPACITY_TYPE => values.extend(["on-demand", "spot"].map(String::from)),
            keys::ARCH => values.push("amd64".into()),
            _ => {}
        }
        for named in requirements.iter().filter(|it| it["key"] == key).flat_map(|it| items(&it["values"])) {
            // A `Gt` or `Lt` bound is met by a number next to it.
            let beside = text(named).parse::<i32>().map(i64::from).map(|bound| [bound + 1, bound - 1]);
            values.push(text(named).into());
            values.extend(beside.into_iter().flatten().map(|number| number.to_string()));
        }
        let mut met = BTreeSet::new();
        values.retain(|value| demands.allows(key, Some(value)) && met.insert(value.clone()));
        values.truncate(if is_typed { 1 } else { MOST_VARIANTS / variants.len() });
        if values.is_empty() || is_typed && demands.allows(key, None) {
            continue;
        }
        let with = |variant: &Value, value: &String| {
            let mut variant = variant.clone();
            variant[key] = value.as_str().into();
            variant
        };
        let wider: Vec<_> = variants
            .iter()
            .flat_map(|variant| values.iter().map(move |value| with(variant, value)))
            .collect();
        variants = wider;
    }
    variants
}

/// The labels of a node of this NodePool, with the first value of each requirement that the defaults do not meet.
pub fn labels_for(pool: &NodePool, region: &str, zone: &str) -> Value {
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
        if let Some(first) = values.first()
            && !values.contains(&labels[key])
        {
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
