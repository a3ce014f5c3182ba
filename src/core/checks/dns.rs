//! Do the cluster's host names point at its current load balancers?

use std::collections::{BTreeMap, BTreeSet};

use ekslift_model::aws::{DnsRecord, HostName, LoadBalancedObject, Zone};
use ekslift_model::text::{count, some_of};
use ekslift_model::upgrade::Finding;
use ekslift_model::{ReadResult, ZoneId};

use super::Check;
use crate::target::DesiredState;

pub const ALIASES: Check = Check::advising("dns-aliases", aliases)
    .finds(
        "A Route 53 alias or CNAME that points at another balancer than the one tagged for its Ingress or Service. Host \
         names come from Ingress rules and ExternalDNS's annotation; zones in other accounts are not seen",
    )
    .pass_message("no host name of the cluster has an alias to a balancer in this account's Route 53");

fn aliases(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let seen = desired.seen;
    let mut named = seen.load_balancer_sources()?;
    named.retain(|source| !source.names.is_empty());
    // One name may be served twice, as by an internal and a public balancer.
    let mut served: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for LoadBalancedObject { entrance: source, balancer } in LoadBalancedObject::among(seen, named)? {
        for (name, balancer) in source.names.iter().filter_map(|name| Some((name, balancer?))) {
            served.entry(name).or_default().push((source, &balancer.host));
        }
    }
    let (mut findings, mut right) = (Vec::new(), 0);
    let mut indexes: BTreeMap<&ZoneId, Index> = BTreeMap::new();
    for (name, ours) in served {
        let Some((source, host)) = ours.first() else { continue };
        let (mut astray, mut is_right_in_private) = (Vec::new(), false);
        for zone in zones_of(name, seen.zones()?) {
            let records = seen.records(&zone.id)?;
            for (kind, targets) in targets_of(name, indexes.entry(&zone.id).or_insert_with(|| index(records)))
            {
                // A weighted or failover set may lead to other clusters as well.
                if ours.iter().any(|(_, host)| targets.contains(host)) {
                    right += 1;
                    is_right_in_private |= zone.private;
                } else {
                    astray.push((zone, kind, targets));
                }
            }
        }
        // Private zones with the same name serve different VPCs. If one is right, the rest are other environments'.
        astray.retain(|(zone, ..)| !(zone.private && is_right_in_private));
        for (zone, kind, targets) in astray {
            let message = format!(
                "its {kind} record in {} zone {} points at {}, but the balancer of {source} is {host}",
                if zone.private { "private" } else { "public" },
                zone.id,
                some_of(&targets)
            );
            let fix = format!("point it at {host}, unless that zone's traffic is meant to go elsewhere");
            findings.push(Finding::warn(name, message, fix).like("alias to another balancer", "record"));
        }
    }
    if findings.is_empty() && right > 0 {
        let message = format!("{} checked, and each leads to its balancer", count(right, "record"));
        findings.push(Finding::pass(&desired.playbook.cluster.name, message));
    }
    Ok(findings)
}

/// The nearest public zones above a name, and the nearest private ones.
fn zones_of<'a>(name: &HostName, zones: &'a [Zone]) -> Vec<&'a Zone> {
    let nearest = |private| {
        let at =
            |domain| zones.iter().filter(|zone| zone.name == domain && zone.private == private).collect();
        name.lineage().map(at).find(|found: &Vec<_>| !found.is_empty())
    };
    [false, true].into_iter().filter_map(nearest).flatten().collect()
}

type Index<'a> = BTreeMap<HostName, Vec<&'a DnsRecord>>;

fn index(records: &[DnsRecord]) -> Index<'_> {
    let mut index = Index::new();
    for record in records {
        index.entry(record.name.clone()).or_default().push(record);
    }
    index
}

/// The load balancers that a name resolves to, by record type. Other targets, such as a CDN, are ignored.
fn targets_of<'a>(name: &HostName, index: &Index<'a>) -> BTreeMap<&'a str, BTreeSet<&'a HostName>> {
    let mut candidates = std::iter::once(name.clone()).chain(name.lineage().skip(1).map(|it| it.wildcard()));
    let answering: Vec<&'a DnsRecord> =
        candidates.find_map(|candidate| index.get(&candidate).cloned()).unwrap_or_default();
    let mut targets: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for record in answering {
        if let Some(target) = record.target.as_ref().filter(|target| target.is_balancer()) {
            targets.entry(record.kind.as_str()).or_default().insert(target);
        }
    }
    targets
}
