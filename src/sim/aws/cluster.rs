//! The cluster, the versions on offer, and managed node groups.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde_json::{Value, json};

use super::{Answer, Call, Failure};
use crate::sim::eks::{CALENDAR, Support, VersionReader};
use crate::sim::scenario::{HostKind, HostSpec};

pub const SUBNETS: [&str; 3] =
    ["subnet-00000000000000000", "subnet-00000000000000001", "subnet-00000000000000002"];

pub fn describe(call: &mut Call) -> Answer {
    let version = call.world.eks.read_version(VersionReader::DescribeCluster, call.now);
    let (world, cluster) = (&*call.world, &call.world.scenario.cluster);
    let authority =
        world.authority.pem().map_err(|error| Failure::new(500, "ServerException", error.to_string()))?;
    let updating = world
        .eks
        .last_update(None)
        .is_some_and(|last| last.shows(call.now, world.scenario.timings.status_lag));
    let issue = |code: &String| {
        json!({
            "code": code,
            "message": format!("The cluster reports {code}."),
            "resourceIds": [],
        })
    };
    let mut description = json!({
        "name": cluster.name,
        "arn": cluster.arn(&format!("cluster/{}", cluster.name)),
        "createdAt": call.cluster_created(),
        "version": version,
        "platformVersion": "eks.9",
        "status": if updating { "UPDATING" } else { "ACTIVE" },
        "endpoint": world.endpoint,
        "certificateAuthority": {"data": BASE64_STANDARD.encode(authority)},
        "roleArn": cluster.role_arn("cluster"),
        "resourcesVpcConfig": {
            "vpcId": "vpc-00000000000000001",
            "subnetIds": SUBNETS,
            "endpointPublicAccess": true,
        },
        "kubernetesNetworkConfig": {"serviceIpv4Cidr": "172.20.0.0/16", "ipFamily": "ipv4"},
        "accessConfig": {"authenticationMode": "API"},
        "upgradePolicy": {"supportType": if cluster.extended_support { "EXTENDED" } else { "STANDARD" }},
        "health": {"issues": cluster.health_issues.iter().map(issue).collect::<Value>()},
    });
    if let Some(key) = &cluster.kms_key {
        description["encryptionConfig"] = json!([{"resources": ["secrets"], "provider": {"keyArn": key}}]);
    }
    Ok(Value::from_iter([("cluster", description)]))
}

pub fn versions(call: &Call) -> Answer {
    let epoch = |date: Date| Offset::UTC.to_timestamp(date.into()).ok().map(|time| time.as_second());
    let (query, mut versions) = (&call.query, Vec::new());
    let asked: Vec<_> = query.all("clusterVersions").collect();
    for (index, (minor, [released, standard_ends, extended_ends])) in CALENDAR.into_iter().enumerate() {
        let status = match Support::of(minor) {
            Support::Standard => "STANDARD_SUPPORT",
            Support::Extended => "EXTENDED_SUPPORT",
            Support::Ended => "UNSUPPORTED",
        };
        let is_default = index == 0;
        let named = asked.contains(&minor.to_string().as_str());
        let listed = named || asked.is_empty() && (status != "UNSUPPORTED" || query.is_true("includeAll"));
        if listed
            && query.get("versionStatus").is_none_or(|asked| asked == status)
            && (is_default || !query.is_true("defaultOnly"))
        {
            versions.push(json!({
                "clusterVersion": minor,
                "clusterType": "eks",
                "defaultPlatformVersion": "eks.9",
                "defaultVersion": is_default,
                "releaseDate": epoch(released),
                "endOfStandardSupportDate": epoch(standard_ends),
                "endOfExtendedSupportDate": epoch(extended_ends),
                "versionStatus": status,
                "kubernetesPatchVersion": format!("{minor}.3"),
            }));
        }
    }
    call.page("clusterVersions", versions)
}

pub fn groups<'a>(call: &'a Call) -> impl Iterator<Item = &'a HostSpec> {
    call.world.scenario.hosts.iter().filter(|hosts| hosts.kind == HostKind::ManagedGroup)
}

pub fn list_groups(call: &Call) -> Answer {
    call.page("nodegroups", groups(call).map(|group| group.name.as_str().into()).collect())
}

pub fn describe_group(call: &Call) -> Answer {
    let (cluster, name) = (&call.world.scenario.cluster, call.subject);
    let group = groups(call).find(|group| group.name == name);
    let group = group.ok_or_else(|| Failure::not_found(format!("No node group found for name: {name}.")))?;
    let minor = group.minor.unwrap_or(cluster.version);
    Ok(json!({"nodegroup": {
        "nodegroupName": name,
        "nodegroupArn": cluster.arn(&format!("nodegroup/{}/{name}/0", cluster.name)),
        "clusterName": cluster.name,
        "version": minor,
        "releaseVersion": format!("{minor}.3-20260114"),
        "createdAt": call.cluster_created(),
        "status": "ACTIVE",
        "capacityType": "ON_DEMAND",
        "amiType": "AL2023_x86_64_STANDARD",
        "instanceTypes": ["m5.xlarge"],
        "subnets": SUBNETS,
        "nodeRole": cluster.role_arn("nodes"),
        "scalingConfig": {"minSize": group.nodes, "maxSize": group.nodes, "desiredSize": group.nodes},
        "updateConfig": {"maxUnavailable": 1},
        "health": {"issues": []},
    }}))
}
