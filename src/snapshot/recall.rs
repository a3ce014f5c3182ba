//! Answers from a snapshot what would otherwise be asked of AWS and the cluster.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use super::Snapshot;
use super::format::{Fact, LaunchTemplate};
use crate::model::*;

/// Something that a snapshot taken with another playbook would have.
fn not_taken(what: impl Display) -> Failure {
    let message = format!("the snapshot does not hold {what}; take another with this playbook");
    Failure::new(FailureKind::Refused, "the snapshot", message)
}

fn taken<T: Clone>(fact: Option<&Fact<T>>, what: impl Display) -> Fact<T> {
    fact.cloned().unwrap_or_else(|| Err(not_taken(what)))
}

/// Those of `wanted` that exist. It fails on one that was never asked for.
fn among<K: Ord + Clone + Display, V: Clone>(
    asked: &Fact<BTreeMap<K, Option<V>>>,
    wanted: &[K],
) -> Fact<BTreeMap<K, V>> {
    let mut found = BTreeMap::new();
    for key in wanted {
        let value = asked.as_ref().map_err(Failure::clone)?.get(key).ok_or_else(|| not_taken(key))?;
        found.extend(value.clone().map(|value| (key.clone(), value)));
    }
    Ok(found)
}

fn only<K: Ord + Clone, V: Clone>(
    all: &Fact<BTreeMap<K, V>>,
    wanted: impl Fn(&K) -> bool,
) -> Fact<BTreeMap<K, V>> {
    let mut all = all.clone()?;
    all.retain(|key, _| wanted(key));
    Ok(all)
}

