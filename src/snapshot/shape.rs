//! How an allowlist is written, and how an object is cut down to one.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::model::{telling_program, telling_variable};

#[derive(Clone, Copy)]
pub enum Shape {
    Fields(&'static [(&'static str, Shape)]),
    List(&'static Shape),
    /// A list, less the entries of which nothing is left.
    Sparse(&'static Shape),
    /// A list of conditions, less those of other types.
    Conditions(&'static [&'static str], &'static Shape),
    Labels,
    /// Quantities by resource.
    Amounts,

    /// Text from a public vocabulary, which says nothing of the cluster's owner.
    Word,
    /// Text that somebody chose.
    Name,
    /// The key of a label or a taint.
    Key,
    /// A value of the label that the `key` beside it names.
    OfKey,
    ProviderId,
    /// A sentence, which may quote any name.
    Prose,
    /// Text that matters only by being there, and is emptied.
    Blank,
    /// A variable's name and a command, kept only as far as they tell which runtime it is.
    Variable,
    Command,

    Time,
    Count,
    Integer,
    /// A number, or text such as `25%` or `1Gi`.
    Amount,
    Flag,
}

/// The field whose value was of another type than Kubernetes gives it.
pub type Misfit = &'static str;

impl Shape {
    /// What the shape keeps of `value`. A field of the wrong type is dropped, and named in `misfit`.
    pub fn trim(self, value: Value, field: &'static str, misfit: &mut Option<Misfit>) -> Option<Value> {
        use Shape::*;
        let is_amount = |value: &Value| value.is_string() || value.is_number();
        let mut each = |items: Vec<Value>, shape: &Shape| -> Vec<Value> {
            items.into_iter().filter_map(|item| shape.trim(item, field, misfit)).collect()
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
                    if let Some(value) = all.remove(*key).and_then(|value| shape.trim(value, key, misfit)) {
                        kept.insert((*key).into(), value);
                    }
                }
                Some(kept.into())
            }
            (Labels, Value::Object(map)) if map.values().all(Value::is_string) => Some(map.into()),
            (Amounts, Value::Object(map)) if map.values().all(is_amount) => Some(map.into()),
            (Word | Name | Key | OfKey | ProviderId | Prose, text @ Value::String(_)) => Some(text),
            (Blank, Value::String(_)) => Some("".into()),
            (Variable, Value::String(name)) => telling_variable(&name).map(Value::from),
            (Command, Value::Array(words)) => {
                telling_program(words.first()?.as_str()?).map(|program| json!([program]))
            }
            (Time, Value::String(text)) if text.parse::<Timestamp>().is_ok() => Some(text.into()),
            (Count, value) if as_i32(&value).is_some_and(|count| count >= 0) => Some(value),
            (Integer, value) if as_i32(&value).is_some() => Some(value),
            (Amount, value) if is_amount(&value) => Some(value),
            (Flag, flag @ Value::Bool(_)) => Some(flag),
            _ => {
                misfit.get_or_insert(field);
                None
            }
        }
    }
}

fn as_i32(value: &Value) -> Option<i32> {
    value.as_i64()?.try_into().ok()
}
