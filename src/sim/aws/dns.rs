//! Route 53's zones and records.

use serde_json::{Value, json};

use super::paging::{page, page_size};
use super::service::Service;
use super::xml::element;
use super::{Answer, Call, Failure, unknown_action};
use crate::objects::text;
use crate::scenario::{Scenario, ZoneSpec};

const CALLS_A_SECOND: usize = 5;

pub fn action(method: &str, segments: &[&str]) -> &'static str {
    match (method, segments) {
        ("GET", [_, "hostedzone"]) => "ListHostedZones",
        ("GET", [_, "hostedzone", _, "rrset"]) => "ListResourceRecordSets",
        _ => "Unknown",
    }
}

fn id(number: usize) -> String {
    format!("Z{number:012}")
}

pub fn answer(call: &Call, action: &str, zone: &str) -> Answer<String> {
    call.limit_rate(Service::Route53, CALLS_A_SECOND)?;
    let result = match action {
        "ListHostedZones" => zones(call)?,
        "ListResourceRecordSets" => records(call, zone)?,
        _ => return Err(unknown_action(action)),
    };
    Ok(element(&format!("{action}Response"), &result, ""))
}

fn zones(call: &Call) -> Answer {
    let describe = |(number, zone): (usize, &ZoneSpec)| {
        json!({
            "Id": format!("/hostedzone/{}", id(number)),
            "Name": format!("{}.", zone.name),
            "CallerReference": id(number),
            "Config": {"PrivateZone": zone.private},
        })
    };
    let zones = call.world.scenario.zones.iter().enumerate().map(describe).collect();
    let size = page_size(&call.query, "maxitems", 100)?;
    let (zones, marker) = page(zones, call.query.get("marker"), size)?;
    Ok(json!({
        "HostedZones": {"HostedZone": zones},
        "IsTruncated": marker.is_some(),
        "NextMarker": marker,
        "MaxItems": size,
    }))
}

fn records(call: &Call, zone: &str) -> Answer {
    let (scenario, query) = (&call.world.scenario, &call.query);
    let (_, zone) =
        scenario.zones.iter().enumerate().find(|(number, _)| id(*number) == zone).ok_or_else(|| {
            Failure::new(404, "NoSuchHostedZone", format!("No hosted zone found with ID: {zone}"))
        })?;
    let mut records = all_in(zone, scenario);
    let place = |record: &Value| order(["Name", "Type", "SetIdentifier"].map(|key| text(&record[key])));
    let start = order(["name", "type", "identifier"].map(|key| query.get(key).unwrap_or_default()));
    records.retain(|record| place(record) >= start);
    records.sort_by_cached_key(place);
    let size = page_size(query, "maxitems", 300)?;
    let next = records.get(size).cloned().unwrap_or_default();
    records.truncate(size);
    Ok(json!({
        "ResourceRecordSets": {"ResourceRecordSet": records},
        "IsTruncated": !next.is_null(),
        "NextRecordName": next["Name"],
        "NextRecordType": next["Type"],
        "NextRecordIdentifier": next["SetIdentifier"],
        "MaxItems": size,
    }))
}

/// Names sort with their labels reversed.
fn order([name, kind, identifier]: [&str; 3]) -> [String; 3] {
    [name.split_terminator('.').rev().collect::<Vec<_>>().join("."), kind.into(), identifier.into()]
}

fn all_in(zone: &ZoneSpec, scenario: &Scenario) -> Vec<Value> {
    let aliases = zone.aliases.iter().enumerate().map(|(number, alias)| {
        let target = match scenario.balancers.iter().find(|balancer| balancer.name == alias.to) {
            Some(balancer) if balancer.ingress => format!("dualstack.{}", scenario.host_of(balancer, false)),
            Some(balancer) => scenario.host_of(balancer, false),
            None => alias.to.clone(),
        };
        let weighted = zone.aliases.iter().filter(|other| other.name == alias.name).count() > 1;
        json!({
            "Name": format!("{}.", alias.name.replace('*', r"\052")),
            "Type": "A",
            "SetIdentifier": weighted.then(|| format!("share {number}")),
            "Weight": weighted.then_some(1),
            "AliasTarget": {
                "HostedZoneId": "Z0",
                "DNSName": format!("{target}."),
                "EvaluateTargetHealth": false,
            },
        })
    });
    let plain = (0..zone.other_records).map(|number| {
        json!({
            "Name": format!("host-{number}.{}.", zone.name),
            "Type": "A",
            "TTL": 300,
            "ResourceRecords": {"ResourceRecord": [{"Value": "192.0.2.1"}]},
        })
    });
    aliases.chain(plain).collect()
}
