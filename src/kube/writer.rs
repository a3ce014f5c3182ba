//! The edits that a run makes in the cluster. It never edits a NodePool, a PDB or a finalizer.

use futures::{StreamExt, stream};
use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Reader;
use super::api::{escaped, unless_missing};
use super::objects::*;
use super::reader::pod_path;
use crate::model::*;

const WRITES_AT_ONCE: usize = 32;
const MOST_CONFLICTS: usize = 8;

pub struct Writer {
    reader: Reader,
    run: RunId,
}

impl Writer {
    pub fn beside(reader: &Reader, run: RunId) -> Self {
        Self { reader: reader.clone(), run }
    }

    pub async fn edit(&self, edit: &Edit) -> Result<(), Failure> {
        let caches = &self.reader.caches;
        match edit {
            Edit::Mark(markings) => {
                let nodes = self.reader.nodes().await?;
                let present = markings
                    .iter()
                    .filter_map(|marking| Some((nodes.get(&marking.node)?.clone(), marking.to)));
                let present: Vec<_> = present.collect();
                // While this is held, every update to the cache would copy it.
                drop(nodes);
                let marked = each(present, |(node, marks)| self.mark(node, marks)).await;
                marked.inspect_err(|_| caches.nodes.forget())
            }
            Edit::SelectImages { class, from, to } => self.select_images(class, from, to).await,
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
                let deleted = each(claims, |claim| self.delete_claim(claim)).await;
                caches.claims.forget();
                deleted
            }
        }
    }

    /// On a conflict the patch is worked out again from the node as it then is, so that no one's change is undone.
    async fn mark(&self, mut node: Node, marks: Marks) -> Result<(), Failure> {
        const CALL: &str = "patch nodes";
        let Reader { api, caches } = &self.reader;
        let path = format!("/api/v1/nodes/{}", escaped(&node.name));
        for _ in 0..MOST_CONFLICTS {
            let Some(patch) = marks_patch(&node, marks, &self.run) else { return Ok(()) };
            let (latest, patched) = match unless_missing(api.patch::<NodeObject>(CALL, &path, &patch).await) {
                Err(failure) if failure.kind == FailureKind::Busy => {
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
                return Err(Failure::new(FailureKind::Refused, CALL, message));
            }
        }
        Err(Failure::new(FailureKind::Busy, CALL, format!("{} keeps changing", node.name)))
    }

    async fn select_images(
        &self,
        class: &ClassName,
        from: &ImageSelector,
        to: &ImageSelector,
    ) -> Result<(), Failure> {
        const CALL: &str = "patch ec2nodeclasses";
        let api = &self.reader.api;
        let path = format!("{}/{}/{}", ClassObject::GROUP, ClassObject::PLURAL, escaped(class));
        let live: ClassObject = api.get("get ec2nodeclasses", &path).await?;
        // Terms and family go together: the CRD refuses either change alone.
        let patch = json!({
            "metadata": { "resourceVersion": live.meta().resource_version },
            "spec": { "amiSelectorTerms": to.terms, "amiFamily": to.family },
        });
        if live.into_model().selector != *from {
            return Err(Failure::new(
                FailureKind::Busy,
                CALL,
                format!("someone else has just changed {class}"),
            ));
        }
        api.patch::<ClassObject>(CALL, &path, &patch).await.map(drop)
    }

    async fn restart(&self, WorkloadRef { kind, object }: &WorkloadRef, stamp: &str) -> Result<(), Failure> {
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

    async fn remove_pod(&self, PodId { pod, uid }: &PodId, evict: bool) -> Result<(), Failure> {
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
            // The pod that we meant has gone. An eviction that loses the race for its PDB is a 409 too.
            Err(failure) if failure.kind == FailureKind::Busy && failure.message.contains("UID in ") => {
                Ok(())
            }
            other => other.map(drop),
        }
    }

    async fn delete_claim(&self, claim: &ClaimName) -> Result<(), Failure> {
        let path = format!("{}/{}/{}", ClaimObject::GROUP, ClaimObject::PLURAL, escaped(claim));
        unless_missing(self.reader.api.send("delete nodeclaims", Method::DELETE, &path, None).await).map(drop)
    }
}

/// Tries every item, since one stubborn node must not leave the others unfenced, and reports the first failure.
async fn each<T, F: Future<Output = Result<(), Failure>>>(
    items: impl IntoIterator<Item = T>,
    write: impl FnMut(T) -> F,
) -> Result<(), Failure> {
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
