//! The reads that only gates make.

use std::time::Duration;

use ::kube::core::Status;
use bytes::Bytes;
use http::{Method, StatusCode};

use super::Reader;
use super::api::refusal;
use crate::model::Failure;
use crate::playbook::ProxiedService;

impl Reader {
    /// How long the API server takes to say that it is ready, for which it asks etcd.
    pub async fn latency(&self) -> Result<Duration, Failure> {
        const CALL: &str = "get /readyz";
        // Fetching credentials for a token can take seconds, and those are not the server's.
        self.api.bearer(CALL, false).await?;
        let began = self.api.clock.elapsed();
        self.api.send(CALL, Method::GET, "/readyz", None).await?;
        Ok(self.api.clock.elapsed().saturating_sub(began))
    }

    /// A Service's own answer to a GET of `path`, whatever its status.
    pub async fn proxy(&self, service: &ProxiedService, path: &str) -> Result<(StatusCode, Bytes), Failure> {
        const CALL: &str = "get services/proxy";
        let (namespace, name, prefix) = (&service.id.namespace, service.proxy_name(), &service.prefix);
        let path = format!("/api/v1/namespaces/{namespace}/services/{name}/proxy{prefix}{path}");
        let (status, body) = self.api.exchange(CALL, Method::GET, &path, None).await?;
        // A 401 from behind the proxy must not pass for our own credentials having expired.
        let is_the_api_servers =
            serde_json::from_slice::<Status>(&body).is_ok_and(|it| it.code == status.as_u16());
        if is_the_api_servers && !status.is_success() {
            Err(refusal(CALL, status, &body))
        } else {
            Ok((status, body))
        }
    }
}
