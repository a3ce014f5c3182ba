//! Copying a simulated cluster into a real API server, and downloading it again with the least work possible.

use std::io::Read;

use futures::StreamExt;
use http::Method;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use serde_json::Value;

use super::dressing;
use crate::onlooker::text;
use crate::programs::installed;
use crate::server::Server;
use crate::support::{Ran, Served};

/// Each kind's API and plural, and who writes its objects and their status, as `managedFields` will say.
const KINDS: [(&str, &str, &str, &str); 11] = [
    ("api/v1", "namespaces", "kubectl", ""),
    ("api/v1", "configmaps", "eks", ""),
    ("apis/karpenter.k8s.aws/v1", "ec2nodeclasses", "kubectl", "karpenter"),
    ("apis/karpenter.sh/v1", "nodepools", "kubectl", "karpenter"),
    ("apis/karpenter.sh/v1", "nodeclaims", "karpenter", "karpenter"),
    ("api/v1", "nodes", "kubelet", ""),
    ("apis/apps/v1", "daemonsets", "eks", "kube-controller-manager"),
    ("apis/apps/v1", "deployments", "helm", "kube-controller-manager"),
    ("apis/apps/v1", "statefulsets", "helm", "kube-controller-manager"),
    ("apis/policy/v1", "poddisruptionbudgets", "helm", "kube-controller-manager"),
    ("api/v1", "pods", "kube-controller-manager", "kubelet"),
];
const WRITERS: usize = 16;
/// What kubectl and ekslift ask for.
const PAGE: usize = 500;

impl Server {
    pub async fn copy(&self, served: &Served) {
        for (api, plural, author, reporter) in KINDS {
            let list = Ran::of(served.program(installed("kubectl")).args([
                "get",
                "--raw",
                &format!("/{api}/{plural}"),
            ]));
            let Value::Array(objects) = list.exits(0).json()["items"].take() else {
                panic!("no list of {plural}")
            };
            let copy = async |(number, mut object): (usize, Value)| {
                dressing::dress(&mut object, number);
                self.create(api, plural, &object, author, reporter).await;
                if let Some(service) = dressing::service_of(&object) {
                    self.create("api/v1", "services", &service, author, "").await;
                }
            };
            futures::stream::iter(objects.into_iter().enumerate()).for_each_concurrent(WRITERS, copy).await;
        }
    }

    async fn create(&self, api: &str, plural: &str, object: &Value, author: &str, reporter: &str) {
        let (metadata, body) = (&object["metadata"], object.to_string());
        let path = match metadata["namespace"].as_str() {
            Some(namespace) => format!("/{api}/namespaces/{namespace}/{plural}"),
            None => format!("/{api}/{plural}"),
        };
        // The add-ons' objects are known by their manager.
        let author =
            if metadata["labels"]["k8s-app"].is_string() && plural != "pods" { "eks" } else { author };
        self.write(Method::POST, &path, author, body.clone()).await;
        if !reporter.is_empty() {
            // A PUT costs the server less, but not every kind takes one without its version.
            let method = if plural == "pods" { Method::PUT } else { Method::PATCH };
            self.write(method, &format!("{path}/{}/status", text(&metadata["name"])), reporter, body).await;
        }
    }

    async fn write(&self, method: Method, path: &str, manager: &str, body: String) {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = self.request(method, path).header(CONTENT_TYPE, kind).header(USER_AGENT, manager);
        let reply = request.body(body).send().await.unwrap();
        let (status, answer) = (reply.status(), reply.bytes().await.unwrap());
        let was_there = status == 409 && path.ends_with("/namespaces");
        assert!(status.is_success() || was_there, "{path}: {}", String::from_utf8_lossy(&answer));
    }

    /// One list after another, page by page, compressed. Only as much is unpacked as holds the next page's token.
    pub async fn download(&self, lists: &[String]) {
        for list in lists {
            let mut token = String::new();
            loop {
                let request = self.request(Method::GET, list).header(ACCEPT_ENCODING, "gzip");
                let request = request.query(&[("limit", &PAGE.to_string()), ("continue", &token)]);
                let reply = request.send().await.unwrap().error_for_status().unwrap();
                let is_packed = reply.headers().contains_key(CONTENT_ENCODING);
                token = next_token(&reply.bytes().await.unwrap(), is_packed);
                if token.is_empty() {
                    break;
                }
            }
        }
    }

    /// The mean over the first page.
    pub async fn kilobytes_a_pod(&self) -> f64 {
        let request = self.request(Method::GET, "/api/v1/pods").query(&[("limit", PAGE)]);
        let body = request.send().await.unwrap().bytes().await.unwrap();
        let pods = serde_json::from_slice::<Value>(&body).unwrap()["items"].as_array().unwrap().len();
        body.len() as f64 / 1000.0 / pods as f64
    }
}

/// A built-in kind's list has its own metadata before the items, and a custom resource's after them.
fn next_token(body: &[u8], is_packed: bool) -> String {
    let mut page: Box<dyn Read> =
        if is_packed { Box::new(flate2::read::GzDecoder::new(body)) } else { Box::new(body) };
    let mut bytes = Vec::new();
    page.by_ref().take(2048).read_to_end(&mut bytes).unwrap();
    if !bytes.starts_with(br#"{"kind""#) {
        page.read_to_end(&mut bytes).unwrap();
    }
    let end = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(2048)..]);
    end.split_once(r#""continue":""#).and_then(|(_, rest)| rest.split('"').next()).unwrap_or_default().into()
}
