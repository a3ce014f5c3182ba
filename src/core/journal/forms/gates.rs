//! The stored form of a playbook's gates. It leaves out whatever may hold a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ekslift_model::aws::AlarmQuery;
use ekslift_model::k8s::LoadBalancerSourceKind;
use ekslift_model::{Digest, GateName, ObjectRef};
use ekslift_playbook::{
    Address, Auth, BalancerOf, Bounds, BuiltIn, Endpoint, GateSettings, Gates, Private, Probe,
    PrometheusSource, ProxiedService, SmokeTest,
};
use serde::{Deserialize, Serialize};
use serde_with::As;

nestable!(StoredGate: GateSettings, StoredAuth: Auth);

/// A digest of what a gate measures, which is stored with its baseline. How Prometheus is reached is left out.
pub fn measure(gate: &GateSettings) -> Digest {
    #[derive(Serialize)]
    struct Stored<'a>(#[serde(with = "StoredProbe")] &'a Probe);

    let mut probe = gate.probe.clone();
    match &mut probe {
        Probe::Prometheus { query, .. } => return Digest::of(query.as_bytes()),
        Probe::Http(SmokeTest { endpoint, .. }) => endpoint.url = endpoint.url.with_path(),
        _ => {}
    }
    Digest::of(&serde_json::to_vec(&Stored(&probe)).unwrap_or_default())
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Gates")]
pub struct StoredGates(#[serde(with = "As::<Vec<StoredGate>>")] Vec<GateSettings>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "GateSettings")]
struct StoredGate {
    name: GateName,
    #[serde(with = "StoredProbe")]
    probe: Probe,
    #[serde(with = "StoredBounds")]
    bounds: Bounds,
    tolerance: u32,
    observe_only: bool,
    interval: Option<Duration>,
    timeout: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Bounds")]
struct StoredBounds {
    min: Option<f64>,
    max: Option<f64>,
    min_ratio: Option<f64>,
    max_ratio: Option<f64>,
    ignore_below: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Probe", rename_all = "kebab-case")]
enum StoredProbe {
    BuiltIn(BuiltIn),
    Http(#[serde(with = "StoredSmokeTest")] SmokeTest),
    Prometheus {
        #[serde(with = "StoredPrometheus")]
        source: PrometheusSource,
        query: String,
    },
    Alarms(AlarmQuery),
    Targets {
        #[serde(with = "StoredBalancer")]
        of: BalancerOf,
        groups: Option<String>,
    },
    Command {
        program: String,
        #[serde(skip)]
        arguments: Private<Vec<String>>,
        folder: PathBuf,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SmokeTest")]
struct StoredSmokeTest {
    #[serde(with = "StoredEndpoint")]
    endpoint: Endpoint,
    statuses: Vec<u16>,
    body_contains: Option<String>,
    body_matches: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PrometheusSource", rename_all = "kebab-case")]
enum StoredPrometheus {
    Url {
        #[serde(with = "StoredEndpoint")]
        endpoint: Endpoint,
        #[serde(default, with = "As::<Option<StoredAuth>>")]
        auth: Option<Auth>,
    },
    Service(#[serde(with = "StoredService")] ProxiedService),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ProxiedService")]
struct StoredService {
    id: ObjectRef,
    port: String,
    https: bool,
    prefix: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Auth", rename_all = "kebab-case")]
enum StoredAuth {
    Bearer { token_env: String },
    Basic { username: String, password_env: String },
    Sigv4 { region: Option<String> },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BalancerOf", rename_all = "kebab-case")]
enum StoredBalancer {
    Entrance(LoadBalancerSourceKind, ObjectRef),
    Name(String),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Endpoint")]
struct StoredEndpoint {
    url: Address,
    #[serde(skip)]
    headers: Private<BTreeMap<String, String>>,
    headers_env: BTreeMap<String, String>,
    ca_file: Option<PathBuf>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_copy_has_no_secret_and_still_compares_equal() {
        let text = "format: 1\ncluster: {name: prod}\nto: 1.35\ngates:
          http: [{name: a, url: 'https://u:hidden@shop:8443/hidden?k=hidden#hidden', headers: {k: hidden}}]
          commands: [{name: b, run: [curl, '', ' hidden ', 5]}]";
        let gates = ekslift_playbook::parse("test", text.as_bytes(), &[]).unwrap().playbook.settings.gates;
        let Probe::Command { arguments, .. } = &gates.0.last().unwrap().probe else { panic!() };
        assert_eq!(arguments.0, ["", " hidden ", "5"]);
        let stored = StoredGates::serialize(&gates, serde_json::value::Serializer).unwrap();
        assert!(
            stored.to_string().contains("\"https://shop:8443/***\"")
                && !format!("{stored}{gates:?}").contains("hidden")
        );
        assert_eq!(StoredGates::deserialize(stored).unwrap(), gates);
    }
}
