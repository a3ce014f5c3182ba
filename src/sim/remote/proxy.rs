//! The cluster's endpoint: a proxy to the real API server, with the built-in server's authentication and faults.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE, TRANSFER_ENCODING, USER_AGENT};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use serde_json::Value;

use super::Remote;
use crate::builtin::{Action, Route};
use crate::engine::Engine;
use crate::objects::Object;
use crate::query::{Query, is_from_karpenter};
use crate::watcher::WriteKind;
use crate::{Body, Dropped, Kind, builtin};

type Reply = Result<http::Response<Body>, Dropped>;

impl Remote {
    /// As [`Sim::kubernetes`](crate::Sim::kubernetes).
    pub async fn kubernetes(self, request: http::Request<Bytes>) -> Reply {
        // A task of its own, so that a write is still judged and logged if its client dies meanwhile.
        tokio::spawn(self.answer(request)).await.unwrap_or(Err(Dropped))
    }

    async fn answer(self, request: http::Request<Bytes>) -> Reply {
        let (route, name) = Route::of(&request);
        // The simulator answers these itself: the real server never changes version, and has no kubelet to ask for a
        // log.
        let is_log =
            route.as_ref().is_some_and(|route| (route.kind, route.subresource) == (Kind::Pod, "log"));
        if is_log || request.uri().path().trim_end_matches('/') == "/version" {
            return self.sim.kubernetes(request);
        }

        let refusal = self.sim.with(|Engine { cluster, world, .. }, now| {
            builtin::turn_away(cluster, world, &request, &name, now)
        });
        let reply = match (refusal, route) {
            (Some(refusal), _) => refusal,
            (None, Some(route)) if request.method() != http::Method::GET && !is_from_karpenter(&request) => {
                self.write(&request, &route).await
            }
            (None, _) => self.stream(&request).await,
        };
        self.sim.with(|engine, now| builtin::conclude(&mut engine.world, &request, name, reply, now))
    }

    async fn stream(&self, request: &http::Request<Bytes>) -> Reply {
        let mut version = self.version.subscribe();
        let mut reply = self.server.send(forwarded(request)).await.map_err(|_| Dropped)?;
        reply.headers_mut().remove(TRANSFER_ENCODING);
        let is_watch = Query::of(request).is_true("watch");
        // A new version runs on new servers, so no watch survives it.
        let replaced = async move {
            if !is_watch || version.changed().await.is_err() {
                std::future::pending().await
            }
        };
        Ok(reply.map(|body| {
            let frames = BodyStream::new(body.map_err(io::Error::other));
            StreamBody::new(frames.take_until(replaced)).boxed_unsync()
        }))
    }

    /// The client has its answer only when the mirror shows the write. The rule watcher goes by the mirror,
    /// and would otherwise miss a fence that was put up just before a control-plane upgrade.
    async fn write(&self, request: &http::Request<Bytes>, route: &Route<'_>) -> Reply {
        let earlier = self.mirror.get(route.kind, &route.id());
        let mut reply = self.server.exchange(forwarded(request)).await.map_err(|_| Dropped)?;
        reply.headers_mut().remove(TRANSFER_ENCODING);
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        if reply.status().is_success()
            && let Some(deed) = deed(route, &Query::of(request), &body)
        {
            let written: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
            self.mirror.catch_up(route.kind, &route.id(), &written).await;
            if let Some((before, after)) = self.effect(route, earlier, written) {
                self.sim.with(|Engine { cluster, world, .. }, now| {
                    builtin::witness(world, &cluster.objects, request, deed, (&before, &after), &body, now);
                });
            }
        }
        Ok(reply.map(builtin::whole))
    }

    /// The object just before and just after a write, so that the controllers' edits are not put down to it.
    fn effect(
        &self,
        route: &Route,
        earlier: Option<Arc<Object>>,
        written: Value,
    ) -> Option<(Arc<Object>, Arc<Object>)> {
        let after = match written["kind"] == route.kind.name() {
            true => Object::new(route.kind, written),
            false => earlier.clone()?,
        };
        let before = match earlier {
            Some(earlier) if earlier.version < after.version => {
                self.mirror.predecessor(&after).unwrap_or(earlier)
            }
            earlier => earlier.unwrap_or_else(|| after.clone()),
        };
        Some((before, after))
    }
}

/// The client's token stays here. The real server gets the kubeconfig's.
fn forwarded(request: &http::Request<Bytes>) -> http::Request<Bytes> {
    let mut forwarded = http::Request::new(request.body().clone());
    *forwarded.method_mut() = request.method().clone();
    *forwarded.uri_mut() = request.uri().clone();
    for name in [ACCEPT, CONTENT_TYPE, USER_AGENT] {
        forwarded.headers_mut().extend(request.headers().get(&name).map(|value| (name, value.clone())));
    }
    forwarded
}

/// `None` for a dry run.
fn deed(route: &Route, query: &Query, body: &Value) -> Option<WriteKind> {
    Some(match (route.action, route.subresource) {
        _ if builtin::is_dry_run(query, body) => return None,
        (Action::Create, "") => WriteKind::Create,
        (Action::Create, "eviction") => WriteKind::Evict,
        (Action::Delete, _) if builtin::is_forced(query, body) => WriteKind::Force,
        (Action::Delete, _) => WriteKind::Delete,
        _ => WriteKind::Edit,
    })
}
