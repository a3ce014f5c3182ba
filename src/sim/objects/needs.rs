//! What a pod asks of its node and of its neighbours.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::json::{entries, items, text};
use super::{Resources, Selector, Taint, keys};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Labels whose value differs for each pod. Without them, one workload's pods are all alike.
pub const OWN_LABELS: [&str; 3] =
    [keys::POD_NAME, keys::POD_INDEX, "batch.kubernetes.io/job-completion-index"];

/// A pod's scheduling constraints: its requests, selectors, affinities, tolerations and host ports. Pods with the same
/// constraints share one value.
#[derive(Debug)]
pub struct PodConstraints {
    /// A hash of all the constraints.
    pub key: u64,
    /// A hash of only the node selector, node affinity and tolerations.
    pub node_key: u64,
    pub namespace: String,
    pub labels: Value,
    pub resources: Resources,
    pub nodes: NodeRule,
    /// By weight, heaviest first.
    pub preferred_nodes: Vec<(i64, Selector)>,
    pub ports: Vec<Port>,
    pub rules: Vec<PodRule>,
    pub priority: i64,
    pub fargate: bool,
    /// The pod mounts a PersistentVolumeClaim. Which one may differ from pod to pod.
    pub volume: bool,
    /// It tolerates Karpenter's taint, so evicting it would only bring it back.
    pub ignores_drain: bool,
    tolerations: Value,
}

/// A pod spec that is hashed but not fully parsed, so that existing `PodConstraints` with the same key can be reused.
pub struct PodSpecDigest<'a> {
    pub key: u64,
    node_key: u64,
    namespace: &'a str,
    labels: &'a Value,
    spec: &'a Value,
    node_affinity: &'a Value,
    resources: Resources,
    ports: Vec<Port>,
}

pub fn digest(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// The names of the PersistentVolumeClaims that a pod mounts.
pub fn claims_of(spec: &Value) -> impl Iterator<Item = &str> {
    items(&spec["volumes"]).iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

impl<'a> PodSpecDigest<'a> {
    /// `settled` is for a bound DaemonSet pod. Its node affinity is ignored, since it names one node and would make
    /// every such pod's key different.
    pub fn of(namespace: &'a str, labels: &'a Value, spec: &'a Value, settled: bool) -> Self {
        let affinity = &spec["affinity"];
        let node_affinity = if settled { &Value::Null } else { &affinity["nodeAffinity"] };
        let (resources, ports) = (Resources::requested_by(spec), Port::all_of(spec));
        let node_key = digest((&spec["nodeSelector"], node_affinity, &spec["tolerations"]));
        let rules =
            (&affinity["podAffinity"], &affinity["podAntiAffinity"], &spec["topologySpreadConstraints"]);
        let rest = (&spec["priority"], &spec["schedulerName"], claims_of(spec).next().is_some());
        let shared: Vec<_> = shared(labels).collect();
        let key = digest((node_key, namespace, shared, &resources, &ports, rules, rest));
        Self { key, node_key, namespace, labels, spec, node_affinity, resources, ports }
    }

    pub fn read(self) -> PodConstraints {
        let Self { key, node_key, namespace, labels, spec, node_affinity, resources, ports } = self;
        let preference = |term: &Value| (weight_of(term), node_term(&term["preference"]));
        let mut preferred_nodes: Vec<_> = items(&node_affinity[PREFERRED]).iter().map(preference).collect();
        preferred_nodes.sort_by_key(|(weight, _)| -weight);
        PodConstraints {
            key,
            node_key,
            namespace: namespace.into(),
            labels: shared(labels).map(|(key, value)| (key.clone(), value.clone())).collect(),
            resources,
            nodes: NodeRule::read(&spec["nodeSelector"], &node_affinity[REQUIRED]),
            preferred_nodes,
            ports,
            rules: PodRule::all_of(spec, labels),
            priority: spec["priority"].as_i64().unwrap_or_default(),
            fargate: text(&spec["schedulerName"]) == keys::FARGATE_SCHEDULER,
            volume: claims_of(spec).next().is_some(),
            ignores_drain: Taint::new(keys::DISRUPTED, "NoSchedule").is_tolerated_by(&spec["tolerations"]),
            tolerations: spec["tolerations"].clone(),
        }
    }
}

fn shared(labels: &Value) -> impl Iterator<Item = (&String, &Value)> {
    entries(labels).filter(|(key, _)| !OWN_LABELS.contains(&key.as_str()))
}

fn weight_of(term: &Value) -> i64 {
    term["weight"].as_i64().unwrap_or(1).clamp(1, 100)
}

impl PodConstraints {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        taint.is_tolerated_by(&self.tolerations)
    }

    /// Whether two nodes that differ only in name may suit it differently.
    pub fn names_nodes(&self) -> bool {
        self.nodes.names_nodes || self.preferred_nodes.iter().any(|(_, term)| names_nodes(term))
    }

    pub fn has_preferences(&self) -> bool {
        !self.preferred_nodes.is_empty() || self.rules.iter().any(|rule| rule.weight.is_some())
    }

    /// Whether a volume or a required affinity or spread may leave the pod few nodes to go to.
    pub fn is_choosy(&self) -> bool {
        self.volume || self.rules.iter().any(|rule| rule.weight.is_none())
    }
}

/// A node selector, with the required node affinity terms of which one must also match.
#[derive(Debug)]
pub struct NodeRule {
    always: Selector,
    terms: Option<Vec<Selector>>,
    pub names_nodes: bool,
}

fn node_term(term: &Value) -> Selector {
    let [labels, fields] =
        ["matchExpressions", "matchFields"].map(|key| Selector::new(&Value::Null, &term[key]));
    labels.and(fields)
}

fn names_nodes(selector: &Selector) -> bool {
    selector.keys().any(|key| key == keys::HOSTNAME || key == keys::NAME_FIELD)
}

impl NodeRule {
    pub fn read(node_selector: &Value, required: &Value) -> Self {
        let always = Selector::new(node_selector, &Value::Null);
        // An empty term matches no node.
        let terms: Option<Vec<_>> = (required["nodeSelectorTerms"].as_array())
            .map(|terms| terms.iter().map(node_term).filter(|term| !term.is_empty()).collect());
        let names_nodes = terms.iter().flatten().chain([&always]).any(names_nodes);
        Self { always, terms, names_nodes }
    }

    pub fn matches_with<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.always.matches_with(&value_of)
            && self.terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches_with(&value_of)))
    }
}

