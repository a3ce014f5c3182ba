//! Checks a plan of the unedited code, to predict whether any step's apply would change more than that step should.

use std::collections::BTreeSet;

use ekslift_model::upgrade::{Finding, Place, Places};
use ekslift_playbook::HopPlaybook;
use serde_json::Value;

use super::Plan;
use crate::guard::resource::{ADDON, GROUP, GuardedResource, TEMPLATE};
use crate::guard::{eks, hazards, resource};
use crate::plan::{Action, Difference, Resource, Source};

/// `places` are where the playbook says that each value is written. The check registry fills in each finding's check
/// id.
pub fn scope(plan: &Plan, playbook: &HopPlaybook, places: &Places) -> Vec<Finding> {
    let name = &playbook.cluster.name;
    if plan.errored || !plan.is_complete() {
        let message = "the plan failed or is incomplete, so it does not show what is pending";
        return vec![Finding::unknown(name, message, "run `terraform plan`, and mend what it reports")];
    }
    let mut findings: Vec<_> = plan.changes().map(|resource| pending(plan, resource)).collect();
    let subjects = resource::subjects(plan, &playbook.cluster);
    let Some((_, cluster)) = subjects.iter().find(|(subject, _)| *subject == GuardedResource::ControlPlane)
    else {
        if places.cluster.is_some() {
            let fix = "check the folder, the workspace and the variable files";
            findings.push(Finding::block(name, "this code does not manage the cluster", fix));
        }
        return findings;
    };
    if cluster.before("/version") == Some(&playbook.to.to_string()) {
        return findings;
    }
    let upgrade = ControlPlaneUpgrade {
        plan,
        cluster,
        places,
        sources: plan.configuration.sources(cluster, "version"),
    };
    for (subject, resource) in subjects.iter().filter(|(subject, resource)| upgrade.moves(subject, resource))
    {
        let message = match subject {
            GuardedResource::Group(_) => {
                "it follows the cluster's version, so the bump would roll its nodes in the same apply"
            }
            _ => "it follows the cluster's version, so the bump would update it in the same apply",
        };
        let fix = format!("{}, and name that value in the playbook", pin(resource).unwrap_or_default());
        findings.push(Finding::block(&resource.address, message, fix));
    }
    findings.extend(plan.of_type(TEMPLATE).filter_map(|template| upgrade.ami_change(template)));
    findings
}

fn pending(plan: &Plan, resource: &Resource) -> Finding {
    let message = format!("before any step of the upgrade, the plan already {}", resource.describe());
    let finding = match resource.action() {
        Action::Nothing if !resource.is_imported() => {
            Finding::warn(&resource.address, message, "apply the move first, or let the first step carry it")
        }
        _ if resource.kind == resource::CLUSTER && resource.is_destroyed() => {
            Finding::block(&resource.address, message, "do not apply this code as it is")
        }
        _ if resource.differences().iter().any(Difference::is_version) => Finding::block(
            &resource.address,
            message,
            "make the code say what runs now: the run changes each version in its turn",
        ),
        _ => Finding::block(&resource.address, message, "apply it or undo it before the upgrade"),
    };
    hazards::explain(plan, resource, finding)
}

/// The key of the instance of a submodule that holds the resource: `web` in `module.group["web"]`.
fn module_key(resource: &Resource) -> Option<String> {
    let (_, key) = resource.module.strip_suffix(']')?.rsplit_once("[\"")?;
    serde_json::from_str(&format!("\"{key}")).ok()
}

/// The entry of terraform-aws-modules/eks that creates this resource: the module's path, the input's names in different
/// major versions, and the entry's key.
fn module_entry(resource: &Resource) -> Option<(Vec<String>, &'static [&'static str], String)> {
    let mut path = resource.module_path();
    if resource.kind == ADDON {
        let is_the_modules = !path.is_empty() && ["this", "before_compute"].contains(&resource.name.as_str());
        return is_the_modules.then_some((
            path,
            &["addons", "cluster_addons"],
            resource.index.as_str()?.into(),
        ));
    }
    let inputs: &[&str] = match path.pop()?.as_str() {
        "eks_managed_node_group" => &["eks_managed_node_groups"],
        "self_managed_node_group" => &["self_managed_node_groups"],
        _ => return None,
    };
    Some((path, inputs, module_key(resource)?))
}

