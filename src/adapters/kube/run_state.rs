//! What a run keeps in the cluster: a Lease that says who may write, and a ConfigMap from which
//! another machine can halt, approve, continue or roll back the run. Both are `kube-system/ekslift`.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ekslift_model::upgrade::RecordedWaiver;
use ekslift_model::{ApiError, ApiErrorKind, Digest, HolderId, RunId};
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
const FINISHED: &str = "finished.json.gz";
const WAIVER: &str = "waiver.";
const STATUS: &str = "ekslift.io/status";
/// An object's annotations hold 256 KiB in all.
const MOST_STATUS_BYTES: usize = 200 << 10;
/// A ConfigMap holds 1 MiB. The rest is room for waivers and requests.
const MOST_PACKED_BYTES: usize = 1000 << 10;
const MOST_SUMMARY_BYTES: u64 = 64 << 20;

/// The Lease `kube-system/ekslift`, whose holder is the only runner that may change the cluster.
#[derive(Clone, Debug)]
pub struct Lease {
    pub holder: HolderId,
    /// When the Lease expires. `None` once the runner has exited cleanly.
    pub live_until: Option<Timestamp>,
    pub version: String,
    status: Option<String>,
}

impl Lease {
    /// The run's status when the holder last renewed the Lease.
    pub fn status<S: DeserializeOwned>(&self) -> Option<S> {
        serde_json::from_str(self.status.as_ref()?).ok()
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.live_until.is_some_and(|until| now < until)
    }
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
        let status = metadata.annotation(STATUS).map(String::from);
        Self { holder: spec.holder_identity, live_until, version: metadata.resource_version, status }
    }
}

/// The ConfigMap `kube-system/ekslift`: the open run's summary, requests to its runner, waivers, and the last run
/// that changed the cluster.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunConfigMap {
    metadata: Meta,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

impl RunConfigMap {
    pub fn halt_request<H: DeserializeOwned>(&self) -> Option<H> {
        serde_json::from_str(self.data.get("halt")?).ok()
    }

    pub fn approval<A: DeserializeOwned>(&self) -> Option<A> {
        serde_json::from_str(self.data.get("approval")?).ok()
    }

    /// One that cannot be read is left out, which can only block more.
    pub fn waivers(&self) -> Vec<RecordedWaiver> {
        let waivers = self.data.iter().filter(|(key, _)| key.starts_with(WAIVER));
        waivers.filter_map(|(_, text)| serde_json::from_str(text).ok()).collect()
    }

    /// The id of the open run.
    pub fn run(&self) -> Option<RunId> {
        self.data.get("run").map(|id| RunId::new(&**id))
    }

    pub fn summary<S: DeserializeOwned>(&self) -> Result<Option<S>, ApiError> {
        self.unpack(SUMMARY)
    }

    pub fn finished<F: DeserializeOwned>(&self) -> Result<Option<F>, ApiError> {
        self.unpack(FINISHED)
    }

    pub fn has_finished(&self) -> bool {
        self.binary_data.contains_key(FINISHED)
    }

    /// Whether the summary fits beside the finished run.
    pub fn has_room_for(&self, summary: &Packed) -> bool {
        let finished =
            self.binary_data.get(FINISHED).map_or(0, |text| base64::decoded_len_estimate(text.len()));
        finished + summary.0.len() <= MOST_PACKED_BYTES
    }

    fn unpack<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, ApiError> {
        let refused =
            |why: String| ApiError::new(ApiErrorKind::Refused, "read the ConfigMap kube-system/ekslift", why);
        let format = self.data.get("format").and_then(|text| text.parse::<u32>().ok());
        if let Some(newer) = format.filter(|format| *format > FORMAT) {
            return Err(refused(format!(
                "it has format {newer}, and this ekslift reads up to {FORMAT}; use a newer one"
            )));
        }
        let Some(text) = self.binary_data.get(key) else { return Ok(None) };
        let packed = BASE64.decode(text).unwrap_or_default();
        let unpacked = std::io::BufReader::new(GzDecoder::new(packed.as_slice()).take(MOST_SUMMARY_BYTES));
        serde_json::from_reader(unpacked).map_err(|error| refused(format!("it is damaged: {error}")))
    }
}

/// A change to some of the ConfigMap's keys. `None` removes a key.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMapPatch {
    data: BTreeMap<String, Option<String>>,
    binary_data: BTreeMap<&'static str, Option<String>>,
}

impl ConfigMapPatch {
    pub fn is_empty(&self) -> bool {
        self.data.is_empty() && self.binary_data.is_empty()
    }

    pub fn open_run(&mut self, run: &RunId, summary: &Packed) -> &mut Self {
        self.data.insert("run".into(), Some(run.to_string()));
        self.binary_data.insert(SUMMARY, Some(BASE64.encode(&summary.0)));
        self
    }

