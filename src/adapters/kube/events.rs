//! Creates Kubernetes Events about a run, attached to the ConfigMap `kube-system/ekslift`.

use ekslift_model::text::{cut_to, printable};
use ekslift_model::{ApiError, RunId};
use http::Method;
use jiff::Timestamp;
use serde_json::json;

use super::Reader;
use super::api::Api;

const EVENTS: &str = "/api/v1/namespaces/kube-system/events";
/// The limit on a message in `events.k8s.io`, which also serves these Events.
const MOST_BYTES: usize = 1024;

/// The contents of a Kubernetes Event about a run.
pub struct RunEvent {
    pub run: RunId,
    pub at: Timestamp,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

/// A client that creates Kubernetes Events in `kube-system`.
pub struct EventWriter {
    api: Api,
}

impl EventWriter {
    pub(crate) fn sharing_client(reader: &Reader) -> Self {
        Self { api: reader.api.clone() }
    }

    pub async fn create(
        &self,
        RunEvent { run, at, is_warning, reason, message }: RunEvent,
    ) -> Result<(), ApiError> {
        let time = format!("{at:.0}");
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                // An Event's timestamps are whole seconds, so put nanoseconds in the name to keep the order.
                "name": format!("ekslift.{:x}", at.as_nanosecond()),
                "labels": { "app.kubernetes.io/managed-by": "ekslift", "app.kubernetes.io/instance": run },
            },
            "involvedObject": { "apiVersion": "v1", "kind": "ConfigMap", "namespace": "kube-system", "name": "ekslift" },
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": cut_to(MOST_BYTES, printable(&message)),
            "source": { "component": "ekslift" },
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        self.api.send("create events", Method::POST, EVENTS, Some(&event)).await.map(drop)
    }
}
