//! VolumeAttachments and Events, which are read only to explain why a run is waiting.

use ekslift_model::NodeName;
use ekslift_model::k8s::{Attachment, PodEvent};
use ekslift_model::text::scrubbed;
use jiff::Timestamp;
use serde::Deserialize;

use super::{Kind, Meta, Object};

/// A VolumeAttachment, as the API server sends it.
pub type AttachmentObject = Object<AttachmentSpec, AttachmentStatus>;

/// The `spec` of a VolumeAttachment.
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

/// The `status` of a VolumeAttachment.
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

/// A core/v1 Event, as the API server sends it.
#[derive(Clone, Default, Deserialize, derive_more::AsRef)]
#[serde(default, rename_all = "camelCase")]
pub struct EventObject {
    #[as_ref]
    metadata: Meta,
    pub involved_object: Involved,
    last_timestamp: Option<Timestamp>,
    r#type: String,
    reason: String,
    message: String,
}

/// An Event's `involvedObject`.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Involved {
    pub kind: String,
    pub name: String,
}

impl Kind for EventObject {
    /// Sorts the oldest Event first.
    type Key = (Option<Timestamp>, String);
    type Model = PodEvent;

    const GROUP: &str = "/api/v1";
    const PLURAL: &str = "events";

    fn key(&self) -> Self::Key {
        (self.last_timestamp.or(self.metadata.creation_timestamp), self.metadata.name.clone())
    }

    fn into_model(self) -> PodEvent {
        PodEvent {
            at: self.key().0,
            is_warning: self.r#type == "Warning",
            message: scrubbed(&self.message),
            reason: self.reason,
        }
    }
}
