//! The reads that only gates make.

use std::time::Duration;

use ::kube::core::Status;
use bytes::Bytes;
use ekslift_model::ApiError;
use ekslift_playbook::ProxiedService;
use http::{Method, StatusCode};

use super::Reader;
use super::api::refusal;

impl Reader {
    /// How long the API server takes to answer `/readyz`, which includes a call to etcd.
    pub async fn latency(&self) -> Result<Duration, ApiError> {
        const CALL: &str = "get /readyz";
        // Get the token first: fetching credentials can take seconds, which must not count as latency.
        self.api.bearer(CALL, false).await?;
        let began = self.api.clock.elapsed();
        self.api.send(CALL, Method::GET, "/readyz", None).await?;
        Ok(self.api.clock.elapsed().saturating_sub(began))
    }

    /// GETs `path` from a Service through the API server's proxy, and returns its reply whatever the status.
    pub async fn proxy(&self, service: &ProxiedService, path: &str) -> Result<(StatusCode, Bytes), ApiError> {
        const CALL: &str = "get services/proxy";
        let (namespace, name, prefix) = (&service.id.namespace, service.proxy_name(), &service.prefix);
        let path = format!("/api/v1/namespaces/{namespace}/services/{name}/proxy{prefix}{path}");
        let (status, body) = self.api.exchange(CALL, Method::GET, &path, None).await?;
        // A 401 from the Service must not be mistaken for our own credentials having expired.
        let is_the_api_servers =
            serde_json::from_slice::<Status>(&body).is_ok_and(|it| it.code == status.as_u16());
        if is_the_api_servers && !status.is_success() {
            Err(refusal(CALL, status, &body))
        } else {
            Ok((status, body))
        }
    }
}