/// What to add to the code so that a resource stays on the version that it has.
pub fn pin(resource: &Resource) -> Option<String> {
    let entry = module_entry(resource).map(|(_, _, key)| format!(" in the module's entry for {key}"));
    let pin = |argument: &str, pointer| format!("`{argument} = \"{}\"`", resource.shown(pointer));
    let pins = match (resource.kind.as_str(), &entry) {
        (ADDON, _) => pin("addon_version", "/addon_version"),
        (GROUP, None) => {
            pin("version", "/version") + " and any " + &pin("release_version", "/release_version")
        }
        (GROUP, Some(_)) => pin("kubernetes_version", "/version") + " (`cluster_version` before major 21)",
        (TEMPLATE, None) => pin("image_id", "/image_id"),
        (TEMPLATE, Some(_)) => pin("ami_id", "/image_id"),
        _ => return None,
    };
    Some(format!("pin it with {pins}{}", entry.unwrap_or_default()))
}

/// The control-plane upgrade, as a source of side effects: finds what else follows the cluster's version.
struct ControlPlaneUpgrade<'a> {
    plan: &'a Plan,
    cluster: &'a Resource,
    places: &'a Places,
    /// What the cluster's version is made from.
    sources: BTreeSet<Source>,
}

impl ControlPlaneUpgrade<'_> {
    fn moves(&self, subject: &GuardedResource, resource: &Resource) -> bool {
        // A plan shows `coalesce(pin, default)` as depending on both, so a value counts as pinned if the playbook gives
        // it a place of its own.
        let is_own = |place: Option<&Place>| place.is_some() && place != self.places.cluster.as_ref();
        match subject {
            GuardedResource::Addon(name) => {
                self.follows(resource, "addon_version")
                    && !is_own(self.places.addons.get(name.as_str()))
                    && self.entry_sets(resource, &["addon_version"]) != Some(true)
            }
            GuardedResource::Group(name) if !eks::has_custom_ami(resource) => {
                let places = self.places.groups.get(name.as_str());
                let version = self.follows(resource, "version")
                    && !is_own(places.and_then(|it| it.version.as_ref()))
                    && self.entry_sets(resource, &["kubernetes_version", "cluster_version"]) != Some(true);
                // In the module, a release follows its group's version.
                let release = module_entry(resource).is_none()
                    && self.follows(resource, "release_version")
                    && !is_own(places.and_then(|it| it.release_version.as_ref()));
                version || release
            }
            _ => false,
        }
    }

    fn ami_change(&self, template: &Resource) -> Option<Finding> {
        let pinned = self.entry_sets(template, &["ami_id", "kubernetes_version", "cluster_version"]);
        if template.before("/image_id").is_none()
            || !self.follows(template, "image_id")
            || pinned == Some(true)
        {
            return None;
        }
        let fix = pin(template)?;
        Some(match pinned.is_none() && module_entry(template).is_some() {
            true => Finding::warn(
                &template.address,
                "unless it is pinned, the bump would change its image in the same apply",
                fix,
            ),
            false => Finding::block(
                &template.address,
                "its image follows the cluster's version, so the bump would change it in the same apply",
                fix,
            ),
        })
    }

    fn follows(&self, resource: &Resource, argument: &str) -> bool {
        let home = self.cluster.module_path();
        self.plan.configuration.sources(resource, argument).iter().any(|source| {
            let names: Vec<_> = source.names.iter().map(String::as_str).collect();
            match names.as_slice() {
                [resource::CLUSTER, name, "version"] => source.module == home && *name == self.cluster.name,
                ["time_sleep", "this", ..] => source.module == home,
                _ => self.sources.contains(source),
            }
        })
    }

    /// Whether the module's entry for the resource, or its defaults, has one of these keys. A plan shows
    /// an input only if it is constant throughout.
    fn entry_sets(&self, resource: &Resource, keys: &[&str]) -> Option<bool> {
        let (module, inputs, key) = module_entry(resource)?;
        let constant = |input: &str| self.plan.configuration.input(&module, input)?.get("constant_value");
        let has_key = |entry: &Value| keys.iter().any(|key| !entry[key].is_null());
        let defaults =
            inputs.iter().find_map(|input| constant(&format!("{}_defaults", input.trim_end_matches('s'))));
        if defaults.is_some_and(has_key) {
            return Some(true);
        }
        inputs.iter().find_map(|input| constant(input)).map(|entries| has_key(&entries[&key]))
    }
}
