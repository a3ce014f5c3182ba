//! Kinds that are read only to explain a wait.

use jiff::Timestamp;
use serde::Deserialize;

use super::{Kind, Meta, Object};
use crate::model::{Attachment, NodeName};

pub type AttachmentObject = Object<AttachmentSpec, AttachmentStatus>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    node_name: NodeName,
    source: Source,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_name: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentStatus {
    detach_error: Option<DetachError>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct DetachError {
    message: String,
}

impl Kind for AttachmentObject {
    type Key = String;
    type Model = Attachment;

    const GROUP: &str = "/apis/storage.k8s.io/v1";
    const PLURAL: &str = "volumeattachments";

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn key(&self) -> String {
        self.metadata.name.clone()
    }

    fn into_model(self) -> Attachment {
        let detach_error = self.status.detach_error.map(|error| error.message);
        Attachment {
            node: self.spec.node_name,
            volume: self.spec.source.persistent_volume_name,
            detach_error,
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct WebhooksObject {
    metadata: Meta,
    webhooks: Vec<Webhook>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Webhook {
    rules: Vec<Rule>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Rule {
    operations: Vec<String>,
    resources: Vec<String>,
}

impl Kind for WebhooksObject {
    type Key = String;
    /// Whether it is asked about evictions.
    type Model = bool;

    const GROUP: &str = "/apis/admissionregistration.k8s.io/v1";
    const PLURAL: &str = "validatingwebhookconfigurations";

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn key(&self) -> String {
        self.metadata.name.clone()
    }

    fn into_model(self) -> bool {
        let any_of =
            |listed: &[String], wanted: &[&str]| listed.iter().any(|word| wanted.contains(&word.as_str()));
        self.webhooks.iter().flat_map(|webhook| &webhook.rules).any(|rule| {
            any_of(&rule.operations, &["CREATE", "*"])
                && any_of(&rule.resources, &["pods/eviction", "pods/*", "*/eviction", "*/*"])
        })
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EventObject {
    metadata: Meta,
    last_timestamp: Option<Timestamp>,
    reason: String,
    message: String,
}

impl Kind for EventObject {
    /// Oldest first.
    type Key = (Option<Timestamp>, String);
    type Model = String;

    const GROUP: &str = "/api/v1";
    const PLURAL: &str = "events";

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn key(&self) -> Self::Key {
        (self.last_timestamp.or(self.metadata.creation_timestamp), self.metadata.name.clone())
    }

    fn into_model(self) -> String {
        format!("{}: {}", self.reason, crate::model::scrubbed(&self.message))
    }
}
