//! Machine images.

use serde_json::{Value, json};

use super::{filters, invalid_filter, list};
use crate::sim::aws::{Answer, Call, Failure};
use crate::sim::images::Image;

/// An unknown id fails the whole call if it is asked for by name, and is only left out by a filter.
pub fn describe(call: &Call) -> Answer {
    let (ids, images) = (list(&call.query, "ImageId"), &call.world.images);
    if let Some(id) = ids.iter().find(|id| images.by_id(id).is_none()) {
        return Err(Failure::new(
            400,
            "InvalidAMIID.NotFound",
            format!("The image id '[{id}]' does not exist"),
        ));
    }
    let mut found: Vec<_> =
        images.newest_first().filter(|image| ids.is_empty() || ids.contains(&image.id.as_str())).collect();
    for (name, values) in filters(&call.query) {
        match (name, name.strip_prefix("tag:")) {
            ("image-id", _) => found.retain(|image| values.contains(&image.id.as_str())),
            ("state", _) => found.retain(|_| values.contains(&"available")),
            ("name", _) => found.retain(|image| values.iter().any(|pattern| image.is_named(pattern))),
            ("tag-key", _) => found.retain(|image| values.iter().any(|key| image.tags.contains_key(*key))),
            (_, Some(key)) => found
                .retain(|image| image.tags.get(key).is_some_and(|value| values.contains(&value.as_str()))),
            _ => return Err(invalid_filter(name)),
        }
    }
    Ok(json!({"imagesSet": found.into_iter().map(|image| description(image)).collect::<Value>()}))
}

fn description(image: &Image) -> Value {
    json!({
        "imageId": image.id,
        "imageState": "available",
        "architecture": image.arch.in_ec2(),
        "name": image.name,
        "creationDate": format!("{:.3}", image.created),
    })
}
