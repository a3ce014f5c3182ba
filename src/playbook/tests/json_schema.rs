//! The JSON Schema against the parser: the same keys at every depth.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{COMMENTED, FULL};
use crate::json_schema::json_schema;
use crate::parse;

/// A key too unlike any real key to be taken for a typo, so the parser's error lists every key that it accepts.
const STRANGER: &str = "qqqqqqqqqqqq";

/// The keys that the parser takes in the mapping that `wrap` puts in its place, if they are fixed.
fn keys_taken(wrap: &dyn Fn(Value) -> Value) -> Option<BTreeSet<String>> {
    let text = wrap(json!({ STRANGER: 1 })).to_string();
    let diagnostics = parse("schema", text.as_bytes(), &[]).err()?.diagnostics;
    let unknown = diagnostics
        .iter()
        .find(|it| it.message.starts_with("unknown key") && it.message.contains(STRANGER))?;
    let (_, keys) = unknown.suggestion.split_once(" takes ").unwrap();
    Some(keys.split('`').skip(1).step_by(2).map(String::from).collect())
}

/// Returns how many keys it compared.
fn compare(schema: &Value, path: &str, wrap: &dyn Fn(Value) -> Value) -> usize {
    let forms = schema["anyOf"].as_array().cloned().unwrap_or_else(|| vec![schema.clone()]);
    let properties = forms.iter().find_map(|form| form["properties"].as_object());
    assert_eq!(properties.map(|it| it.keys().cloned().collect()), keys_taken(wrap), "at {path}");
    let mut compared = 0;
    for (key, inner) in properties.into_iter().flatten() {
        assert!(inner["description"].is_string(), "{path}.{key} has no description");
        compared += 1 + compare(inner, &format!("{path}.{key}"), &|value| wrap(json!({ key: value })));
    }
    for form in &forms {
        if form["items"].is_object() {
            compared += compare(&form["items"], &format!("{path}[]"), &|value| wrap(json!([value])));
        }
        if form["additionalProperties"].is_object() {
            compared += compare(&form["additionalProperties"], &format!("{path}.*"), &|value| {
                wrap(json!({"name": value}))
            });
        }
    }
    compared
}

#[test]
fn the_schema_has_the_parsers_keys_and_describes_each() {
    assert!(compare(&json_schema(), "", &|value| value) > 200);
}

#[test]
fn the_schema_accepts_our_playbooks_and_refuses_mistakes() {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:playbook", json_schema()).unwrap();
    let schema = compiler.compile("urn:playbook", &mut schemas).unwrap();
    let judge = |text: &str| {
        let playbook: Value = serde_saphyr::from_str(text).unwrap();
        schemas.validate(&playbook, schema).map_err(|error| format!("{error:#}"))
    };
    for text in [FULL, COMMENTED, "format: 1\ncluster: {name: a}\nto: 1.35\nnodes:\n"] {
        assert_eq!(judge(text), Ok(()));
    }
    for (sound, mistaken) in [("soak:", "saok:"), ("driver: api", "driver: ansible"), ("\"1.35\"", "\"35\"")]
    {
        assert!(judge(&FULL.replace(sound, mistaken)).is_err(), "{mistaken}");
    }
}

/// The fuzzer starts from the playbook with every key, and would never find a key that the playbook lacked.
#[test]
fn one_playbook_uses_every_key() {
    fn keys(schema: &Value) -> Vec<&String> {
        let named = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
        let inner = schema.as_object().into_iter().flat_map(|fields| fields.values());
        named.chain(inner.chain(schema.as_array().into_iter().flatten()).flat_map(keys)).collect()
    }
    let (schema, text) = (json_schema(), include_str!("every_key.yaml"));
    let name = concat!(env!("CARGO_MANIFEST_DIR"), "/../../src/playbook/tests/every_key.yaml");
    parse(name, text.as_bytes(), &["workload-pdb"]).unwrap();
    let words: BTreeSet<_> = text.split([' ', '\n', '\r', '{']).collect();
    let unused: BTreeSet<_> =
        keys(&schema).into_iter().filter(|key| !words.contains(&*format!("{key}:"))).collect();
    assert!(unused.is_empty(), "every_key.yaml lacks {unused:?}");
}
