//! A stand-in for the charts' admission webhooks. Each allows everything while its Service has a Ready pod.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::api::Api;
use crate::onlooker::{all, serves, text};

/// How many reviews the stand-ins have allowed.
pub type Allowed = Arc<AtomicUsize>;

/// Gives each webhook's Service a loopback cluster IP and a free port, and listens there.
pub async fn stand_in(api: &Arc<Api>, objects: &mut [Value]) -> Allowed {
    let allowed = Allowed::default();
    let services: BTreeSet<_> = clients(objects).map(|client| host(&client["service"])).collect();
    let (authority, tls) = certify(services.iter().cloned().collect());
    for (number, name) in (10..).zip(services) {
        // The API server allocates from the bottom of the range only when the rest is full.
        let address = Ipv4Addr::new(127, 96, 0, number);
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let (port, mut old_port) = (listener.local_addr().unwrap().port(), 443);
        for client in clients(objects).filter(|client| host(&client["service"]) == name) {
            old_port = client["service"]["port"].as_u64().unwrap_or(443);
            client["service"]["port"] = port.into();
            client["caBundle"] = authority.as_str().into();
        }
        let is_named = |it: &&mut Value| it["kind"] == "Service" && host(&it["metadata"]) == name;
        let service = objects.iter_mut().find(is_named).unwrap_or_else(|| panic!("no Service {name}"));
        service["spec"]["clusterIP"] = address.to_string().into();
        let ports = service["spec"]["ports"].as_array_mut().unwrap();
        ports.iter_mut().find(|it| it["port"] == old_port).unwrap()["port"] = port.into();

        let webhook = Webhook { api: api.clone(), pods: pods_behind(service), allowed: allowed.clone() };
        tokio::spawn(Arc::new(webhook).listen(listener, tls.clone()));
    }
    allowed
}

fn clients(objects: &mut [Value]) -> impl Iterator<Item = &mut Value> {
    let webhooks = objects.iter_mut().filter_map(|it| it.get_mut("webhooks")?.as_array_mut()).flatten();
    webhooks.map(|webhook| &mut webhook["clientConfig"])
}

/// The name that the API server expects in the certificate.
fn host(service: &Value) -> String {
    format!("{}.{}.svc", text(&service["name"]), text(&service["namespace"]))
}

fn pods_behind(service: &Value) -> String {
    let labels = service["spec"]["selector"].as_object().unwrap();
    let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}%3D{}", text(value))).collect();
    let namespace = text(&service["metadata"]["namespace"]);
    format!("/api/v1/namespaces/{namespace}/pods?resourceVersion=0&labelSelector={}", labels.join(","))
}

/// A `caBundle`, and a server that it vouches for.
fn certify(hosts: Vec<String>) -> (String, TlsAcceptor) {
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(hosts).unwrap();
    let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![cert.der().clone()], key);
    (BASE64_STANDARD.encode(cert.pem()), TlsAcceptor::from(Arc::new(config.unwrap())))
}

struct Webhook {
    api: Arc<Api>,
    /// The path that lists the pods of its Service.
    pods: String,
    allowed: Allowed,
}

impl Webhook {
    async fn listen(self: Arc<Self>, listener: TcpListener, tls: TlsAcceptor) {
        while let Ok((stream, _)) = listener.accept().await {
            let (webhook, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                let Ok(stream) = tls.accept(stream).await else { return };
                let service = service_fn(|request| webhook.review(request));
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            });
        }
    }

    async fn review(
        &self,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Full<Bytes>>, Infallible> {
        let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let review: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_up = self.api.get(&self.pods).await.is_ok_and(|pods| all(&pods["items"]).iter().any(serves));
        self.allowed.fetch_add(is_up.into(), Ordering::Relaxed);
        let answer = json!({
            "apiVersion": review["apiVersion"],
            "kind": "AdmissionReview",
            "response": {"uid": review["request"]["uid"], "allowed": true},
        });
        let reply = http::Response::builder().status(if is_up { 200 } else { 503 });
        Ok(reply.header("content-type", "application/json").body(answer.to_string().into()).unwrap())
    }
}
