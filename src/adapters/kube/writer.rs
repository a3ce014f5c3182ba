//! The edits that a run makes in the cluster. It never edits a NodePool, a PDB or a finalizer.

use ekslift_model::aws::AmiSelector;
use ekslift_model::k8s::{Marks, Node, Taint, WorkloadRef};
use ekslift_model::upgrade::{Edit, PodId};
use ekslift_model::{ApiError, ApiErrorKind, NodeClaimName, NodeClassName, RunId};
use futures::{StreamExt, stream};
use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Reader;
use super::api::{escaped, unless_missing};
use super::objects::{
    CORDONED_BY, DO_NOT_DISRUPT, FENCED_BY, Kind, NodeClaimObject, NodeClassObject, NodeObject, OUTDATED,
    RESTARTED_AT,
};
use super::reader::pod_path;

const WRITES_AT_ONCE: usize = 32;
const MOST_CONFLICTS: usize = 8;

/// A Kubernetes client that makes a run's edits to Nodes, EC2NodeClasses, NodeClaims, workloads and pods.
pub struct Writer {
    reader: Reader,
    run: RunId,
}

impl Writer {
    pub(crate) fn sharing_client(reader: &Reader, run: RunId) -> Self {
        Self { reader: reader.clone(), run }
    }

    pub async fn edit(&self, edit: &Edit) -> Result<(), ApiError> {
        let caches = &self.reader.caches;
        match edit {
            Edit::Mark(markings) => {
                let nodes = self.reader.nodes().await?;
                let present = markings
                    .iter()
                    .filter_map(|marking| Some((nodes.get(&marking.node)?.clone(), marking.to)));
                let present: Vec<_> = present.collect();
                // Release the shared nodes now: while they are held, updating the cache would copy them all.
                drop(nodes);
                let marked = each(present, |(node, marks)| self.mark(node, marks)).await;
                marked.inspect_err(|_| caches.nodes.forget())
            }
            Edit::SelectImages { class, from, to } => self.select_amis(class, from, to).await,
            Edit::Restart { workloads, stamp } => {
                let restarted = each(workloads, |workload| self.restart(workload, stamp)).await;
                caches.deployments.forget();
                caches.stateful_sets.forget();
                restarted
            }
            Edit::Evict(pods) | Edit::DeletePods(pods) => {
                let removed = each(pods, |pod| self.remove_pod(pod, matches!(edit, Edit::Evict(_)))).await;
                caches.pods.forget();
                caches.pdbs.forget();
                removed
            }
            Edit::DeleteClaims(claims) => {
                let deleted = each(claims, |claim| self.delete_node_claim(claim)).await;
                caches.claims.forget();
                deleted
            }
        }
    }

    /// Patches a node's marks. After a conflict the patch is rebuilt from the latest Node, so no
    /// other change is undone.
    async fn mark(&self, mut node: Node, marks: Marks) -> Result<(), ApiError> {
        const CALL: &str = "patch nodes";
        let Reader { api, caches } = &self.reader;
        let path = format!("/api/v1/nodes/{}", escaped(&node.name));
        for _ in 0..MOST_CONFLICTS {
            let Some(patch) = marks_patch(&node, marks, &self.run) else { return Ok(()) };
            let (latest, patched) = match unless_missing(api.patch::<NodeObject>(CALL, &path, &patch).await) {
                Err(failure) if failure.kind == ApiErrorKind::Busy => {
                    (api.get_if_present("get nodes", &path).await?, false)
                }
                reply => (reply?, true),
            };
            let Some(latest) = latest else {
                caches.nodes.forget();
                return Ok(());
            };
            node = latest.clone().into_model();
            caches.nodes.remember(latest);
            if patched && marks_patch(&node, marks, &self.run).is_some() {
                let message = format!(
                    "{} took the patch but does not show it; an admission webhook may undo it",
                    node.name
                );
                return Err(ApiError::new(ApiErrorKind::Refused, CALL, message));
            }
        }
        Err(ApiError::new(ApiErrorKind::Busy, CALL, format!("{} keeps changing", node.name)))
    }

