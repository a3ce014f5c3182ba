//! Kubernetes Events about a run. They regard its ConfigMap, `kube-system/ekslift`.

use http::Method;
use jiff::Timestamp;
use serde_json::json;

use super::{Api, Reader};
use crate::model::{Failure, RunId, cut_to, printable};

const EVENTS: &str = "/api/v1/namespaces/kube-system/events";
/// The limit of `events.k8s.io`, through which these are served too.
const MOST_BYTES: usize = 1024;

pub struct Announcement {
    pub run: RunId,
    pub at: Timestamp,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

pub struct EventWriter {
    api: Api,
}

impl EventWriter {
    pub fn beside(reader: &Reader) -> Self {
        Self { api: reader.api.clone() }
    }

    pub async fn create(
        &self,
        Announcement { run, at, is_warning, reason, message }: Announcement,
    ) -> Result<(), Failure> {
        let time = format!("{at:.0}");
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                // An Event's own times are whole seconds, so its name keeps the order.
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
