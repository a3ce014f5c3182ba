//! What the services that answer in XML have in common.

use quick_xml::escape::escape;
use serde_json::{Value, json};

use super::Failure;
use crate::query::Query;

/// Each of a list's values is in an element named `entry`; with no such name, it repeats its parent's.
pub fn element(name: &str, value: &Value, entry: &str) -> String {
    let content = match value {
        Value::Null => return String::new(),
        Value::Array(values) if entry.is_empty() => {
            return values.iter().map(|value| element(name, value, entry)).collect();
        }
        Value::Array(values) => values.iter().map(|value| element(entry, value, entry)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, value)| element(name, value, entry)).collect(),
        Value::String(text) => escape(text).into_owned(),
        scalar => scalar.to_string(),
    };
    format!("<{name}>{content}</{name}>")
}

/// A reply in the query protocol, which EC2 alone departs from.
pub fn wrapped(action: &str, result: Value) -> String {
    let reply = json!({format!("{action}Result"): result, "ResponseMetadata": {"RequestId": "0"}});
    element(&format!("{action}Response"), &reply, "member")
}

/// The values of `NAME.1`, `NAME.2` and so on.
pub fn list<'a>(query: &'a Query, name: &str) -> Vec<&'a str> {
    (1..).map_while(|number| query.get(&format!("{name}.{number}"))).collect()
}

pub fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(400, "ValidationError", message)
}
