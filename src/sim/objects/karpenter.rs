//! Views of Karpenter's kinds.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::*;

views_of_objects!(Claim, Pool, Class);

#[derive(Debug)]
pub enum ClassRef {
    Ec2(Id),
    /// No object stands for such a class, since EKS alone chooses its images.
    AutoMode(Id),
}

impl ClassRef {
    fn read(spec: &Value) -> Self {
        let reference = &spec["nodeClassRef"];
        let name = text(&reference["name"]).into();
        if reference["group"] == keys::AUTO_MODE_GROUP { Self::AutoMode(name) } else { Self::Ec2(name) }
    }

    pub fn is_auto_mode(&self) -> bool {
        matches!(self, Self::AutoMode(_))
    }
}

#[derive(Debug)]
pub struct Claim {
    object: Arc<Object>,
    pub pool: Id,
    pub class: ClassRef,
    /// Empty until it is launched.
    pub image: String,
    /// Empty until it is registered.
    pub node: Id,
    /// Nothing until it is launched.
    pub capacity: Resources,
    pub initialized: bool,
    pub drifted: bool,
    /// To the second.
    pub drifted_at: Option<Timestamp>,
    pub consolidatable: bool,
    pub terminating: bool,
    pub expires: Option<Timestamp>,
    pub grace_period: Option<Duration>,
}

impl Claim {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let (spec, status) = (object.spec(), object.status());
        let holding =
            items(&status["conditions"]).iter().filter(|condition| text(&condition["status"]) == "True");
        let holding: Vec<_> = holding.map(|condition| text(&condition["type"])).collect();
        let created = text(&object.metadata()["creationTimestamp"]).parse().ok();
        Self {
            pool: text(&object.labels()[keys::POOL]).into(),
            class: ClassRef::read(spec),
            image: text(&status["imageID"]).into(),
            node: text(&status["nodeName"]).into(),
            capacity: Resources::read(&status["capacity"]),
            initialized: holding.contains(&"Initialized"),
            drifted: holding.contains(&"Drifted"),
            drifted_at: text(&condition(status, "Drifted")["lastTransitionTime"]).parse().ok(),
            consolidatable: holding.contains(&"Consolidatable"),
            terminating: holding.contains(&"InstanceTerminating"),
            expires: created.zip(duration(&spec["expireAfter"])).map(|(created, life)| after(created, life)),
            grace_period: duration(&spec["terminationGracePeriod"]),
            object,
        }
    }

    /// Whether it counts toward the size of its pool's budgets.
    pub fn is_in_service(&self) -> bool {
        self.initialized && !self.terminating
    }
}

#[derive(Debug)]
pub struct Pool {
    object: Arc<Object>,
    pub class: ClassRef,
    /// Of a static pool.
    pub replicas: Option<i64>,
    pub ready: bool,
    pub consolidate_after: Option<Duration>,
    pub taints: Vec<Taint>,
    hash: OnceLock<String>,
}

impl Pool {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let template = &object.spec()["template"]["spec"];
        Self {
            class: ClassRef::read(template),
            replicas: object.spec()["replicas"].as_i64(),
            ready: is_true(object.status(), "Ready"),
            consolidate_after: duration(&object.spec()["disruption"]["consolidateAfter"]),
            taints: items(&template["taints"]).iter().map(Taint::read).collect(),
            hash: OnceLock::new(),
            object,
        }
    }

    /// Of the template, less its requirements.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| {
            let template = &self.spec()["template"];
            hash_without(&template["spec"], &["requirements"], &template["metadata"].to_string())
        })
    }
}

#[derive(Debug)]
pub struct Class {
    object: Arc<Object>,
    pub ready: bool,
    /// The resolved images' ids, newest first, each with the nodes that it suits.
    pub images: Vec<(String, Selector)>,
    hash: OnceLock<String>,
}

impl Class {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let image =
            |ami: &Value| (text(&ami["id"]).into(), Selector::new(&Value::Null, &ami["requirements"]));
        Self {
            ready: is_true(object.status(), "Ready"),
            images: items(&object.status()["amis"]).iter().map(image).collect(),
            hash: OnceLock::new(),
            object,
        }
    }

    pub fn alias(&self) -> Option<&str> {
        self.spec()["amiSelectorTerms"][0]["alias"].as_str()
    }

    /// The image that a node with these labels would launch with now.
    pub fn image_for(&self, labels: &Value) -> Option<&str> {
        self.images.iter().find(|(_, suits)| suits.matches(labels)).map(|(id, _)| id.as_str())
    }

    /// Of the spec less its selectors, and of the family however it is given: a pin leaves it unchanged.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| {
            let of_alias = self.alias().and_then(|alias| alias.split('@').next());
            let family =
                self.spec()["amiFamily"].as_str().or(of_alias).unwrap_or_default().to_ascii_lowercase();
            let selectors =
                ["amiFamily", "amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms"];
            hash_without(self.spec(), &selectors, &family)
        })
    }
}

fn hash_without(spec: &Value, left_out: &[&str], extra: &str) -> String {
    let fields = entries(spec).filter(|(key, _)| !left_out.contains(&key.as_str()));
    let hashes = fields.map(|(key, value)| fingerprint(&format!("{key}={value}")));
    hashes.fold(fingerprint(extra), u64::wrapping_add).to_string()
}
