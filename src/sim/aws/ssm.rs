//! SSM's public AMI parameters.

use serde_json::{Value, json};

use super::{Answer, Call, Failure, as_found, unknown_action};
use crate::objects::{items, text};

pub fn answer(call: &Call, action: &str) -> Answer {
    match action {
        "GetParameter" => match parameter(call, text(&call.body["Name"])) {
            Some(parameter) => Ok(json!({"Parameter": parameter})),
            None => Err(Failure::new(400, "ParameterNotFound", "")),
        },
        "GetParameters" => parameters(call),
        _ => Err(unknown_action(action)),
    }
}

fn parameter(call: &Call, name: &str) -> Option<Value> {
    let value = as_found::parameter(call, name).unwrap_or_else(|| call.world.images.parameter(name))?;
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
