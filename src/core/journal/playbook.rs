//! The journal's form of a hop's playbook, for `#[serde(with)]`.
//!
//! If `HopPlaybook` or `Settings` changes shape, this file stops compiling until it says how to store the new one.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::time::Duration;

use ekslift_model::upgrade::{Journey, ObjectKind, Waiver};
use ekslift_model::{AddonName, Minor};
use ekslift_playbook::{
    AddonSettings, ClusterSettings, DriverKind, Gates, HopPlaybook, HopSettings, NodeSettings, Notify,
    OnFailure, RequiredRun, Schedule, Settings, TerraformSettings, Timing,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(remote = "HopPlaybook")]
struct StoredHop {
    from: Minor,
    to: Minor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    journey: Option<Journey>,
    #[serde(rename = "hops", default, skip_serializing_if = "BTreeMap::is_empty")]
    later_hops: BTreeMap<Minor, HopSettings>,
    #[serde(flatten, with = "StoredSettings")]
    settings: Settings,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Settings")]
struct StoredSettings {
    cluster: ClusterSettings,
    ticket: Option<String>,
    driver: DriverKind,
    #[serde(default)]
    drivers: BTreeMap<ObjectKind, DriverKind>,
    #[serde(default)]
    terraform: Option<TerraformSettings>,
    addons: BTreeMap<AddonName, AddonSettings>,
    nodes: NodeSettings,
    on_failure: OnFailure,
    waivers: Vec<Waiver>,
    timing: Timing,
    #[serde(default)]
    gates: Gates,
    #[serde(default)]
    bake: Duration,
    #[serde(default)]
    schedule: Schedule,
    #[serde(default)]
    notify: Notify,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<RequiredRun>,
}

pub fn serialize<S: Serializer>(
    playbook: &impl Borrow<HopPlaybook>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    StoredHop::serialize(playbook.borrow(), serializer)
}

pub fn deserialize<'de, T: From<HopPlaybook>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    StoredHop::deserialize(deserializer).map(T::from)
}
