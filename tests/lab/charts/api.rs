//! Reading and applying objects of any kind. It goes straight to the real server, so the simulator judges none of it.

use std::time::Duration;

use http::Method;
use http::header::CONTENT_TYPE;
use serde_json::Value;

use crate::control_plane::ControlPlane;
use crate::onlooker::{all, text};
use crate::server::Server;

pub struct Api(Server);

impl Api {
    pub fn of(plane: &ControlPlane) -> Self {
        Self(Server::of(plane, Duration::from_mins(1)))
    }

    /// `Err` holds the server's refusal.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let kind = if method == Method::PATCH { "application/apply-patch+yaml" } else { "application/json" };
        let mut request = self.0.request(method, path);
        if !body.is_null() {
            request = request.header(CONTENT_TYPE, kind).body(body.to_string());
        }
        let reply = request.send().await.map_err(|error| format!("{path}: {error}"))?;
        let (status, answer) = (reply.status(), reply.text().await.map_err(|error| error.to_string())?);
        match status.is_success() {
            true => Ok(serde_json::from_str(&answer).unwrap()),
            false => Err(format!("{path}: {status} {answer}")),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value, String> {
        self.send(Method::GET, path, &Value::Null).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        all(&self.get(path).await.unwrap()["items"]).to_vec()
    }

    /// Where objects like this one are kept. `None` if the server lacks their CRD.
    pub async fn collection(&self, object: &Value) -> Option<String> {
        let version = text(&object["apiVersion"]);
        let group = format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" });
        let kinds = match self.get(&group).await {
            Err(refusal) if refusal.contains("404 Not Found") => return None,
            kinds => kinds.unwrap(),
        };
        let is_its = |kind: &&Value| kind["kind"] == object["kind"] && !text(&kind["name"]).contains('/');
        let kind = all(&kinds["resources"]).iter().find(is_its)?;
        let plural = text(&kind["name"]);
        Some(match kind["namespaced"] == true {
            true => format!("{group}/namespaces/{}/{plural}", text(&object["metadata"]["namespace"])),
            false => format!("{group}/{plural}"),
        })
    }

    /// A server-side apply, which leaves out a custom resource whose CRD is not installed.
    pub async fn apply(&self, mut object: Value) {
        let Some(collection) = self.collection(&object).await else { return };
        if !collection.contains("/namespaces/") {
            object["metadata"].as_object_mut().unwrap().remove("namespace");
        }
        let path = format!("{collection}/{}?fieldManager=helm&force=true", text(&object["metadata"]["name"]));
        match self.send(Method::PATCH, &path, &object).await {
            // Some published examples break the rules of a later Karpenter's CRDs.
            Err(refusal) if collection.contains("/karpenter.") && is_invalid(&refusal) => {
                print!(
                    "invalid, so left out: {} {}; ",
                    text(&object["kind"]),
                    text(&object["metadata"]["name"])
                );
            }
            applied => drop(applied.unwrap()),
        }
    }
}

/// An apply that has an unknown field is answered 500, and not 422.
fn is_invalid(refusal: &str) -> bool {
    refusal.contains("422 Unprocessable") || refusal.contains("field not declared in schema")
}
