//! Builds a kubeconfig for a child process, with access to the run's cluster and no other.

use ::kube::config::Kubeconfig;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ekslift_model::{ApiError, ApiErrorKind, cause_chain};
use serde_json::json;

/// A copy of the user's kubeconfig with only the named context, its cluster and its user.
pub fn of_context(name: &str) -> Result<Vec<u8>, ApiError> {
    let unusable = |error: &dyn std::error::Error| {
        ApiError::new(ApiErrorKind::Refused, "copy the kubeconfig's context", cause_chain(error))
    };
    let mut config = Kubeconfig::read().map_err(|error| unusable(&error))?;
    config.contexts.retain(|context| context.name == name);
    let context = config.contexts.first().and_then(|named| named.context.clone()).unwrap_or_default();
    config.clusters.retain(|cluster| cluster.name == context.cluster);
    config.auth_infos.retain(|user| Some(&user.name) == context.user.as_ref());
    config.current_context = Some(name.into());
    serde_json::to_vec(&config).map_err(|error| unusable(&error))
}

/// A kubeconfig that authenticates with a bearer token. `authorities` are CA certificates in DER.
pub fn with_token(name: &str, endpoint: &str, authorities: &[Vec<u8>], token: &str) -> Vec<u8> {
    let pem = |der: &Vec<u8>| {
        let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    let authority = BASE64_STANDARD.encode(authorities.iter().map(pem).collect::<String>());
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": endpoint, "certificate-authority-data": authority}}],
        "users": [{"name": name, "user": {"token": token}}],
    });
    config.to_string().into_bytes()
}
