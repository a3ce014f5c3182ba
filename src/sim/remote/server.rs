//! Requests to the real API server, with the kubeconfig's own credentials.

use std::error::Error;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use ekslift_model::clock::Clock;
use futures::{Stream, StreamExt};
use http::Method;
use http::header::CONTENT_TYPE;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::RemoteError;
use super::error::CallError;
use crate::Kind;
use crate::objects::{Verb, Write, text};

const DEADLINE: Duration = Duration::from_secs(20);
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

type AnyError = Box<dyn Error + Send + Sync>;

/// A client of the real Kubernetes API server, which must be on loopback.
#[derive(Clone)]
pub struct ApiServer {
    client: Client,
    address: String,
    clock: Clock,
}

impl ApiServer {
    /// Makes no connection, and runs no credential plugin for a server that it refuses.
    pub async fn on_loopback(path: &Path, clock: Clock) -> Result<Self, RemoteError> {
        let unusable = |source: AnyError| RemoteError::Kubeconfig { path: path.into(), source };
        let kubeconfig = Kubeconfig::read_from(path).map_err(|error| unusable(error.into()))?;
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let mut config = config.map_err(|error| unusable(error.into()))?;
        let host = config.cluster_url.host().unwrap_or_default();
        if !is_loopback(host) {
            return Err(RemoteError::NotLoopback { path: path.into(), host: host.into() });
        }
        let address = format!("{host}:{}", config.cluster_url.port_u16().unwrap_or(443));
        // Through a proxy, loopback would be some other machine's.
        config.proxy_url = None;
        (config.default_retry, config.disable_compression) = (false, true);
        let client = Client::try_from(config).map_err(|error| unusable(error.into()))?;
        Ok(Self { client, address, clock })
    }

    /// A tunnel can put any cluster on loopback, so one that has nodes is taken to be in use.
    pub async fn check_is_vacant(&self) -> Result<(), RemoteError> {
        let server = self.address.clone();
        let mut missing = Vec::new();
        for &kind in [Kind::Node].iter().chain(Kind::ALL.iter().filter(|kind| kind.is_custom())) {
            let first = format!("{}?limit=1", collection(kind, ""));
            match self.call(Method::GET, &first, JSON, None).await {
                Ok(list) if kind == Kind::Node && !list["items"][0].is_null() => {
                    let node = text(&list["items"][0]["metadata"]["name"]).into();
                    return Err(RemoteError::HasNodes { server, node });
                }
                Ok(_) => {}
                Err(CallError::Refused { code: 404, .. }) if kind.is_custom() => missing.push(kind.plural()),
                Err(source) => return Err(RemoteError::Unreadable { server, what: kind.plural(), source }),
            }
        }
        if missing.is_empty() {
            Ok(())
        } else {
            Err(RemoteError::NoCrds { server, missing: missing.join(", ") })
        }
    }

    /// Lists, then watches, and lists again whenever it must.
    pub fn changes(&self, kind: Kind) -> impl Stream<Item = watcher::Event<DynamicObject>> + Send + use<> {
        let (group, version) = kind.api_version().split_once('/').unwrap_or(("", "v1"));
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, version, kind.name()),
            kind.plural(),
        );
        let events = watcher(Api::all_with(self.client.clone(), &resource), watcher::Config::default());
        events.default_backoff().filter_map(move |event| async move {
            event.inspect_err(|error| tracing::warn!(kind = kind.name(), %error, "a watch broke")).ok()
        })
    }

    /// The server's reply, which is the object or a `Status`.
    pub async fn apply(&self, Write { kind, id, verb }: &Write) -> Result<Value, CallError> {
        let (namespace, name) = id.split_once('/').unwrap_or(("", id));
        let collection = collection(*kind, namespace);
        let object = format!("{collection}/{name}");
        let (method, path, content_type, body) = match verb {
            Verb::Create(json) => (Method::POST, collection, JSON, json.clone()),
            Verb::Patch(patch) => (Method::PATCH, object, MERGE_PATCH, patch.clone()),
            Verb::PatchStatus(patch) => {
                (Method::PATCH, object + "/status", MERGE_PATCH, json!({"status": patch}))
            }
            Verb::Delete => (Method::DELETE, object, JSON, json!({})),
            Verb::DeleteNow => (Method::DELETE, object, JSON, json!({"gracePeriodSeconds": 0})),
            Verb::Bind(node) => {
                let (metadata, target) = (json!({"name": name}), json!({"kind": "Node", "name": node}));
                let binding =
                    json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target});
                (Method::POST, object + "/binding", JSON, binding)
            }
            Verb::Evict => {
                let eviction =
                    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
                (Method::POST, object + "/eviction", JSON, eviction)
            }
        };
        self.call(method, &path, content_type, Some(body)).await
    }

    /// Returns when the reply's head has come. Its body may stream for as long as a watch lasts.
    pub async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Body>, AnyError> {
        Ok(self.clock.within(DEADLINE, self.client.send(request.map(Body::from))).await??)
    }

    /// The whole reply, whatever its status.
    pub async fn exchange(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, AnyError> {
        let (head, body) = self.send(request).await?.into_parts();
        Ok(http::Response::from_parts(head, self.clock.within(DEADLINE, body.collect_bytes()).await??))
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<Value>,
    ) -> Result<Value, CallError> {
        let body = body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
        let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        let reply = self.exchange(request.body(body).map_err(AnyError::from)?).await?;
        let json: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        if reply.status().is_success() {
            return Ok(json);
        }
        let message = json["message"].as_str().unwrap_or("refused").into();
        Err(CallError::Refused { code: reply.status().as_u16(), message })
    }
}

fn collection(kind: Kind, namespace: &str) -> String {
    match namespace {
        "" => format!("{}/{}", kind.root(), kind.plural()),
        _ => format!("{}/namespaces/{namespace}/{}", kind.root(), kind.plural()),
    }
}

/// Judged by the text alone: no other name is looked up.
fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_loopback_addresses_and_localhost_are_loopback() {
        for host in ["127.0.0.1", "127.8.0.1", "[::1]", "localhost", "LOCALHOST"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["", "0.0.0.0", "192.0.2.1", "[::]", "localhost.invalid", "127.0.0.1.invalid"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
