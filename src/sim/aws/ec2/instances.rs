//! Launching, listing, tagging and terminating instances.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::catalogue::SECURITY_GROUP;
use super::{census, field, filters, invalid_filter, structures, templates};
use crate::aws::paging::{page, page_size};
use crate::aws::xml::list;
use crate::aws::{Answer, Call, Failure};
use crate::fleet::{Machine, Placement, State};
use crate::objects::Id;
use crate::query::Query;

/// EC2's own limit for an instant fleet.
const LARGEST_FLEET: usize = 1000;

/// CreateFleet. Karpenter batches its NodeClaims into one call, and needs an instance for each. The overrides take
/// turns.
pub fn launch(call: &mut Call) -> Answer {
    let invalid = |message| Failure::new(400, "InvalidParameterValue", message);
    let query = &call.query;
    let count = query.parsed("TargetCapacitySpecification.TotalTargetCapacity");
    let count =
        count.filter(|count| *count <= LARGEST_FLEET).ok_or(invalid("TotalTargetCapacity is not valid"))?;
    let mut choices = Vec::new();
    for config in structures(query, "LaunchTemplateConfigs") {
        templates::require(call, field(query, &config, "LaunchTemplateSpecification.LaunchTemplateName"))?;
        for choice in structures(query, &format!("{config}.Overrides")) {
            let [ami_id, instance_type, subnet, zone] =
                ["ImageId", "InstanceType", "SubnetId", "AvailabilityZone"]
                    .map(|name| field(query, &choice, name));
            let ami =
                call.world.images.by_id(ami_id).ok_or(invalid("An override's ImageId does not exist"))?;
            let [instance_type, subnet, zone] = [instance_type, subnet, zone].map(String::from);
            choices.push(Placement { image: ami.clone(), instance_type, subnet, zone });
        }
    }
    if choices.is_empty() {
        return Err(invalid("The fleet has no overrides"));
    }
    // Karpenter lists the overrides in no fixed order.
    choices.sort_by(|one, other| one.zone.cmp(&other.zone));

    let specifications = structures(query, "TagSpecification");
    let of_instances = specifications.iter().find(|each| field(query, each, "ResourceType") == "instance");
    let tags = of_instances.map(|each| tags(query, &format!("{each}.Tag"))).unwrap_or_default();
    let launched = (0..count).map(|_| {
        let placement = &choices[call.world.launches as usize % choices.len()];
        json!({
            "instanceIds": [call.world.launch(placement.clone(), tags.clone(), call.now)],
            "instanceType": placement.instance_type,
            "lifecycle": "on-demand",
            "launchTemplateAndOverrides": {"overrides": {
                "imageId": placement.image.id,
                "instanceType": placement.instance_type,
                "subnetId": placement.subnet,
                "availabilityZone": placement.zone,
            }},
        })
    });
    Ok(json!({"fleetInstanceSet": launched.collect::<Value>()}))
}

fn tags(query: &Query, name: &str) -> BTreeMap<String, String> {
    let pair = |tag: &String| (field(query, tag, "Key").into(), field(query, tag, "Value").into());
    structures(query, name).iter().map(pair).collect()
}

/// One unknown id fails the whole call.
fn named(call: &Call, parameter: &str) -> Answer<Vec<Id>> {
    let known = |id: &str| match call.world.fleet.machines.contains_key(id) {
        true => Ok(id.into()),
        false => Err(Failure::new(
            400,
            "InvalidInstanceID.NotFound",
            format!("The instance ID '{id}' does not exist"),
        )),
    };
    list(&call.query, parameter).into_iter().map(known).collect()
}

pub fn describe(call: &Call) -> Answer {
    let ids = named(call, "InstanceId")?;
    let mut found: Vec<_> = call.world.fleet.machines.iter().collect();
    found.retain(|(id, _)| ids.is_empty() || ids.contains(id));
    // The instances outside fleets have no tags, and are all running.
    let mut with_the_rest = ids.is_empty();
    for (name, values) in filters(&call.query) {
        with_the_rest &= name == "instance-state-name" && values.contains(&"running");
        match (name, name.strip_prefix("tag:")) {
            ("instance-state-name", _) => found.retain(|(_, machine)| values.contains(&machine.state.name())),
            ("tag-key", _) => {
                found.retain(|(_, machine)| values.iter().any(|key| machine.tags.contains_key(*key)))
            }
            (_, Some(key)) => found.retain(|(_, machine)| {
                machine.tags.get(key).is_some_and(|value| values.contains(&value.as_str()))
            }),
            _ => return Err(invalid_filter(name)),
        }
    }
    let mut found: Vec<_> = found.into_iter().map(|(id, machine)| description(call, id, machine)).collect();
    found.extend(if with_the_rest { census::outside_fleets(call) } else { Vec::new() });
    let size = match call.query.get("MaxResults") {
        Some(_) => page_size(&call.query, "MaxResults", 1000)?.max(found.len() / 4),
        None => usize::MAX,
    };
    let (found, token) = page(found, call.query.get("NextToken"), size)?;
    let reservations = found.into_iter().map(|instance| json!({"instancesSet": [instance]}));
    Ok(json!({"reservationSet": reservations.collect::<Value>(), "nextToken": token}))
}

/// The subnet and security group must match the EC2NodeClass's, or Karpenter would mark the node drifted.
fn description(call: &Call, id: &str, Machine { placement, launched, tags, state }: &Machine) -> Value {
    json!({
        "instanceId": id,
        "imageId": placement.image.id,
        "instanceType": placement.instance_type,
        "instanceState": {"name": state.name()},
        "launchTime": format!("{launched:.3}"),
        "placement": {"availabilityZone": placement.zone},
        "subnetId": placement.subnet,
        "networkInterfaceSet": census::interfaces(call, &placement.subnet),
        "groupSet": [{"groupId": SECURITY_GROUP}],
        "tagSet": tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect::<Value>(),
    })
}

pub fn tag(call: &mut Call) -> Answer {
    let (ids, added) = (named(call, "ResourceId")?, tags(&call.query, "Tag"));
    for (_, machine) in call.world.fleet.machines.iter_mut().filter(|(id, _)| ids.contains(id)) {
        machine.tags.extend(added.clone());
    }
    Ok(json!({"return": true}))
}

pub fn terminate(call: &mut Call) -> Answer {
    let (ids, mut changes) = (named(call, "InstanceId")?, Vec::new());
    for (id, Machine { state, .. }) in call.world.fleet.machines.iter_mut().filter(|(id, _)| ids.contains(id))
    {
        let before = std::mem::replace(state, State::ShuttingDown.max(*state));
        changes.push(json!({
            "instanceId": id,
            "previousState": {"name": before.name()},
            "currentState": {"name": state.name()},
        }));
        if call.by_runner {
            call.world.watcher.breaches.push(format!("forced: the instance {id} was terminated"));
        }
    }
    call.world.changes += 1;
    Ok(json!({"instancesSet": changes}))
}
