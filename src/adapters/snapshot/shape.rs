//! How an allowlist is written, and how an object is cut down to one.

use ekslift_model::k8s::{known_program, known_variable_prefix};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

/// The schema of an allowlisted field: its JSON type, what is kept of it, and how it is anonymized.
#[derive(Clone, Copy)]
pub enum Shape {
    Fields(&'static [(&'static str, Shape)]),
    List(&'static Shape),
    /// A list, without the entries that trimming leaves empty.
    Sparse(&'static Shape),
    /// A list of conditions, of which only the named types are kept.
    Conditions(&'static [&'static str], &'static Shape),
    Labels,
    /// Quantities by resource.
    Amounts,

    /// Text from a public vocabulary, which says nothing of the cluster's owner.
    Word,
    /// A name that a user chose.
    Name,
    /// The key of a label or a taint.
    Key,
    /// A value of the label that the `key` beside it names.
    OfKey,
    ProviderId,
    /// A sentence, which may quote any name.
    Prose,
    /// Text of which only the presence matters, so it is emptied.
    Blank,
    /// An env variable's name and a container's command, kept only as far as they identify the language runtime.
    Variable,
    Command,

    Time,
    Count,
    Integer,
    /// A number, or text such as `25%` or `1Gi`.
    Amount,
    Flag,
}

/// The name of a field whose value has the wrong JSON type.
pub type ShapeError = &'static str;

impl Shape {
    /// What the shape keeps of `value`. A field of the wrong type is dropped, and the first is named in `error`.
    pub fn trim(self, value: Value, field: &'static str, error: &mut Option<ShapeError>) -> Option<Value> {
        use Shape::*;
        let is_amount = |value: &Value| value.is_string() || value.is_number();
        let mut each = |items: Vec<Value>, shape: &Shape| -> Vec<Value> {
            items.into_iter().filter_map(|item| shape.trim(item, field, error)).collect()
        };
        match (self, value) {
            (_, Value::Null) => None,
            (List(shape), Value::Array(items)) => Some(each(items, shape).into()),
            (Sparse(shape), Value::Array(items)) => {
                let mut kept = each(items, shape);
                kept.retain(|item| item.as_object().is_some_and(|fields| !fields.is_empty()));
                (!kept.is_empty()).then(|| kept.into())
            }
            (Conditions(types, shape), Value::Array(mut items)) => {
                items.retain(|item| types.iter().any(|kind| item["type"] == *kind));
                Some(each(items, shape).into())
            }
            (Fields(fields), Value::Object(mut all)) => {
                let mut kept = Map::new();
                for (key, shape) in fields {
                    if let Some(value) = all.remove(*key).and_then(|value| shape.trim(value, key, error)) {
                        kept.insert((*key).into(), value);
                    }
                }
                Some(kept.into())
            }
            (Labels, Value::Object(map)) if map.values().all(Value::is_string) => Some(map.into()),
            (Amounts, Value::Object(map)) if map.values().all(is_amount) => Some(map.into()),
            (Word | Name | Key | OfKey | ProviderId | Prose, text @ Value::String(_)) => Some(text),
            (Blank, Value::String(_)) => Some("".into()),
            (Variable, Value::String(name)) => known_variable_prefix(&name).map(Value::from),
            (Command, Value::Array(words)) => {
                known_program(words.first()?.as_str()?).map(|program| json!([program]))
            }
            (Time, Value::String(text)) if text.parse::<Timestamp>().is_ok() => Some(text.into()),
            (Count, value) if as_i32(&value).is_some_and(|count| count >= 0) => Some(value),
            (Integer, value) if as_i32(&value).is_some() => Some(value),
            (Amount, value) if is_amount(&value) => Some(value),
            (Flag, flag @ Value::Bool(_)) => Some(flag),
            _ => {
                error.get_or_insert(field);
                None
            }
        }
    }
}

fn as_i32(value: &Value) -> Option<i32> {
    value.as_i64()?.try_into().ok()
}