    async fn select_amis(
        &self,
        class: &NodeClassName,
        from: &AmiSelector,
        to: &AmiSelector,
    ) -> Result<(), ApiError> {
        const CALL: &str = "patch ec2nodeclasses";
        let api = &self.reader.api;
        let path = format!("{}/{}/{}", NodeClassObject::GROUP, NodeClassObject::PLURAL, escaped(class));
        let live: NodeClassObject = api.get("get ec2nodeclasses", &path).await?;
        // Patch `amiSelectorTerms` and `amiFamily` together: the CRD refuses either change alone.
        let patch = json!({
            "metadata": { "resourceVersion": live.as_ref().resource_version },
            "spec": { "amiSelectorTerms": to.terms, "amiFamily": to.family },
        });
        if live.into_model().selector != *from {
            return Err(ApiError::new(
                ApiErrorKind::Busy,
                CALL,
                format!("someone else has just changed {class}"),
            ));
        }
        api.patch::<NodeClassObject>(CALL, &path, &patch).await.map(drop)
    }

    async fn restart(&self, WorkloadRef { kind, object }: &WorkloadRef, stamp: &str) -> Result<(), ApiError> {
        let path = format!(
            "/apis/apps/v1/namespaces/{}/{kind}s/{}",
            escaped(&object.namespace),
            escaped(&object.name)
        );
        let patch =
            json!({ "spec": { "template": { "metadata": { "annotations": { RESTARTED_AT: stamp } } } } });
        unless_missing(self.reader.api.patch::<IgnoredAny>(&format!("patch {kind}s"), &path, &patch).await)
            .map(drop)
    }

    async fn remove_pod(&self, PodId { pod, uid }: &PodId, evict: bool) -> Result<(), ApiError> {
        let api = &self.reader.api;
        let options = json!({ "preconditions": { "uid": uid } });
        let reply = if evict {
            let eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": { "namespace": pod.namespace, "name": pod.name },
                "deleteOptions": options,
            });
            api.send(
                "create pods/eviction",
                Method::POST,
                &format!("{}/eviction", pod_path(pod)),
                Some(&eviction),
            )
            .await
        } else {
            api.send("delete pods", Method::DELETE, &pod_path(pod), Some(&options)).await
        };
        match unless_missing(reply) {
            // A UID mismatch means that the pod is already gone. Other 409s, such as a race for the PDB, are errors.
            Err(failure) if failure.kind == ApiErrorKind::Busy && failure.message.contains("UID in ") => {
                Ok(())
            }
            other => other.map(drop),
        }
    }

    async fn delete_node_claim(&self, claim: &NodeClaimName) -> Result<(), ApiError> {
        let path = format!("{}/{}/{}", NodeClaimObject::GROUP, NodeClaimObject::PLURAL, escaped(claim));
        unless_missing(self.reader.api.send("delete nodeclaims", Method::DELETE, &path, None).await).map(drop)
    }
}

/// Tries every item, since one failing node must not leave the others unfenced, and reports the first error.
async fn each<T, F: Future<Output = Result<(), ApiError>>>(
    items: impl IntoIterator<Item = T>,
    write: impl FnMut(T) -> F,
) -> Result<(), ApiError> {
    let results: Vec<_> = stream::iter(items).map(write).buffer_unordered(WRITES_AT_ONCE).collect().await;
    results.into_iter().collect()
}

/// The merge patch that gives the node these marks and leaves everyone else's alone. `None` if it has them.
fn marks_patch(node: &Node, marks: Marks, run: &RunId) -> Option<Value> {
    let to =
        Marks { fence: marks.fence && !node.protected, cordon: marks.cordon && !node.unschedulable, ..marks };
    if to == node.marks && !node.marks_broken {
        return None;
    }
    let mut patch = json!({ "metadata": { "resourceVersion": node.resource_version } });
    if to.fence || node.marks.fence {
        patch["metadata"]["annotations"][DO_NOT_DISRUPT] = json!(to.fence.then_some("true"));
        patch["metadata"]["annotations"][FENCED_BY] = json!(to.fence.then_some(run));
    }
    if to.cordon || node.marks.cordon {
        patch["metadata"]["annotations"][CORDONED_BY] = json!(to.cordon.then_some(run));
        patch["spec"]["unschedulable"] = json!(to.cordon.then_some(true));
    }
    if to.taint != node.marks.taint {
        let ours = Taint { key: OUTDATED.into(), effect: "PreferNoSchedule".into(), ..Taint::default() };
        let others = node.taints.iter().filter(|taint| taint.key != OUTDATED);
        patch["spec"]["taints"] = json!(others.chain(to.taint.then_some(&ours)).collect::<Vec<_>>());
    }
    Some(patch)
}
