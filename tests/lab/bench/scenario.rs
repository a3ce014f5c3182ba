//! The benchmark's cluster, which has the same shape at every size.

use std::fmt;

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Size {
    pub nodes: usize,
}

impl Size {
    /// Below 12 nodes, some kinds of workload would have no copy.
    pub fn of(nodes: usize) -> Self {
        Self { nodes: nodes.max(12) }
    }

    /// Thirty pods to a node, of which two are the add-ons'. Two nodes are a managed group. Karpenter's are
    /// full, so that each one that goes needs a replacement.
    pub fn scenario(self) -> Value {
        let pool = self.nodes - 2;
        let kinds = [
            ("api", pool / 2, 20, json!({"spread": "zones", "pdb": {"max_unavailable": "10%"}})),
            ("web", pool / 10, 100, json!({"pdb": {"max_unavailable": "25%"}})),
            ("worker", pool / 2, 14, json!({})),
            (
                "db",
                pool / 5,
                3,
                json!({"kind": "stateful-set", "spread": "nodes", "pdb": {"max_unavailable": "1"}}),
            ),
        ];
        let rest = 28 * pool - kinds.iter().map(|(_, copies, replicas, _)| copies * replicas).sum::<usize>();
        let copied = kinds.map(|(name, copies, replicas, mut workload)| {
            let common = json!({
                "name": name, "copies": copies, "replicas": replicas, "millicpu": 135,
                "namespace": "team", "namespaces": pool / 10,
            });
            json_patch::merge(&mut workload, &common);
            workload
        });
        let single = [
            json!({"name": "batch", "replicas": rest, "millicpu": 135}),
            json!({"name": "tools", "replicas": 52, "millicpu": 100, "hosts": "system"}),
        ];
        json!({
            "pools": [{"nodes": pool}],
            "workloads": copied.into_iter().chain(single).collect::<Value>(),
            "subnets": [{"free": 65000}, {"free": 65000}, {"free": 65000}],
            "playbook": {"soak": "0s"},
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.nodes / 1000, self.nodes % 1000) {
            (0, nodes) => write!(f, "{nodes} nodes"),
            (thousands, rest) => write!(f, "{thousands},{rest:03} nodes"),
        }
    }
}
