//! CloudTrail's events.

use serde_json::{Value, json};

use super::paging::page;
use super::service::Service;
use super::{Answer, Call, Failure, epoch, unknown_action};
use crate::eks::{Update, UpdateTarget};
use crate::objects::{items, stamp, text};

const SOURCE: &str = "eks.amazonaws.com";
const CALLS_A_SECOND: usize = 2;

/// One event for each update that EKS accepted and for each read of EKS, newest first.
pub fn answer(call: &Call, action: &str) -> Answer {
    if action != "LookupEvents" {
        return Err(unknown_action(action));
    }
    call.limit_rate(Service::CloudTrail, CALLS_A_SECOND)?;
    let attribute = match items(&call.body["LookupAttributes"]) {
        [] => None,
        [attribute] => Some((text(&attribute["AttributeKey"]), &attribute["AttributeValue"])),
        _ => {
            return Err(Failure::new(
                400,
                "InvalidLookupAttributesException",
                "Only one attribute can be given",
            ));
        }
    };
    let (start, end) =
        (call.body["StartTime"].as_f64().unwrap_or(0.0), call.body["EndTime"].as_f64().unwrap_or(f64::MAX));
    let reads = call.world.requests.iter().rev().filter(|it| it.service == Service::Eks.name() && !it.write).map(|it| {
        json!({"EventName": it.call, "EventSource": SOURCE, "EventTime": epoch(it.time), "ReadOnly": "true"})
    });
    let time = |event: &Value| event["EventTime"].as_f64().unwrap_or_default();
    let mut events: Vec<_> =
        call.world.eks.updates.iter().map(|update| event(call, update)).chain(reads).collect();
    events.retain(|event| (start..=end).contains(&time(event)));
    events.retain(|event| match attribute {
        Some(("ResourceName", name)) => event["Resources"][0]["ResourceName"] == *name,
        Some((key, value)) => event[key] == *value,
        None => true,
    });
    events.sort_by(|one, other| time(other).total_cmp(&time(one)));
    let most = call.body["MaxResults"].as_u64().unwrap_or(50).min(50) as usize;
    let (events, token) = page(events, call.body["NextToken"].as_str(), most)?;
    Ok(json!({"Events": events, "NextToken": token}))
}

fn event(call: &Call, update: &Update) -> Value {
    let cluster = &call.world.scenario.cluster;
    let (name, mut parameters) = match update.goal.subject() {
        UpdateTarget::ControlPlane => ("UpdateClusterVersion", json!({})),
        UpdateTarget::Addon(addon) => ("UpdateAddon", json!({"addonName": addon})),
        UpdateTarget::Group(group) => ("UpdateNodegroupVersion", json!({"nodegroupName": group})),
    };
    parameters["name"] = cluster.name.as_str().into();
    if update.request.is_object() {
        json_patch::merge(&mut parameters, &update.request);
    }
    let record = json!({
        "eventTime": stamp(update.created),
        "eventSource": SOURCE,
        "eventName": name,
        "awsRegion": cluster.region,
        "requestParameters": parameters,
        "responseElements": {"update": {"id": update.id, "status": "InProgress"}},
    });
    json!({
        "EventId": update.id,
        "EventName": name,
        "EventSource": SOURCE,
        "EventTime": epoch(update.created),
        "ReadOnly": "false",
        "Username": "operator",
        "Resources": [{"ResourceType": "AWS::EKS::Cluster", "ResourceName": cluster.name}],
        "CloudTrailEvent": record.to_string(),
    })
}
