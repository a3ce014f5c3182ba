//! Stand-ins for two controllers: the EBS provisioner, and the operator of `operand.yaml`.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::api::Api;
use crate::onlooker::text;

pub const OPERAND: &str = "/apis/example.com/v1/namespaces/default/caches/sessions";
pub const OPERAND_PODS: &str = "/api/v1/namespaces/default/pods?labelSelector=cache%3Dsessions";
const ZONE: &str = "topology.kubernetes.io/zone";

/// Never ends. A write that is refused is tried again in the next round.
pub async fn reconcile(api: Arc<Api>) {
    let mut rounds = tokio::time::interval(Duration::from_millis(500));
    loop {
        rounds.tick().await;
        for claim in api.list("/api/v1/persistentvolumeclaims?resourceVersion=0").await {
            let _ = provision(&api, &claim).await;
        }
        let _ = operate(&api).await;
    }
}

/// Makes a volume in the zone of the node that the scheduler has picked.
async fn provision(api: &Api, claim: &Value) -> Result<(), String> {
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    let node = text(&metadata["annotations"]["volume.kubernetes.io/selected-node"]);
    if node.is_empty() || spec["volumeName"].is_string() {
        return Ok(());
    }
    let node = api.get(&format!("/api/v1/nodes/{node}")).await?;
    let in_zone = json!({"key": ZONE, "operator": "In", "values": [node["metadata"]["labels"][ZONE]]});
    let volume = json!({
        "metadata": {"name": format!("pvc-{}", text(&metadata["uid"]))},
        "spec": {
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "storageClassName": spec["storageClassName"],
            "claimRef": {"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
            "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": format!("vol-{}", text(&metadata["uid"]))},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
        },
    });
    api.send(Method::POST, "/api/v1/persistentvolumes", &volume).await.map(drop)
}

/// Makes each missing pod again, under the same name.
async fn operate(api: &Api) -> Result<(), String> {
    let (cache, pods) = (api.get(OPERAND).await?, api.list(OPERAND_PODS).await);
    for number in 0..cache["spec"]["replicas"].as_u64().unwrap() {
        let name = format!("sessions-{number}");
        if pods.iter().any(|pod| pod["metadata"]["name"] == name) {
            continue;
        }
        let mut pod = cache["spec"]["template"].clone();
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": cache["apiVersion"],
            "kind": cache["kind"],
            "name": cache["metadata"]["name"],
            "uid": cache["metadata"]["uid"],
            "controller": true,
        }]);
        api.send(Method::POST, "/api/v1/namespaces/default/pods", &pod).await?;
    }
    Ok(())
}
