//! An object's JSON, in sections. A write copies and serializes only those that it changes.

use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

use super::json::entries;

/// A Kubernetes object's JSON, split into metadata, spec, status and the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// Without `resourceVersion`, which every write would change.
    pub metadata: Section,
    pub spec: Section,
    pub status: Section,
    /// The other fields, such as `kind` and a ConfigMap's `data`.
    pub rest: Section,
}

impl Document {
    pub fn of(json: Value) -> Self {
        let mut fields = if let Value::Object(fields) = json { fields } else { Map::new() };
        let mut take = |key| fields.remove(key).unwrap_or_default();
        let metadata = Some(take("metadata")).filter(Value::is_object).unwrap_or_else(|| Map::new().into());
        let (spec, status) = (take("spec").into(), take("status").into());
        Self { metadata: metadata.into(), spec, status, rest: Value::Object(fields).into() }
    }

    pub fn field(&self, key: &str) -> &Value {
        match key {
            "metadata" => &self.metadata,
            "spec" => &self.spec,
            "status" => &self.status,
            other => &self.rest[other],
        }
    }

    /// Applies a JSON merge patch.
    pub fn merge(&mut self, patch: &Value) {
        for (key, change) in entries(patch) {
            match key.as_str() {
                "metadata" => json_patch::merge(self.metadata.edit(), change),
                "spec" => json_patch::merge(self.spec.edit(), change),
                "status" => json_patch::merge(self.status.edit(), change),
                _ => json_patch::merge(self.rest.edit(), &Value::from_iter([(key.clone(), change.clone())])),
            }
        }
    }

    pub(super) fn to_json(&self, version: u64) -> Value {
        let mut json = Value::clone(&self.rest);
        json["metadata"] = Value::clone(&self.metadata);
        json["metadata"]["resourceVersion"] = version.to_string().into();
        for (key, section) in self.body() {
            json[key] = Value::clone(section);
        }
        json
    }

    pub(super) fn write(&self, version: u64, out: &mut String) {
        let fields_of = |section: &Section, out: &mut String| {
            let text = section.text();
            if section.as_object().is_some_and(|fields| !fields.is_empty()) {
                out.extend([&text[1..text.len() - 1], ","]);
            }
        };
        out.push('{');
        fields_of(&self.rest, out);
        out.push_str(r#""metadata":{"#);
        fields_of(&self.metadata, out);
        out.extend([r#""resourceVersion":""#, &version.to_string(), r#""}"#]);
        for (key, section) in self.body() {
            out.extend([r#",""#, key, r#"":"#, section.text()]);
        }
        out.push('}');
    }

    fn body(&self) -> impl Iterator<Item = (&'static str, &Section)> {
        [("spec", &self.spec), ("status", &self.status)].into_iter().filter(|(_, section)| !section.is_null())
    }
}

/// One copy-on-write part of a `Document`, shared by an object's versions until a write edits it.
#[derive(Clone, Debug)]
pub struct Section(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    value: Value,
    text: OnceLock<Box<str>>,
}

/// A copy is made only to be edited, so it needs no text.
impl Clone for Contents {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), text: OnceLock::new() }
    }
}

impl Section {
    pub fn edit(&mut self) -> &mut Value {
        let contents = Arc::make_mut(&mut self.0);
        contents.text.take();
        &mut contents.value
    }

    /// Sets or removes one field, and copies nothing if that changes nothing.
    pub fn set(&mut self, key: &str, value: Option<&Value>) {
        if self.get(key) != value
            && let Some(fields) = self.edit().as_object_mut()
        {
            match value {
                Some(value) => fields.insert(key.into(), value.clone()),
                None => fields.remove(key),
            };
        }
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.get(key)?;
        self.edit().as_object_mut()?.remove(key)
    }

    pub fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn text(&self) -> &str {
        self.0.text.get_or_init(|| serde_json::to_string(&self.0.value).unwrap_or_default().into())
    }
}

impl From<Value> for Section {
    fn from(value: Value) -> Self {
        Self(Arc::new(Contents { value, text: OnceLock::new() }))
    }
}

impl std::ops::Deref for Section {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0.value
    }
}

impl PartialEq for Section {
    fn eq(&self, other: &Self) -> bool {
        self.is_shared_with(other) || **self == **other
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn as_written(document: &Document) -> Value {
        let mut text = String::new();
        document.write(7, &mut text);
        text.parse().unwrap()
    }

    #[test]
    fn it_is_written_as_it_came_with_its_version() {
        let whole = json!({"kind": "Pod", "metadata": {"name": "a"}, "spec": {"x": [1]}, "status": {}});
        for mut json in [whole, json!({"metadata": {}}), json!({"metadata": {}, "data": {"a": "}"}})] {
            let document = Document::of(json.clone());
            json["metadata"]["resourceVersion"] = "7".into();
            assert_eq!([as_written(&document), document.to_json(7)], [json.clone(), json]);
        }
    }

    #[test]
    fn an_edit_leaves_the_earlier_version_and_the_other_sections_alone() {
        let before = Document::of(json!({"metadata": {"name": "a"}, "spec": {"x": 1}, "data": {"a": "b"}}));
        let written = as_written(&before);
        let mut after = before.clone();
        after.merge(&json!({"spec": {"x": 2}, "data": null}));
        assert_eq!(as_written(&after), json!({"metadata": written["metadata"], "spec": {"x": 2}}));
        assert_eq!(as_written(&before), written);
        assert!(after.metadata.is_shared_with(&before.metadata));
    }
}
