//! Managed node groups and their updates.

use ekslift_model::Minor;
use serde_json::{Value, json};

use super::cluster::SUBNETS;
use super::{Answer, Call, Failure, updates};
use crate::eks::UpdateTarget;
use crate::groups::{Group, GroupLaunchSpec};
use crate::scenario::Arch;
use crate::{Fault, UpdateGoal};

pub fn find<'a>(call: &'a Call, name: &str) -> Answer<&'a Group> {
    let group = call.world.eks.groups.get(name);
    group.ok_or_else(|| Failure::not_found(format!("No node group found for name: {name}.")))
}

pub fn list(call: &Call) -> Answer {
    call.page("nodegroups", call.world.eks.groups.keys().map(|name| name.as_str().into()).collect())
}

pub fn describe(call: &Call) -> Answer {
    let (scenario, name) = (&call.world.scenario, call.subject);
    let (group @ Group { spec, build }, cluster) = (find(call, name)?, &scenario.cluster);
    let last = call.world.eks.last_update(UpdateTarget::Group(name));
    let status = if last.is_some_and(|last| last.shows(call.now, scenario.timings.status_lag)) {
        "UPDATING"
    } else if spec.health_issues.is_empty() {
        "ACTIVE"
    } else {
        "DEGRADED"
    };
    let issue = |code: &String| json!({"code": code, "message": format!("The node group reports {code}."), "resourceIds": []});
    let ami_type = if spec.custom_image {
        "CUSTOM"
    } else if spec.amazon_linux_2 {
        "AL2_x86_64"
    } else {
        "AL2023_x86_64_STANDARD"
    };
    let mut description = json!({
        "nodegroupName": name,
        "nodegroupArn": cluster.arn(&format!("nodegroup/{}/{name}/0", cluster.name)),
        "clusterName": cluster.name,
        "tags": cluster.tags,
        "version": build.minor,
        "releaseVersion": build.release,
        "createdAt": call.cluster_created(),
        "status": status,
        "capacityType": "ON_DEMAND",
        "amiType": ami_type,
        "instanceTypes": ["m5.xlarge"],
        "subnets": SUBNETS,
        "nodeRole": cluster.role_arn("nodes"),
        "labels": spec.labels,
        "scalingConfig": {"minSize": spec.nodes, "maxSize": spec.nodes.max(1), "desiredSize": spec.nodes},
        "updateConfig": {"maxUnavailable": 1, "updateStrategy": "DEFAULT"},
        "health": {"issues": spec.health_issues.iter().map(issue).collect::<Value>()},
    });
    if let Some(version) = build.template_version {
        description["launchTemplate"] =
            json!({"id": group.template_id(), "name": name, "version": version.to_string()});
    }
    if spec.tainted {
        description["taints"] =
            json!([{"key": "CriticalAddonsOnly", "value": "true", "effect": "NO_SCHEDULE"}]);
    }
    Ok(Value::from_iter([("nodegroup", description)]))
}

pub fn update(call: &mut Call) -> Answer {
    let name = call.subject;
    let group = find(call, name)?;
    let version = template_version(group, &call.body["launchTemplate"])?;
    let to = if group.spec.custom_image {
        custom_build(call, group, version)?
    } else {
        eks_build(call, group, version)?
    };
    let goes_back = to.minor < group.build.minor || to.template_version < group.build.template_version;
    updates::submit(call, UpdateGoal::Group { name: name.into(), to }, |call| {
        updates::require_idle(call, UpdateTarget::ControlPlane)?;
        updates::require_idle(call, UpdateTarget::Group(name))?;
        if goes_back && call.world.faults.0.contains(&Fault::GroupsRefuseToGoBack) {
            return Err(Failure::invalid_parameter(
                "You cannot roll back a node group to an earlier Kubernetes version or AMI version.",
            ));
        }
        Ok(())
    })
}

/// The version that the request names, if it names the template at all.
fn template_version(group: &Group, asked: &Value) -> Answer<Option<u32>> {
    /// The version for a request that names none, whichever version the group is on.
    const DEFAULT: u32 = 1;
    if asked.is_null() {
        return Ok(None);
    }
    let is_own = match (asked["id"].as_str(), asked["name"].as_str()) {
        (Some(id), None) => id == group.template_id(),
        (None, Some(name)) => name == group.spec.name,
        _ => {
            return Err(Failure::invalid_parameter(
                "Either provide launch template ID or launch template name in the request.",
            ));
        }
    };
    if !is_own || group.build.template_version.is_none() {
        return Err(Failure::invalid_parameter(
            "A node group can only use the launch template that it was created with.",
        ));
    }
    match asked["version"].as_str() {
        None | Some("$Default") => Ok(Some(DEFAULT)),
        Some("$Latest") => Ok(group.template_versions().pop()),
        Some(text) => match text.parse() {
            Ok(version) if group.template_versions().contains(&version) => Ok(Some(version)),
            _ => Err(Failure::invalid_parameter(format!("Launch template version {text} does not exist."))),
        },
    }
}

/// EKS cannot see into a custom AMI, so it accepts even one that is newer than the control plane.
fn custom_build(call: &Call, group: &Group, version: Option<u32>) -> Answer<GroupLaunchSpec> {
    if let Some(key) = ["version", "releaseVersion"].into_iter().find(|key| !call.body[key].is_null()) {
        return Err(Failure::invalid_parameter(format!(
            "You cannot specify the field {key} when using custom AMIs."
        )));
    }
    let version = version.ok_or_else(|| {
        Failure::invalid_parameter("Launch template details can't be null for Custom ami type node group")
    })?;
    Ok(GroupLaunchSpec::custom(&group.spec, version, &call.world.scenario, &call.world.images))
}

/// With no `version` the group keeps its minor. AWS documents two meanings, and this is the one that upgrades nothing.
fn eks_build(call: &Call, group: &Group, template_version: Option<u32>) -> Answer<GroupLaunchSpec> {
    let minor = match call.body["version"].as_str() {
        None => group.build.minor,
        Some(text) => text
            .parse::<Minor>()
            .map_err(|_| Failure::invalid_parameter(format!("unsupported Kubernetes version {text}")))?,
    };
    let cluster = call.world.eks.version;
    if minor > cluster {
        return Err(Failure::invalid_parameter(format!(
            "Nodegroup Kubernetes version {minor} cannot be newer than the cluster's, {cluster}"
        )));
    }
    let release = call.body["releaseVersion"].as_str();
    if let Some(found) = &group.spec.found {
        let build = found.release(minor, release, call.world.scenario.twin_of.as_deref());
        return Ok(GroupLaunchSpec {
            template_version: template_version.or(group.build.template_version),
            ..build
        });
    }
    let mut amis = call.world.images.standard(Group::FAMILY, minor, Arch::Amd64);
    let ami = amis.find(|ami| release.is_none_or(|release| ami.release_version() == release));
    let ami = ami.ok_or_else(|| {
        let release = release.unwrap_or("latest");
        Failure::invalid_parameter(format!(
            "Requested release version {release} is not valid for kubernetes version {minor}."
        ))
    })?;
    Ok(GroupLaunchSpec::of(ami, template_version.or(group.build.template_version)))
}
