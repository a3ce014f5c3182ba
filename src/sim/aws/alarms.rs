//! CloudWatch's alarms.

use ekslift_model::aws::AlarmState;
use serde_json::{Value, json};

use super::paging::{page, page_size};
use super::xml::{invalid, list, wrapped};
use super::{Answer, Call, unknown_action};
use crate::actors::balancers::pods_of;
use crate::scenario::AlarmSpec;

pub fn answer(call: &Call, action: &str) -> Answer<String> {
    if action != "DescribeAlarms" {
        return Err(unknown_action(action));
    }
    let query = &call.query;
    let (names, prefix) = (list(query, "AlarmNames.member"), query.get("AlarmNamePrefix"));
    if names.len() > 100 || prefix == Some("") || (prefix.is_some() && !names.is_empty()) {
        return Err(invalid("Give up to 100 AlarmNames, or an AlarmNamePrefix, and not both"));
    }
    let types = list(query, "AlarmTypes.member");
    let is_asked = |alarm: &&AlarmSpec| {
        (types.contains(&type_of(alarm)) || types.is_empty() && type_of(alarm) == "MetricAlarm")
            && alarm.name.starts_with(prefix.unwrap_or_default())
            && (names.is_empty() || names.contains(&alarm.name.as_str()))
    };
    let asked = call.world.scenario.alarms.iter().filter(is_asked).collect();
    let (alarms, token) = page(asked, query.get("NextToken"), page_size(query, "MaxRecords", 100)?)?;
    let of_kind = |kind: &str| -> Value {
        alarms.iter().filter(|alarm| type_of(alarm) == kind).map(|alarm| describe(call, alarm)).collect()
    };
    let result = json!({
        "MetricAlarms": of_kind("MetricAlarm"),
        "CompositeAlarms": of_kind("CompositeAlarm"),
        "LogAlarms": of_kind("LogAlarm"),
        "NextToken": token,
    });
    Ok(wrapped(action, result))
}

fn type_of(alarm: &AlarmSpec) -> &'static str {
    match (alarm.composite, alarm.log) {
        (true, _) => "CompositeAlarm",
        (_, true) => "LogAlarm",
        _ => "MetricAlarm",
    }
}

fn describe(call: &Call, alarm: &AlarmSpec) -> Value {
    let mut pods = alarm.workload.iter().flat_map(|name| pods_of(&call.world.scenario, call.objects, name));
    let has_unready_pod = pods.any(|pod| pod.running && !pod.ready && !pod.deleting);
    let state = if has_unready_pod { AlarmState::Alarm } else { alarm.state };
    let reason = match state {
        AlarmState::Ok => "Threshold Crossed: the last datapoint was not greater than the threshold.",
        AlarmState::Alarm => "Threshold Crossed: the last datapoint was greater than the threshold.",
        AlarmState::InsufficientData => "Insufficient Data: the last datapoint was unknown.",
    };
    json!({"AlarmName": alarm.name, "StateValue": state, "StateReason": reason})
}
