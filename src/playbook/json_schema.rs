//! The JSON Schema that editors complete a playbook from.

use serde_json::Value;

const SOURCE: &str = include_str!("../../playbooks/schema.yaml");

pub fn json_schema() -> Value {
    let mut schema: Value = serde_saphyr::from_str(SOURCE).unwrap_or_default();
    // `definitions` only holds the YAML anchors, which parsing has already expanded.
    schema.as_object_mut().and_then(|schema| schema.remove("definitions"));
    schema
}
