//! One version of one object.

use std::sync::Arc;

use serde_json::Value;

use super::Document;
use super::json::{items, text};
use crate::Kind;

/// An object's key: `namespace/name`, or the name alone for a kind that has no namespace.
pub type Id = Arc<str>;

pub fn id_of(namespace: &str, name: &str) -> Id {
    if namespace.is_empty() { name.into() } else { [namespace, name].join("/").into() }
}

/// One immutable version of a Kubernetes object.
#[derive(Debug)]
pub struct Object {
    pub kind: Kind,
    pub id: Id,
    /// The `resourceVersion`.
    pub version: u64,
    pub generation: i64,
    pub deleting: bool,
    pub document: Document,
    /// Where in the id its name begins.
    name_at: usize,
}

impl Object {
    /// Reads an object as an API server returned it, with its `resourceVersion`.
    pub fn new(kind: Kind, json: Value) -> Arc<Self> {
        let version = text(&json["metadata"]["resourceVersion"]).parse().unwrap_or_default();
        Self::at(version, kind, Document::of(json))
    }

    pub fn at(version: u64, kind: Kind, mut document: Document) -> Arc<Self> {
        document.metadata.take("resourceVersion");
        let metadata = &document.metadata;
        let name = text(&metadata["name"]);
        let id = id_of(text(&metadata["namespace"]), name);
        Arc::new(Self {
            kind,
            name_at: id.len() - name.len(),
            id,
            version,
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            document,
        })
    }

    /// A later version of it.
    pub fn succeeded_by(&self, version: u64, document: Document) -> Arc<Self> {
        match document.metadata.is_shared_with(&self.document.metadata) {
            true => Arc::new(Self { version, document, id: self.id.clone(), ..*self }),
            false => Self::at(version, self.kind, document),
        }
    }

    pub fn to_json(&self) -> Value {
        self.document.to_json(self.version)
    }

    pub fn write(&self, out: &mut String) {
        self.document.write(self.version, out);
    }

    pub fn serialized(&self) -> String {
        let mut text = String::new();
        self.write(&mut text);
        text
    }

    /// Null where the path leads nowhere.
    pub fn at_path<'k>(&self, path: impl IntoIterator<Item = &'k str>) -> &Value {
        let mut keys = path.into_iter();
        let first = self.document.field(keys.next().unwrap_or_default());
        keys.fold(first, |value, key| &value[key])
    }

    pub fn metadata(&self) -> &Value {
        &self.document.metadata
    }

    pub fn spec(&self) -> &Value {
        &self.document.spec
    }

    pub fn status(&self) -> &Value {
        &self.document.status
    }

    pub fn name(&self) -> &str {
        &self.id[self.name_at..]
    }

    pub fn namespace(&self) -> &str {
        &self.id[..self.name_at.saturating_sub(1)]
    }

    pub fn is_labelled_like(&self, other: &Self) -> bool {
        self.document.metadata.is_shared_with(&other.document.metadata) || self.labels() == other.labels()
    }

    pub fn uid(&self) -> &str {
        text(&self.metadata()["uid"])
    }

    pub fn labels(&self) -> &Value {
        &self.metadata()["labels"]
    }

    pub fn annotations(&self) -> &Value {
        &self.metadata()["annotations"]
    }

    pub fn finalizers(&self) -> &[Value] {
        items(&self.metadata()["finalizers"])
    }

    /// An entry for another object's `ownerReferences`.
    pub fn as_owner(&self) -> Value {
        serde_json::json!({
            "apiVersion": self.kind.api_version(),
            "kind": self.kind.name(),
            "name": self.name(),
            "uid": self.uid(),
            "blockOwnerDeletion": true,
        })
    }
}
