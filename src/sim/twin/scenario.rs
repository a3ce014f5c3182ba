//! The AWS side of a twin, as a scenario.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ekslift_model::aws::{Addon, Catalogue, Support};
use ekslift_model::snapshot::{Kind, Snapshot};
use ekslift_model::{AddonName, Minor};
use serde_json::{Value, json};

use super::groups::hosts_of;
use crate::eks::support_of;
use crate::objects::{keys, text};
use crate::scenario::{AddonSpec, ClassSpec, ClusterSpec, ImageRelease, Offer, PoolSpec, Scenario};

impl Scenario {
    /// The cluster in the snapshot, on its way to `target`. Timings and faults are set as for any other.
    pub fn twin(snapshot: Arc<Snapshot>, target: Minor) -> Self {
        let (facts, cluster) = (&snapshot.facts, &snapshot.facts.cluster);
        let name = |object: &Value| text(&object["metadata"]["name"]).to_owned();
        let pool = |pool: Value| PoolSpec {
            name: name(&pool),
            auto_mode: pool["spec"]["template"]["spec"]["nodeClassRef"]["group"] == keys::AUTO_MODE_GROUP,
            ..PoolSpec::default()
        };
        // Stand-in AMI releases for Auto Mode, whose AMIs no API lists.
        let stand_ins =
            cluster.version.number().saturating_sub(4)..=target.max(cluster.version).next().number();
        let quotas =
            facts.quotas.iter().filter_map(|(code, quota)| Some((code.clone(), *quota.as_ref().ok()?)));
        Self {
            // A fresh seed: if the snapshot is of a simulated cluster, that cluster's seed would repeat its names.
            seed: snapshot.taken_at.as_second().unsigned_abs(),
            cluster: ClusterSpec {
                name: cluster.name.to_string(),
                region: snapshot.region().into(),
                account: cluster.identity.account().into(),
                version: cluster.version,
                kms_key: cluster.kms_key.clone(),
                extended_support: cluster.extended_support,
                health_issues: codes(&cluster.health_issues),
                age: Duration::ZERO,
                ..ClusterSpec::default()
            },
            target,
            catalogue: facts.catalogues.iter().map(|(name, all)| (name.to_string(), offers(all))).collect(),
            addons: facts.addons.iter().map(|(name, addon)| addon_spec(name, addon, &snapshot)).collect(),
            releases: ["al2023@v00000000", "bottlerocket@v0.0.0"]
                .map(|alias| ImageRelease::new(alias, stand_ins.clone()))
                .into(),
            classes: (snapshot.each(Kind::EC2NodeClass))
                .map(|class| ClassSpec { name: name(&class), ..ClassSpec::default() })
                .collect(),
            pools: snapshot.each(Kind::NodePool).map(pool).collect(),
            hosts: hosts_of(&snapshot),
            workloads: Vec::new(),
            quotas: quotas.collect(),
            twin_of: Some(snapshot.clone()),
            ..Self::default()
        }
    }

    /// A twin's region may offer minors that the simulator's own calendar lacks.
    pub(crate) fn support(&self, minor: Minor) -> Support {
        let Some(Ok(offerings)) = self.twin_of.as_ref().map(|snapshot| &snapshot.facts.offerings) else {
            return support_of(minor);
        };
        offerings.get(&minor).map_or(Support::Ended, |offering| offering.support)
    }
}

/// Each issue is `Code: message`.
pub(super) fn codes(issues: &[String]) -> Vec<String> {
    issues.iter().filter_map(|issue| issue.split(':').next()).map(String::from).collect()
}

fn offers(catalogue: &Catalogue) -> Vec<Offer> {
    let mut offers = BTreeMap::new();
    for (minor, versions) in &catalogue.versions {
        for version in versions {
            let blank =
                || Offer { version: version.clone(), minors: vec![], default_for: vec![], schema: None };
            let offer = offers.entry(version).or_insert_with(blank);
            offer.minors.push(*minor);
            offer.default_for.extend((catalogue.defaults.get(minor) == Some(version)).then_some(*minor));
        }
    }
    offers.into_values().collect()
}

/// Of its configuration values, a snapshot has only those that set the number of replicas.
fn addon_spec(name: &AddonName, addon: &Addon, snapshot: &Snapshot) -> AddonSpec {
    let configuration = addon.configuration.map(|_| {
        let Some(Ok(config)) = snapshot.facts.addon_configs.get(name) else { return json!({}) };
        let mut values = json!({"replicaCount": config.replica_count});
        if config.autoscaled {
            let is_it =
                |it: &Value| it["metadata"]["name"] == **name && it["metadata"]["namespace"] == "kube-system";
            let replicas =
                snapshot.each(Kind::Deployment).find(is_it).map(|it| it["spec"]["replicas"].clone());
            values["autoScaling"] = json!({"enabled": true, "minReplicas": replicas});
        }
        values
    });
    AddonSpec {
        role_arn: addon.role_arn.clone(),
        pod_identity: addon.pod_identities.clone(),
        configuration: configuration.map(|values| values.to_string()),
        ..AddonSpec::new(name, addon.version.as_str())
    }
}
