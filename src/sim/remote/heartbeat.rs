//! Renews the kubelets' Leases. Without them the real node controller marks every node unreachable within a minute.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::Remote;
use crate::Kind;
use crate::engine::Engine;
use crate::objects::{Node, Objects, Verb, Write, id_of};

const NAMESPACE: &str = "kube-node-lease";
/// Not scaled by the speed, because the real node controller's grace period is not.
const RENEWAL: Duration = Duration::from_secs(10);

impl Remote {
    /// Never ends.
    pub(super) async fn renew_node_leases(self) {
        loop {
            let renewals: Vec<_> = self.sim.with(|Engine { world, cluster, .. }, now| {
                let nodes =
                    world.instances.values().filter_map(|instance| cluster.objects.nodes.get(&instance.node));
                nodes.map(|node| renewal(node, &cluster.objects, now)).collect()
            });
            for write in renewals {
                if let Err(error) = self.server.apply(&write).await {
                    tracing::warn!(id = &*write.id, %error, "a node's Lease was not renewed");
                }
            }
            self.clock.sleep(RENEWAL).await;
        }
    }
}

fn renewal(node: &Node, objects: &Objects, now: Timestamp) -> Write {
    let lease = json!({
        "metadata": {"name": node.name(), "namespace": NAMESPACE, "ownerReferences": [node.as_owner()]},
        "spec": {"holderIdentity": node.name(), "leaseDurationSeconds": 40, "renewTime": format!("{now:.6}")},
    });
    match objects.get(Kind::Lease, &id_of(NAMESPACE, node.name())) {
        Some(existing) => Write::to(existing, Verb::Patch(lease)),
        None => Write::create(Kind::Lease, lease),
    }
}
