//! A kubeconfig for another program, which leads to the run's cluster and to no other.

use ::kube::config::Kubeconfig;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::model::{Failure, FailureKind, cause_chain};

/// One of the operator's contexts, with only its own cluster and user.
pub fn of_context(name: &str) -> Result<Vec<u8>, Failure> {
    let unusable = |error: &dyn std::error::Error| {
        Failure::new(FailureKind::Refused, "copy the kubeconfig's context", cause_chain(error))
    };
    let mut config = Kubeconfig::read().map_err(|error| unusable(&error))?;
    config.contexts.retain(|context| context.name == name);
    let context = config.contexts.first().and_then(|named| named.context.clone()).unwrap_or_default();
    config.clusters.retain(|cluster| cluster.name == context.cluster);
    config.auth_infos.retain(|user| Some(&user.name) == context.user.as_ref());
    config.current_context = Some(name.into());
    serde_json::to_vec(&config).map_err(|error| unusable(&error))
}

/// `authorities` are in DER.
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
