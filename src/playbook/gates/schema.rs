//! The gates of a valid playbook.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ekslift_model::aws::AlarmQuery;
use ekslift_model::k8s::LoadBalancerSourceKind;
use ekslift_model::upgrade::{GateKind, Unit};
use ekslift_model::{GateName, ObjectRef};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::IntoEnumIterator;
use url::Url;

pub(super) const TOLERANCE: u32 = 2;
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Every gate of a playbook: the built-in gates, then the user's own.
#[derive(Clone, Debug, PartialEq)]
pub struct Gates(pub Vec<GateSettings>);

impl Default for Gates {
    fn default() -> Self {
        Self(BuiltIn::iter().map(GateSettings::built_in).collect())
    }
}

impl Gates {
    /// The gates that the playbook adds to the built-in ones.
    pub fn own(&self) -> impl Iterator<Item = &GateSettings> {
        self.0.iter().filter(|gate| gate.kind() != GateKind::BuiltIn)
    }
}

/// One gate's configuration: what it measures, its limits and how often it is sampled.
#[derive(Clone, Debug, PartialEq)]
pub struct GateSettings {
    pub name: GateName,
    pub probe: Probe,
    pub bounds: Bounds,
    /// How many bad samples the gate tolerates before it fails.
    pub tolerance: u32,
    pub observe_only: bool,
    /// `None` follows `timing.poll`.
    pub interval: Option<Duration>,
    pub timeout: Duration,
}

impl GateSettings {
    pub(super) fn built_in(gate: BuiltIn) -> Self {
        let none = Bounds::default();
        let bounds = match gate {
            BuiltIn::DnsEndpoints => none,
            // Relative to the baseline, because a slow link to the cluster is not caused by the upgrade.
            BuiltIn::ApiLatency => Bounds { max_ratio: Some(3.0), ignore_below: Some(2000.0), ..none },
            // A large cluster has an occasional OOM kill even without an upgrade.
            BuiltIn::OomKills => Bounds { max: Some(1.0), ..none },
            _ => Bounds { max: Some(0.0), ..none },
        };
        Self {
            name: GateName::new(gate.into_str()),
            probe: Probe::BuiltIn(gate),
            bounds,
            tolerance: TOLERANCE,
            observe_only: false,
            interval: None,
            timeout: TIMEOUT,
        }
    }

    pub fn kind(&self) -> GateKind {
        match self.probe {
            Probe::BuiltIn(_) => GateKind::BuiltIn,
            Probe::Http(_) => GateKind::Http,
            Probe::Prometheus { .. } => GateKind::Prometheus,
            Probe::Alarms(_) => GateKind::Cloudwatch,
            Probe::Targets { .. } => GateKind::LoadBalancer,
            Probe::Command { .. } => GateKind::Command,
        }
    }

    pub fn unit(&self) -> Unit {
        match self.probe {
            Probe::BuiltIn(BuiltIn::ApiLatency) | Probe::Http(_) | Probe::Command { .. } => {
                Unit::Milliseconds
            }
            Probe::Prometheus { .. } => Unit::Number,
            Probe::BuiltIn(_) | Probe::Alarms(_) | Probe::Targets { .. } => Unit::Count,
        }
    }
}

/// The limits on a gate's value, either absolute or as ratios to the baseline.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds {
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub min_ratio: Option<f64>,
    pub max_ratio: Option<f64>,
    /// A value up to this never fails `max_ratio`.
    pub ignore_below: Option<f64>,
}

impl Bounds {
    pub fn has_ratio(&self) -> bool {
        self.min_ratio.or(self.max_ratio).is_some()
    }
}

/// A gate that every run has without any configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum BuiltIn {
    Workloads,
    Restarts,
    OomKills,
    PendingPods,
    NotReadyNodes,
    #[serde(rename = "system-daemonsets")]
    #[strum(serialize = "system-daemonsets")]
    SystemDaemonSets,
    DnsEndpoints,
    ApiLatency,
}

/// What a gate measures, and where it gets the measurement.
#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    BuiltIn(BuiltIn),
    Http(SmokeTest),
    Prometheus {
        source: PrometheusSource,
        query: String,
    },
    Alarms(AlarmQuery),
    Targets {
        of: BalancerOf,
        /// A pattern for the names of the target groups that count.
        groups: Option<String>,
    },
    Command {
        program: String,
        arguments: Private<Vec<String>>,
        folder: PathBuf,
    },
}

/// The request that an HTTP gate makes, and the response that it expects.
#[derive(Clone, Debug, PartialEq)]
pub struct SmokeTest {
    pub endpoint: Endpoint,
    /// Empty accepts any 2xx.
    pub statuses: Vec<u16>,
    pub body_contains: Option<String>,
    pub body_matches: Option<String>,
}

/// How to reach Prometheus: at a URL, or through the API server's Service proxy.
#[derive(Clone, Debug, PartialEq)]
pub enum PrometheusSource {
    Url { endpoint: Endpoint, auth: Option<Auth> },
    Service(ProxiedService),
}

/// A Service that is reached through the API server.
#[derive(Clone, Debug, PartialEq)]
pub struct ProxiedService {
    pub id: ObjectRef,
    /// A name or a number.
    pub port: String,
    pub https: bool,
    pub prefix: String,
}

impl ProxiedService {
    /// The Service's name in the API server's proxy path, which is also its resource name in RBAC.
    pub fn proxy_name(&self) -> String {
        format!("{}{}:{}", if self.https { "https:" } else { "" }, self.id.name, self.port)
    }
}

/// How to authenticate to Prometheus. A secret is given as the name of the environment variable that holds it.
#[derive(Clone, Debug, PartialEq)]
pub enum Auth {
    Bearer { token_env: String },
    Basic { username: String, password_env: String },
    Sigv4 { region: Option<String> },
}

/// Which load balancer a gate watches: that of a Service or Ingress, or one given by name.
#[derive(Clone, Debug, PartialEq)]
pub enum BalancerOf {
    Entrance(LoadBalancerSourceKind, ObjectRef),
    Name(String),
}

/// An HTTP URL, with the headers and CA file to use for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub url: Address,
    pub headers: Private<BTreeMap<String, String>>,
    /// The variable that holds each header's value.
    pub headers_env: BTreeMap<String, String>,
    pub ca_file: Option<PathBuf>,
}

/// A value that may be a secret. It is never shown, and comparisons ignore it, so that a playbook equals its
/// stored copy.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("..")]
pub struct Private<T>(pub T);

impl<T> PartialEq for Private<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A URL that is shown, stored and compared as its scheme, host and port alone. Any other part may hold a token.
#[derive(Clone, Debug, PartialEq, derive_more::Display, SerializeDisplay, DeserializeFromStr)]
#[display("{shown}")]
pub struct Address {
    shown: String,
    whole: Private<Url>,
}

impl Address {
    pub fn new(mut url: Url) -> Self {
        url.set_fragment(None);
        let path = if url.path() == "/" { "/" } else { "/***" };
        Self { shown: url.origin().ascii_serialization() + path, whole: Private(url) }
    }

    pub fn whole(&self) -> &Url {
        &self.whole.0
    }

    /// A copy that shows its path too. It must go no further than a digest.
    pub fn with_path(&self) -> Self {
        Self { shown: self.whole().origin().ascii_serialization() + self.whole().path(), ..self.clone() }
    }
}

/// Reads an address as it was stored.
impl std::str::FromStr for Address {
    type Err = url::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self { shown: text.into(), whole: Private(Url::parse(text)?) })
    }
}