/// A host port that a pod binds on its node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    number: u64,
    protocol: String,
    /// `None` for every address.
    address: Option<String>,
}

impl Port {
    fn all_of(spec: &Value) -> Vec<Self> {
        let field = if spec["hostNetwork"] == true { "containerPort" } else { "hostPort" };
        let sidecars = items(&spec["initContainers"]).iter().filter(|it| it["restartPolicy"] == "Always");
        let ports = items(&spec["containers"]).iter().chain(sidecars).flat_map(|it| items(&it["ports"]));
        let read = |port: &Value| {
            Some(Self {
                number: port[field].as_u64().filter(|number| *number > 0)?,
                protocol: port["protocol"].as_str().unwrap_or("TCP").into(),
                address: port["hostIP"]
                    .as_str()
                    .filter(|ip| !matches!(*ip, "" | "0.0.0.0"))
                    .map(String::from),
            })
        };
        ports.filter_map(read).collect()
    }

    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && self.address.as_ref().zip(other.address.as_ref()).is_none_or(|(one, other)| one == other)
    }
}

/// One pod affinity term, anti-affinity term or topology spread constraint.
#[derive(Debug)]
pub struct PodRule {
    pub effect: Effect,
    /// The node label whose values are the domains.
    pub key: String,
    /// `None` matches no pod.
    pub pods: Option<Selector>,
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
    /// `None` for a rule that is required.
    pub weight: Option<i64>,
}

/// The kind of a `PodRule`: affinity, anti-affinity or topology spread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Attracts,
    Repels,
    Spreads { max_skew: i64, min_domains: usize, heeds_selector: bool, heeds_taints: bool },
}

impl PodRule {
    fn all_of(spec: &Value, labels: &Value) -> Vec<Self> {
        let mut rules = Vec::new();
        for (field, effect) in [("podAffinity", Effect::Attracts), ("podAntiAffinity", Effect::Repels)] {
            let terms = &spec["affinity"][field];
            rules.extend(items(&terms[REQUIRED]).iter().map(|term| Self::read(term, effect, None, labels)));
            for term in items(&terms[PREFERRED]) {
                rules.push(Self::read(&term["podAffinityTerm"], effect, Some(weight_of(term)), labels));
            }
        }
        for spread in items(&spec["topologySpreadConstraints"]) {
            let effect = Effect::Spreads {
                max_skew: spread["maxSkew"].as_i64().unwrap_or(1),
                min_domains: spread["minDomains"].as_u64().unwrap_or(1) as usize,
                heeds_selector: spread["nodeAffinityPolicy"] != "Ignore",
                heeds_taints: spread["nodeTaintsPolicy"] == "Honor",
            };
            let weight = (spread["whenUnsatisfiable"] == "ScheduleAnyway").then_some(1);
            let mut rule = Self::read(spread, effect, weight, labels);
            rule.pods.take_if(|pods| pods.is_empty());
            rules.push(rule);
        }
        rules
    }

    fn read(term: &Value, effect: Effect, weight: Option<i64>, labels: &Value) -> Self {
        let like_own = |field: &str, negated| {
            let own =
                items(&term[field]).iter().filter_map(|key| Some((text(key), labels[text(key)].as_str()?)));
            Selector::comparing(own, negated)
        };
        let narrowed = |pods: Selector| {
            pods.and(like_own("matchLabelKeys", false)).and(like_own("mismatchLabelKeys", true))
        };
        Self {
            effect,
            key: text(&term["topologyKey"]).into(),
            pods: Selector::read(&term["labelSelector"]).map(narrowed),
            namespaces: items(&term["namespaces"]).iter().map(|name| text(name).into()).collect(),
            namespace_selector: Selector::read(&term["namespaceSelector"]),
            weight,
        }
    }

    /// Whether this rule of a pod in `home` is about `other`. `labels_of` gives a namespace's labels.
    pub fn selects<'a>(
        &self,
        home: &str,
        other: &PodConstraints,
        labels_of: impl Fn(&str) -> &'a Value,
    ) -> bool {
        let is_in_scope = match &self.namespace_selector {
            None if self.namespaces.is_empty() => home == other.namespace,
            selector => {
                self.namespaces.contains(&other.namespace)
                    || selector.as_ref().is_some_and(|selector| selector.matches(labels_of(&other.namespace)))
            }
        };
        is_in_scope && self.pods.as_ref().is_some_and(|pods| pods.matches(&other.labels))
    }

    pub fn is_required(&self, effect: Effect) -> bool {
        self.weight.is_none() && self.effect == effect
    }
}
