//! What a run keeps in the cluster: a Lease that says who may write, and a ConfigMap from which
//! another machine can halt, abort or continue it. Both are `kube-system/ekslift`.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ekslift_model::{ApiError, ApiErrorKind, HolderId, RunId};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::Method;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Reader;
use super::api::{Api, unless_missing};
use super::objects::Meta;

const NAME: &str = "ekslift";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const FORMAT: u32 = 1;
const SUMMARY: &str = "summary.json.gz";
/// A ConfigMap holds 1 MiB. The rest is room for a request to halt.
const MOST_PACKED_BYTES: usize = 1000 << 10;
const MOST_SUMMARY_BYTES: u64 = 64 << 20;

/// The Lease `kube-system/ekslift`, whose holder is the only runner that may change the cluster.
#[derive(Clone, Debug)]
pub struct Lease {
    pub holder: HolderId,
    /// When the Lease expires. `None` once the runner has exited cleanly.
    pub live_until: Option<Timestamp>,
    pub version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LeaseObject {
    metadata: Meta,
    spec: LeaseSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    holder_identity: HolderId,
    renew_time: Option<Timestamp>,
    lease_duration_seconds: u32,
}

impl From<LeaseObject> for Lease {
    fn from(LeaseObject { metadata, spec }: LeaseObject) -> Self {
        let term = Duration::from_secs(spec.lease_duration_seconds.into());
        let live_until = spec.renew_time.and_then(|renewed| renewed.checked_add(term).ok());
        Self { holder: spec.holder_identity, live_until, version: metadata.resource_version }
    }
}

/// The ConfigMap `kube-system/ekslift`, which holds the run's summary and any request to halt.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunConfigMap {
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

impl RunConfigMap {
    pub fn halt_request<H: DeserializeOwned>(&self) -> Option<H> {
        serde_json::from_str(self.data.get("halt")?).ok()
    }

    pub fn summary<S: DeserializeOwned>(&self) -> Result<S, ApiError> {
        let refused =
            |why: String| ApiError::new(ApiErrorKind::Refused, "read the ConfigMap kube-system/ekslift", why);
        if let Some(newer) = self
            .data
            .get("format")
            .and_then(|text| text.parse::<u32>().ok())
            .filter(|format| *format > FORMAT)
        {
            return Err(refused(format!(
                "it has format {newer}, and this ekslift reads up to {FORMAT}; use a newer one"
            )));
        }
        let packed =
            self.binary_data.get(SUMMARY).and_then(|text| BASE64.decode(text).ok()).unwrap_or_default();
        let unpacked = std::io::BufReader::new(GzDecoder::new(packed.as_slice()).take(MOST_SUMMARY_BYTES));
        serde_json::from_reader(unpacked).map_err(|error| refused(format!("it is damaged: {error}")))
    }
}

impl Reader {
    pub async fn lease(&self) -> Result<Option<Lease>, ApiError> {
        Ok(self
            .api
            .get_if_present::<LeaseObject>("get leases", &format!("{LEASES}/{NAME}"))
            .await?
            .map(Lease::from))
    }

    pub async fn note(&self) -> Result<Option<RunConfigMap>, ApiError> {
        self.api.get_if_present("get configmaps", &format!("{CONFIG_MAPS}/{NAME}")).await
    }
}

/// A run's summary as gzipped JSON, small enough for the ConfigMap.
pub struct PackedSummary(Vec<u8>);

impl PackedSummary {
    pub fn of(summary: &impl Serialize) -> Result<Self, ApiError> {
        let refused = |why: String| ApiError::new(ApiErrorKind::Refused, "pack the summary", why);
        let pack = || {
            let mut packer = GzEncoder::new(Vec::new(), Compression::default());
            packer.write_all(&serde_json::to_vec(summary)?)?;
            packer.finish()
        };
        let packed = pack().map_err(|error| refused(error.to_string()))?;
        if packed.len() > MOST_PACKED_BYTES {
            return Err(refused(format!(
                "the run's summary packs to {} KiB, more than a ConfigMap holds: the cluster has too many workloads",
                packed.len() >> 10
            )));
        }
        Ok(Self(packed))
    }
}

/// A client that writes the run's Lease and ConfigMap.
pub struct RunStateWriter {
    api: Api,
}

impl RunStateWriter {
    pub(crate) fn sharing_client(reader: &Reader) -> Self {
        Self { api: reader.api.clone() }
    }

    /// Creates the Lease, or replaces exactly the one that was `seen`. With no `term` it is held but idle.
    pub async fn write_lease(
        &self,
        seen: Option<&Lease>,
        holder: &HolderId,
        term: Option<Duration>,
    ) -> Result<Lease, ApiError> {
        let spec = json!({
            "holderIdentity": holder,
            // The API server takes exactly six decimals.
            "renewTime": term.map(|_| format!("{:.6}", self.api.clock.now())),
            "leaseDurationSeconds": term.map(|term| term.as_secs()),
        });
        let written: LeaseObject = match seen {
            Some(seen) => {
                let patch = json!({ "metadata": { "resourceVersion": seen.version }, "spec": spec });
                self.api.patch("patch leases", &format!("{LEASES}/{NAME}"), &patch).await?
            }
            None => {
                self.api
                    .post(
                        "create leases",
                        LEASES,
                        &named("coordination.k8s.io/v1", "Lease", json!({ "spec": spec })),
                    )
                    .await?
            }
        };
        Ok(written.into())
    }

    pub async fn write_summary(&self, run: &RunId, summary: &PackedSummary) -> Result<(), ApiError> {
        let content = json!({
            "data": { "format": FORMAT.to_string(), "run": run },
            "binaryData": { SUMMARY: BASE64.encode(&summary.0) },
        });
        if !self.patch_config_map(&content).await? {
            self.api
                .post::<IgnoredAny>("create configmaps", CONFIG_MAPS, &named("v1", "ConfigMap", content))
                .await?;
        }
        Ok(())
    }

    /// Writes a halt request for the runner to find, or with `None` removes it.
    pub async fn write_halt_request(&self, request: Option<&impl Serialize>) -> Result<(), ApiError> {
        let text = request.and_then(|request| serde_json::to_string(request).ok());
        self.patch_config_map(&json!({ "data": { "halt": text } })).await.map(drop)
    }

    /// The Lease goes last, so that no one else starts while the ConfigMap is still ours to delete.
    pub async fn remove(&self) -> Result<(), ApiError> {
        for (call, path) in [("delete configmaps", CONFIG_MAPS), ("delete leases", LEASES)] {
            unless_missing(self.api.send(call, Method::DELETE, &format!("{path}/{NAME}"), None).await)?;
        }
        Ok(())
    }

    /// False if there is no ConfigMap.
    async fn patch_config_map(&self, patch: &Value) -> Result<bool, ApiError> {
        let patched =
            self.api.patch::<IgnoredAny>("patch configmaps", &format!("{CONFIG_MAPS}/{NAME}"), patch).await;
        Ok(unless_missing(patched)?.is_some())
    }
}

fn named(api_version: &str, kind: &str, mut object: Value) -> Value {
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"] = json!({ "name": NAME, "labels": { "app.kubernetes.io/managed-by": NAME } });
    object
}