    /// Removes the open run, and the requests to its runner.
    pub fn no_open_run(&mut self) -> &mut Self {
        self.data.extend(["run", "halt", "approval"].map(|key| (key.into(), None)));
        self.binary_data.insert(SUMMARY, None);
        self
    }

    pub fn finished(&mut self, finished: Option<&Packed>) -> &mut Self {
        self.binary_data.insert(FINISHED, finished.map(|packed| BASE64.encode(&packed.0)));
        self
    }

    pub fn halt_request(&mut self, request: Option<&impl Serialize>) -> &mut Self {
        self.set("halt".into(), request)
    }

    pub fn approval(&mut self, approval: Option<&impl Serialize>) -> &mut Self {
        self.set("approval".into(), approval)
    }

    /// Each waiver has its own key, so two people can add waivers at once.
    pub fn waiver(&mut self, waiver: &RecordedWaiver) -> &mut Self {
        self.set(format!("{WAIVER}{:.16}", Digest::of(waiver.key().as_bytes())), Some(waiver))
    }

    fn set(&mut self, key: String, value: Option<&impl Serialize>) -> &mut Self {
        self.data.insert(key, value.and_then(|value| serde_json::to_string(value).ok()));
        self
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

    pub async fn run_config_map(&self) -> Result<Option<RunConfigMap>, ApiError> {
        self.api.get_if_present("get configmaps", &format!("{CONFIG_MAPS}/{NAME}")).await
    }
}

/// A run's summary as gzipped JSON, small enough for the ConfigMap.
pub struct Packed(Vec<u8>);

impl Packed {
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
        status: &impl Serialize,
    ) -> Result<Lease, ApiError> {
        let status = serde_json::to_string(status).ok().filter(|text| text.len() <= MOST_STATUS_BYTES);
        let mut lease = json!({
            "metadata": { "annotations": { STATUS: status.unwrap_or_default() } },
            "spec": {
                "holderIdentity": holder,
                // The API server takes exactly six decimals.
                "renewTime": term.map(|_| format!("{:.6}", self.api.clock.now())),
                "leaseDurationSeconds": term.map(|term| term.as_secs()),
            },
        });
        let written: LeaseObject = match seen {
            Some(seen) => {
                lease["metadata"]["resourceVersion"] = json!(seen.version);
                self.api.patch("patch leases", &format!("{LEASES}/{NAME}"), &lease).await?
            }
            None => {
                self.api
                    .post("create leases", LEASES, &named("coordination.k8s.io/v1", "Lease", lease))
                    .await?
            }
        };
        Ok(written.into())
    }

    /// Creates the ConfigMap, or patches exactly the one that was `seen`.
    pub async fn write_config_map(
        &self,
        seen: Option<&RunConfigMap>,
        patch: &ConfigMapPatch,
    ) -> Result<(), ApiError> {
        let mut content = json!(patch);
        content["data"]["format"] = FORMAT.to_string().into();
        if let Some(seen) = seen {
            content["metadata"]["resourceVersion"] = json!(seen.metadata.resource_version);
            return self.patch_config_map(&content).await;
        }
        // Only a patch may hold nulls.
        let mut created = json!({});
        json_patch::merge(&mut created, &content);
        self.api
            .post::<IgnoredAny>("create configmaps", CONFIG_MAPS, &named("v1", "ConfigMap", created))
            .await
            .map(drop)
    }

    /// Leaves a halt, an approval or a waiver in the ConfigMap, whatever else has changed there.
    pub async fn leave_request(&self, patch: &ConfigMapPatch) -> Result<(), ApiError> {
        unless_missing(self.patch_config_map(&json!({ "data": patch.data })).await).map(drop)
    }

    pub async fn delete_config_map(&self, seen: &RunConfigMap) -> Result<(), ApiError> {
        let options = json!({ "preconditions": { "resourceVersion": seen.metadata.resource_version } });
        let path = format!("{CONFIG_MAPS}/{NAME}");
        unless_missing(self.api.send("delete configmaps", Method::DELETE, &path, Some(&options)).await)
            .map(drop)
    }

    pub async fn delete_lease(&self) -> Result<(), ApiError> {
        unless_missing(
            self.api.send("delete leases", Method::DELETE, &format!("{LEASES}/{NAME}"), None).await,
        )
        .map(drop)
    }

    async fn patch_config_map(&self, patch: &Value) -> Result<(), ApiError> {
        self.api
            .patch::<IgnoredAny>("patch configmaps", &format!("{CONFIG_MAPS}/{NAME}"), patch)
            .await
            .map(drop)
    }
}

fn named(api_version: &str, kind: &str, mut object: Value) -> Value {
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"]["name"] = NAME.into();
    object["metadata"]["labels"] = json!({ "app.kubernetes.io/managed-by": NAME });
    object
}
