//! Kinds that only preflight reads.

use ekslift_model::ObjectRef;
use ekslift_model::k8s::{ApiWrite, ContainerUse, Requirement, Template, Volume};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::quantity::Amounts;
use super::template::TemplateSpec;
use super::{Kind, Meta, Object};

/// A PersistentVolume, as the API server sends it.
pub type VolumeObject = Object<VolumeSpec, VolumeStatus>;

/// The `status` of a PersistentVolume.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct VolumeStatus {
    phase: String,
}

/// The `spec` of a PersistentVolume.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    claim_ref: ClaimRef,
    node_affinity: VolumeAffinity,
    local: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ClaimRef {
    namespace: String,
    name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Terms,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terms {
    node_selector_terms: Vec<Term>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

impl Kind for VolumeObject {
    type Key = String;
    /// The volume and its PVC. `None` if Released: it still names a PVC, which may since have been recreated.
    type Model = Option<(ObjectRef, Volume)>;

    const GROUP: &str = "/api/v1";
    const PLURAL: &str = "persistentvolumes";

    fn key(&self) -> String {
        self.metadata.name.clone()
    }

    fn into_model(self) -> Self::Model {
        let terms = &self.spec.node_affinity.required.node_selector_terms;
        let rules = terms.iter().flat_map(|term| term.match_expressions.iter().chain(&term.match_fields));
        let pins: Vec<&Requirement> = rules
            .filter(|rule| terms.len() == 1 && rule.operator == "In" && rule.values.len() == 1)
            .collect();
        // Each CSI driver has a zone key of its own, beside the standard one.
        let only =
            |ending: &str| pins.iter().find(|rule| rule.key.ends_with(ending))?.values.first().cloned();
        let volume = Volume {
            name: self.key(),
            is_local: self.spec.local.is_some() || only("/hostname").is_some(),
            pinned_to: pins.iter().flat_map(|rule| rule.values.clone()).collect(),
            zone: only("/zone"),
        };
        let ClaimRef { namespace, name } = &self.spec.claim_ref;
        (self.status.phase != "Released").then(|| (ObjectRef::new(&**namespace, &**name), volume))
    }
}

/// A CronJob, read for its pod template.
pub type CronJobObject = Object<CronJobSpec, IgnoredAny>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CronJobSpec {
    job_template: Specified<JobSpec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct JobSpec {
    template: Specified<TemplateSpec>,
}

#[derive(Clone, Default, Deserialize)]
struct Specified<T> {
    #[serde(default)]
    spec: T,
}

impl Kind for CronJobObject {
    type Key = ObjectRef;
    type Model = Template;

    const GROUP: &str = "/apis/batch/v1";
    const PLURAL: &str = "cronjobs";

    fn key(&self) -> ObjectRef {
        self.metadata.id()
    }

    fn into_model(self) -> Template {
        self.spec.job_template.spec.template.spec.model()
    }
}

/// A PodMetrics from `metrics.k8s.io`: the CPU and memory that a pod's containers use.
#[derive(Clone, Default, Deserialize, derive_more::AsRef)]
#[serde(default)]
pub struct PodMetricsObject {
    #[as_ref]
    metadata: Meta,
    containers: Vec<ContainerMetrics>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerMetrics {
    name: String,
    usage: Amounts,
}

impl Kind for PodMetricsObject {
    type Key = ObjectRef;
    type Model = Vec<ContainerUse>;

    const GROUP: &str = "/apis/metrics.k8s.io/v1beta1";
    const PLURAL: &str = "pods";

    fn key(&self) -> ObjectRef {
        self.metadata.id()
    }

    fn into_model(self) -> Vec<ContainerUse> {
        let model = |ContainerMetrics { name, usage }| {
            Some(ContainerUse { name, millicpu: usage.millicpu()?, mebibytes: usage.mebibytes()? })
        };
        self.containers.into_iter().filter_map(model).collect()
    }
}

/// An object of any kind, read only for the API versions that clients wrote it through.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WrittenObject {
    metadata: WrittenMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenMeta {
    name: String,
    namespace: String,
    annotations: Annotations,
    managed_fields: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "kubectl.kubernetes.io/last-applied-configuration")]
    last_applied: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    manager: String,
    api_version: String,
    time: Option<Timestamp>,
}

impl WrittenObject {
    pub fn into_writes(self) -> impl Iterator<Item = ApiWrite> {
        let WrittenMeta { name, namespace, annotations, managed_fields } = self.metadata;
        let object = if namespace.is_empty() { name } else { format!("{namespace}/{name}") };
        let applied = serde_json::from_str::<Entry>(&annotations.last_applied).ok();
        let applied = applied.map(|manifest| (manifest.api_version, None, None));
        let managed = managed_fields.into_iter().map(|it| (it.api_version, Some(it.manager), it.time));
        managed.chain(applied).map(move |(api, manager, at)| ApiWrite {
            object: object.clone(),
            api,
            manager,
            at,
        })
    }
}