impl Snapshot {
    /// Fills in a part that no upgrade changes, so that it holds for a twin too. False for any other part.
    pub fn recall(&self, part: &Part, seen: &mut Observation) -> bool {
        let facts = &self.facts;
        match part {
            Part::Offerings => seen.offerings = Some(facts.offerings.clone()),
            Part::DeprecatedCalls => seen.deprecated_calls = Some(facts.deprecated_calls.clone()),
            Part::CorefileLacksReady => seen.corefile_lacks_ready = Some(facts.corefile_lacks_ready.clone()),
            Part::PrefixDelegation => seen.prefix_delegation = Some(facts.prefix_delegation.clone()),
            Part::UsesIpvs => seen.uses_ipvs = Some(facts.uses_ipvs.clone()),
            Part::BetaCrds => {
                let known = |names: Vec<String>| -> Vec<&'static str> {
                    KARPENTER_CRDS.into_iter().filter(|crd| names.iter().any(|name| name == crd)).collect()
                };
                seen.beta_crds = Some(facts.beta_crds.clone().map(known));
            }
            Part::Subnets(ids) => {
                _ = seen.subnets.insert(ids.clone(), only(&facts.subnets, |id| ids.contains(id)))
            }
            Part::Vcpus(types) => {
                _ = seen.vcpus.insert(types.clone(), only(&facts.vcpus, |it| types.contains(it)))
            }
            Part::Quota(quota) => {
                seen.quota.insert(
                    *quota,
                    taken(facts.quotas.get(quota.code), format_args!("the quota {}", quota.code)),
                );
            }
            Part::Parameters(paths) => {
                _ = seen.parameters.insert(paths.clone(), among(&facts.parameters, paths))
            }
            Part::Images(ids) => {
                seen.images.insert(
                    ids.clone(),
                    among(&facts.images, ids).map(|found| found.into_values().collect()),
                );
            }
            Part::LaunchTemplate(wanted) => {
                _ = seen.launch_template.insert(wanted.clone(), self.template(wanted))
            }
            Part::UpgradeInsights(minor) => {
                let insights = taken(facts.insights.get(minor), format_args!("the insights for {minor}"));
                seen.upgrade_insights.insert(*minor, insights);
            }
            Part::ApiWrites(kind) => {
                let writes = facts.api_writes.iter().find(|(of, _)| of == kind).map(|(_, writes)| writes);
                seen.api_writes
                    .insert(kind.clone(), taken(writes, format_args!("who wrote the {}", kind.plural)));
            }
            Part::HandEdits(addon) => {
                seen.hand_edits.insert(addon.clone(), taken(facts.hand_edits.get(addon), addon));
            }
            Part::AddonConfig(key) => {
                _ = seen.addon_config.insert(key.clone(), self.addon_config(&key.0, &key.1))
            }
            _ => return false,
        }
        true
    }

    /// With no cluster at all, every other part too. False only for those that come from its objects, or from files.
    pub fn stand_in(&self, part: &Part, seen: &mut Observation) -> bool {
        let facts = &self.facts;
        let mut lack = |what: &str| {
            seen.fail(part.clone(), Failure::new(FailureKind::Offline, what, "no snapshot holds this"));
            true
        };
        match part {
            Part::Route
            | Part::Proof(_)
            | Part::Nodes
            | Part::Claims
            | Part::Pools
            | Part::Classes
            | Part::Pods
            | Part::PodUse
            | Part::Workloads
            | Part::CronJobs
            | Part::Pdbs
            | Part::Webhooks
            | Part::EvictionWebhooks
            | Part::Namespaces
            | Part::Volumes
            | Part::Services
            | Part::Ingresses => return false,
            Part::Lacking(_) | Part::MayFollow(_) => return lack("this identity's permissions"),
            Part::Gates | Part::Alarms(_) => return lack("the playbook's gates"),
            Part::PendingCode | Part::CodeValue(_) | Part::CodeHolds(_) => return lack("the Terraform code"),
            Part::TargetGroups(arns) if arns.is_empty() => {
                _ = seen.target_groups.insert(arns.clone(), Ok(BTreeMap::new()))
            }
            Part::Balancers | Part::TargetGroups(_) => return lack("the load balancers"),
            Part::Zones | Part::Records(_) => return lack("the DNS records"),
            Part::Fresh => seen.fresh = true,
            Part::Cluster => seen.cluster = Some(Ok(facts.cluster.clone())),
            Part::ApiServer => seen.api_server = Some(facts.api_server.clone()),
            Part::Addons => seen.addons = Some(Ok(facts.addons.clone())),
            Part::NodeGroups => seen.node_groups = Some(Ok(facts.groups.clone())),
            Part::Instances => seen.instances = Some(facts.instances.clone()),
            Part::Updates(UpdateTarget::Cluster) => {
                seen.updates.insert(UpdateTarget::Cluster, facts.running_updates.clone());
            }
            // That of an add-on which is not installed decides nothing.
            Part::Catalogue(name) => {
                let catalogue = facts.catalogues.get(name).cloned().unwrap_or_default();
                seen.catalogue.insert(name.clone(), Ok(Arc::new(catalogue)));
            }
            _ => return lack("the live cluster"),
        }
        true
    }

    fn template(&self, wanted: &TemplateRef) -> Fact<Option<TemplateVersion>> {
        let is_it = |(asked, fact): &&(TemplateRef, Fact<Option<LaunchTemplate>>)| {
            let has_number = matches!(fact, Ok(Some(found)) if found.number.to_string() == wanted.version);
            asked.id == wanted.id && (asked.version == wanted.version || has_number)
        };
        let fact = self.facts.templates.iter().find(is_it).map(|(_, fact)| fact);
        let found = taken(fact, format_args!("version {} of launch template {}", wanted.version, wanted.id))?;
        Ok(found.map(|it| TemplateVersion {
            number: it.number,
            image: it.image,
            user_data: it.user_data.into(),
        }))
    }

    /// A version whose schema was not read counts as one that could not be tried.
    fn addon_config(&self, addon: &AddonName, versions: &[AddonVersion]) -> Fact<AddonConfig> {
        let config = taken(self.facts.addon_configs.get(addon), format_args!("the settings of {addon}"))?;
        let verdict =
            |version: &AddonVersion| (version.clone(), config.refusals.get(version).cloned().flatten());
        let refusals = versions.iter().map(verdict).collect();
        Ok(AddonConfig { refusals, ..config })
    }
}
