//! SSM's public image parameters, Service Quotas and CloudTrail.

use serde_json::{Value, json};

use super::{Answer, Call, Failure, epoch, unknown_action};
use crate::sim::eks::{Subject, Update};
use crate::sim::objects::{items, stamp, text};

const SOURCE: &str = "eks.amazonaws.com";

pub fn answer(call: &Call, action: &str) -> Answer {
    match action {
        "GetParameter" => match parameter(call, text(&call.body["Name"])) {
            Some(parameter) => Ok(json!({"Parameter": parameter})),
            None => Err(Failure::new(400, "ParameterNotFound", "")),
        },
        "GetParameters" => parameters(call),
        "GetServiceQuota" | "GetAWSDefaultServiceQuota" => quota(call, action == "GetServiceQuota"),
        "LookupEvents" => events(call),
        _ => Err(unknown_action(action)),
    }
}

/// Only a quota that the account has a value of its own for is `applied`. Launches ignore them all.
fn quota(call: &Call, applied: bool) -> Answer {
    const DEFAULT: u32 = 640;
    let code = text(&call.body["QuotaCode"]);
    let value = if applied { call.world.scenario.quotas.get(code) } else { Some(&DEFAULT) };
    let value = value.filter(|_| call.body["ServiceCode"] == "ec2");
    let value = value.ok_or_else(|| Failure::new(400, "NoSuchResourceException", "No such quota"))?;
    Ok(
        json!({"Quota": {"ServiceCode": "ec2", "QuotaCode": code, "Value": f64::from(*value), "Unit": "None"}}),
    )
}

fn parameter(call: &Call, name: &str) -> Option<Value> {
    let value =
        super::as_found::parameter(call, name).unwrap_or_else(|| call.world.images.parameter(name))?;
    Some(json!({"Name": name, "Type": "String", "Value": value, "Version": 1, "DataType": "text"}))
}

fn parameters(call: &Call) -> Answer {
    let names = items(&call.body["Names"]);
    if !(1..=10).contains(&names.len()) {
        return Err(Failure::new(
            400,
            "ValidationException",
            "Value at 'names' must have a length from 1 to 10",
        ));
    }
    let (mut found, mut invalid) = (Vec::new(), Vec::new());
    for name in names {
        match parameter(call, text(name)) {
            Some(parameter) => found.push(parameter),
            None => invalid.push(name),
        }
    }
    call.shuffle(&mut found);
    Ok(json!({"Parameters": found, "InvalidParameters": invalid}))
}

/// One event for each update that EKS accepted and for each read of EKS, newest first.
fn events(call: &Call) -> Answer {
    const CALLS_A_SECOND: usize = 2;
    let requests = || call.world.requests.iter().rev();
    let recent = requests().take_while(|it| epoch(call.now) - epoch(it.time) < 1.0);
    if recent.filter(|it| it.service == "cloudtrail").count() >= CALLS_A_SECOND {
        return Err(Failure::new(400, "ThrottlingException", "Rate exceeded"));
    }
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
    let reads = requests().filter(|it| it.service == "eks" && !it.write).map(|it| {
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
    let (events, token) = super::xml::page(events, call.body["NextToken"].as_str(), most)?;
    Ok(json!({"Events": events, "NextToken": token}))
}

fn event(call: &Call, update: &Update) -> Value {
    let cluster = &call.world.scenario.cluster;
    let (name, mut parameters) = match update.goal.subject() {
        Subject::ControlPlane => ("UpdateClusterVersion", json!({})),
        Subject::Addon(addon) => ("UpdateAddon", json!({"addonName": addon})),
        Subject::Group(group) => ("UpdateNodegroupVersion", json!({"nodegroupName": group})),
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
