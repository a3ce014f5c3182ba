//! The version data on what stops working with a minor: APIs, features and other people's controllers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::diagnostic::quoted;
use super::reader::{Fields, Invalid, Value, invalid};
use super::values;
use crate::model::{Minor, Release, ServedKind, listed};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compatibility {
    /// By API version, such as `storage.k8s.io/v1beta1`.
    pub removed_apis: BTreeMap<String, RemovedApi>,
    /// The first minor that drops or retires each.
    pub features: BTreeMap<Feature, Minor>,
    pub controllers: BTreeMap<String, Controller>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemovedApi {
    pub successor: String,
    /// Each resource, with the first minor that does not serve it.
    pub resources: BTreeMap<String, Minor>,
}

impl RemovedApi {
    pub fn successors_of(&self, minor: Minor) -> impl Iterator<Item = ServedKind> {
        let gone = self.resources.iter().filter(move |(_, removed)| **removed == minor);
        gone.map(|(plural, _)| ServedKind { api: self.successor.clone(), plural: plural.clone() })
    }
}

listed! {
    #[derive(PartialOrd, Ord)]
    pub enum Feature {
        GitRepo = "git-repo",
        DockerSocket = "docker-socket",
        IngressNginx = "ingress-nginx",
        ExternalIps = "external-ips",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Controller {
    /// How the path of its image ends.
    pub images: Vec<String>,
    pub source: String,
    /// Its release 1.N is for Kubernetes 1.N alone.
    pub matches_minor: bool,
    /// The last minor that each line of releases supports.
    pub supports_up_to: BTreeMap<Release, Minor>,
}

impl Controller {
    /// No line supports a later minor than the lines after it. `None` for one newer than the data.
    pub fn last_minor(&self, release: Release) -> Option<Minor> {
        if self.matches_minor {
            return release.kubernetes_minor();
        }
        self.supports_up_to.range(Release { patch: 0, ..release }..).next().map(|(_, minor)| *minor)
    }
}

impl Compatibility {
    /// An entry replaces the one of the same name.
    pub(super) fn absorb(&mut self, fields: &Fields) {
        let entries = |key| fields.get(key).and_then(Value::entries).into_iter().flatten();
        for (api, value) in entries("removed_apis") {
            if is_api(&api) {
                self.removed_apis.extend(removed_api(&value).map(|removed| (api, removed)));
            } else {
                value.reject_key(format!("{} is not an API version", quoted(&api)), API_EXAMPLE);
            }
        }
        for (name, value) in entries("controllers") {
            self.controllers.extend(controller(&value).map(|controller| (name, controller)));
        }
        let Some(given) = fields.get("features").and_then(|it| it.fields(&Feature::ALL.map(Feature::as_str)))
        else {
            return;
        };
        for feature in Feature::ALL {
            self.features.extend(given.parse(feature.as_str(), values::minor).map(|minor| (feature, minor)));
        }
    }
}

const API_EXAMPLE: &str = "write it like `storage.k8s.io/v1`";

/// These go into a request's path.
fn is_api(text: &str) -> bool {
    text.split_once('/')
        .is_some_and(|(group, version)| [group, version].into_iter().all(values::is_object_name))
}

fn api(text: &str) -> Result<String, Invalid> {
    if is_api(text) { Ok(text.to_lowercase()) } else { invalid("is not an API version", API_EXAMPLE) }
}

fn removed_api(value: &Value) -> Option<RemovedApi> {
    let fields = value.fields(&["successor", "resources"])?;
    let successor = fields.require("successor", "GROUP/v1").and_then(|successor| successor.parse(api));
    let mut resources = BTreeMap::new();
    for (plural, minor) in fields.require("resources", "{widgets: \"1.37\"}")?.entries()? {
        if !values::is_object_name(&plural) {
            minor.reject_key(format!("{} is not a resource", quoted(&plural)), "write it like `flowschemas`");
        }
        resources.extend(minor.parse(values::minor).map(|minor| (plural, minor)));
    }
    Some(RemovedApi { successor: successor?, resources })
}

fn controller(value: &Value) -> Option<Controller> {
    let fields = value.fields(&["images", "source", "matches_minor", "supports_up_to"])?;
    let images = fields.require("images", "[NAME]").and_then(|all| all.list(|it| it.parse(values::one_line)));
    let source = fields.require("source", "URL").and_then(|source| source.parse(values::one_line));
    let matches_minor = fields.parse("matches_minor", values::boolean).unwrap_or(false);
    let mut supports_up_to = BTreeMap::new();
    let lines = if matches_minor { None } else { fields.require("supports_up_to", "{\"2.3\": \"1.34\"}") };
    for (line, minor) in lines.and_then(Value::entries).into_iter().flatten() {
        match line.parse::<Release>() {
            Ok(line) => supports_up_to.extend(minor.parse(values::minor).map(|minor| (line, minor))),
            Err(_) => {
                minor.reject_key(format!("{} is not a release", quoted(&line)), "write it like `\"2.3\"`")
            }
        }
    }
    Some(Controller { images: images?, source: source?, matches_minor, supports_up_to })
}
