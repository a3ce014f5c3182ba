//! Deployments, StatefulSets and DaemonSets, which differ little in what we read.

use std::marker::PhantomData;

use serde::Deserialize;

use super::{Kind, Meta};
use crate::model::*;

pub trait Flavour: Clone + Default + Send + 'static {
    const KIND: WorkloadKind;
    const PLURAL: &str;
}

macro_rules! flavours {
    ($($name:ident $plural:literal),*) => {$(
        #[derive(Clone, Default)]
        pub struct $name;

        impl Flavour for $name {
            const KIND: WorkloadKind = WorkloadKind::$name;
            const PLURAL: &str = $plural;
        }
    )*};
}
flavours!(Deployment "deployments", StatefulSet "statefulsets", DaemonSet "daemonsets");

#[derive(Clone, Default, Deserialize)]
#[serde(default, bound = "F: Flavour")]
pub struct WorkloadObject<F> {
    metadata: Meta,
    spec: Spec,
    status: Status,
    #[serde(skip)]
    flavour: PhantomData<F>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    update_strategy: Strategy,
    template: Template,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Strategy {
    r#type: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: TemplateSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    containers: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    image: String,
    env: Vec<Variable>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    replicas: u32,
    desired_number_scheduled: u32,
    #[serde(alias = "numberReady")]
    ready_replicas: u32,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: u32,
}

impl<F: Flavour> WorkloadObject<F> {
    /// The chart's `nameOverride` changes the label, so its env variable counts too.
    fn karpenter(&self) -> Option<KarpenterBuild> {
        let containers = &self.spec.template.spec.containers;
        let labelled = self.metadata.label("app.kubernetes.io/name") == Some("karpenter");
        let by_env = containers
            .iter()
            .find(|container| container.env.iter().any(|variable| variable.name == "KARPENTER_SERVICE"));
        let controller = by_env.or(containers.first().filter(|_| labelled))?;
        let tag =
            controller.image.split('@').next().and_then(|image| image.rsplit_once(':')).map(|(_, tag)| tag);
        let release = tag
            .into_iter()
            .chain(self.metadata.label("app.kubernetes.io/version"))
            .find_map(|text| text.parse().ok());
        Some(KarpenterBuild { release })
    }
}

impl<F: Flavour> Kind for WorkloadObject<F> {
    type Key = WorkloadRef;
    type Model = Workload;

    const GROUP: &str = "/apis/apps/v1";
    const PLURAL: &str = F::PLURAL;

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn key(&self) -> WorkloadRef {
        WorkloadRef { kind: F::KIND, object: self.metadata.id() }
    }

    fn into_model(self) -> Workload {
        let (meta, status) = (&self.metadata, &self.status);
        let desired = match F::KIND {
            WorkloadKind::DaemonSet => status.desired_number_scheduled,
            _ => self.spec.replicas.unwrap_or(1),
        };
        let replaced = status.updated_replicas >= desired.max(status.replicas);
        Workload {
            id: self.key(),
            desired,
            ready: status.ready_replicas,
            rolled_out: status.observed_generation >= meta.generation
                && (replaced || self.spec.update_strategy.r#type == "OnDelete"),
            from_addon: meta.is_managed_by("eks")
                || meta.label("app.kubernetes.io/managed-by") == Some("EKS"),
            karpenter: self.karpenter().filter(|_| F::KIND == WorkloadKind::Deployment),
        }
    }
}
