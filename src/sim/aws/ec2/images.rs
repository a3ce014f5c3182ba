//! EC2's DescribeImages.

use serde_json::{Value, json};

use super::{filters, invalid_filter};
use crate::amis::Ami;
use crate::aws::xml::list;
use crate::aws::{Answer, Call, Failure};

/// An unknown id fails the whole call if it is asked for by name, and is only left out by a filter.
pub fn describe(call: &Call) -> Answer {
    let (ids, amis) = (list(&call.query, "ImageId"), &call.world.images);
    if let Some(id) = ids.iter().find(|id| amis.by_id(id).is_none()) {
        return Err(Failure::new(
            400,
            "InvalidAMIID.NotFound",
            format!("The image id '[{id}]' does not exist"),
        ));
    }
    let mut found: Vec<_> =
        amis.newest_first().filter(|ami| ids.is_empty() || ids.contains(&ami.id.as_str())).collect();
    for (name, values) in filters(&call.query) {
        match (name, name.strip_prefix("tag:")) {
            ("image-id", _) => found.retain(|ami| values.contains(&ami.id.as_str())),
            ("state", _) => found.retain(|_| values.contains(&"available")),
            ("name", _) => found.retain(|ami| values.iter().any(|pattern| ami.is_named(pattern))),
            ("tag-key", _) => found.retain(|ami| values.iter().any(|key| ami.tags.contains_key(*key))),
            (_, Some(key)) => {
                found.retain(|ami| ami.tags.get(key).is_some_and(|value| values.contains(&value.as_str())))
            }
            _ => return Err(invalid_filter(name)),
        }
    }
    Ok(json!({"imagesSet": found.into_iter().map(|ami| description(ami)).collect::<Value>()}))
}

fn description(ami: &Ami) -> Value {
    json!({
        "imageId": ami.id,
        "imageState": "available",
        "architecture": ami.arch.in_ec2(),
        "name": ami.name,
        "creationDate": format!("{:.3}", ami.created),
    })
}
