//! Do the cluster's host names lead to the balancers that it has now?

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Subject};
use crate::model::*;

pub const ALIASES: Check = Check::advising("dns-aliases", aliases)
    .finds(
        "A Route 53 alias or CNAME that points at another balancer than the one tagged for its Ingress or Service. Host \
         names come from Ingress rules and ExternalDNS's annotation; zones in other accounts are not seen",
    )
    .all_well("no host name of the cluster has an alias to a balancer in this account's Route 53");

fn aliases(subject: &Subject) -> Seen<Vec<Finding>> {
    let seen = subject.seen;
    let mut named = seen.entrances()?;
    named.retain(|entrance| !entrance.names.is_empty());
    // One name may be served twice, as by an internal and a public balancer.
    let mut served: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for Exposed { entrance, balancer } in Exposed::among(seen, named)? {
        for (name, balancer) in entrance.names.iter().filter_map(|name| Some((name, balancer?))) {
            served.entry(name).or_default().push((entrance, &balancer.host));
        }
    }
    let (mut findings, mut right) = (Vec::new(), 0);
    let mut indexes: BTreeMap<&ZoneId, Index> = BTreeMap::new();
    for (name, ours) in served {
        let Some((entrance, host)) = ours.first() else { continue };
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
        // Private zones of one name serve different VPCs, so the others are other environments'.
        astray.retain(|(zone, ..)| !(zone.private && is_right_in_private));
        for (zone, kind, targets) in astray {
            let message = format!(
                "its {kind} record in {} zone {} points at {}, but the balancer of {entrance} is {host}",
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
        findings.push(Finding::pass(&subject.playbook.cluster.name, message));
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

/// The balancers that answer for a name, by type of record. A CDN in front of one is nobody's mistake.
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
