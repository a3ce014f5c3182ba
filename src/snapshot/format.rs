//! What a snapshot holds. It is a stored format: it only grows, and a new field takes a default.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::*;

/// What was read, or why it could not be.
pub type Fact<T> = Result<T, Failure>;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub taken_at: Timestamp,
    pub anonymized: bool,
    pub facts: Facts,
    /// Each object's JSON, cut down to the allowlist. Parsed, a large cluster's would take gigabytes.
    pub objects: BTreeMap<Kind, Vec<Box<str>>>,
}

/// All that is not a Kubernetes object.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Facts {
    pub cluster: Cluster,
    pub api_server: Fact<ApiServer>,
    pub running_updates: Fact<Vec<Update>>,
    pub offerings: Fact<BTreeMap<Minor, Offering>>,
    /// Those that the catalogues and the images were read for.
    pub minors: RangeInclusive<Minor>,
    /// The target of the playbook that it was taken with, and what that chose for each hop.
    pub to: Minor,
    pub pins: BTreeMap<Minor, Pins>,

    pub addons: BTreeMap<AddonName, Addon>,
    pub catalogues: BTreeMap<AddonName, Catalogue>,
    /// Of the add-ons that have configuration values.
    pub addon_configs: BTreeMap<AddonName, Fact<AddonConfig>>,
    pub hand_edits: BTreeMap<AddonName, Fact<Vec<HandEdits>>>,

    pub groups: Vec<NodeGroup>,
    /// Here and in the next two, `None` was asked for and does not exist.
    pub templates: Vec<(TemplateRef, Fact<Option<LaunchTemplate>>)>,
    pub parameters: Fact<BTreeMap<String, Option<AmiId>>>,
    pub images: Fact<BTreeMap<AmiId, Option<Image>>>,

    pub subnets: Fact<BTreeMap<SubnetId, Subnet>>,
    pub instances: Fact<BTreeMap<String, Instance>>,
    pub vcpus: Fact<BTreeMap<InstanceType, u32>>,
    /// By code.
    pub quotas: BTreeMap<String, Fact<u32>>,

    pub insights: BTreeMap<Minor, Fact<Vec<UpgradeInsight>>>,
    pub api_writes: Vec<(ServedKind, Fact<Vec<ApiWrite>>)>,
    pub deprecated_calls: Fact<BTreeSet<DeprecatedCall>>,
    pub beta_crds: Fact<Vec<String>>,
    pub corefile_lacks_ready: Fact<bool>,
    pub prefix_delegation: Fact<bool>,
    pub uses_ipvs: Fact<bool>,
    /// By name, the kinds that could not be listed. One that the cluster does not serve is `NotFound`.
    pub unlisted: BTreeMap<String, Failure>,
}

/// The images that the playbook chose, for whoever has the snapshot and not the playbook.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pins {
    pub aliases: BTreeMap<ClassName, String>,
    pub ami_ids: BTreeMap<ClassName, Vec<AmiId>>,
    pub template_versions: BTreeMap<GroupName, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchTemplate {
    pub number: u64,
    pub image: Option<AmiId>,
    /// Not its own: only those of the settings that the checks look for which it has.
    pub user_data: String,
}

macro_rules! kinds {
    ($($kind:ident $root:literal $plural:literal,)*) => {
        /// Named as Kubernetes names them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind),)* }
            }

            pub fn path(self) -> &'static str {
                match self { $(Self::$kind => concat!($root, "/", $plural),)* }
            }

            /// As a `Failure` spells it.
            pub fn call(self) -> &'static str {
                match self {
                    _ if self == Self::PodMetrics => "list pods.metrics.k8s.io",
                    $(Self::$kind => concat!("list ", $plural),)*
                }
            }
        }
    };
}

// Each comes after those that it refers to.
kinds! {
    Namespace "/api/v1" "namespaces",
    EC2NodeClass "/apis/karpenter.k8s.aws/v1" "ec2nodeclasses",
    NodePool "/apis/karpenter.sh/v1" "nodepools",
    Node "/api/v1" "nodes",
    NodeClaim "/apis/karpenter.sh/v1" "nodeclaims",
    PersistentVolume "/api/v1" "persistentvolumes",
    Deployment "/apis/apps/v1" "deployments",
    StatefulSet "/apis/apps/v1" "statefulsets",
    DaemonSet "/apis/apps/v1" "daemonsets",
    CronJob "/apis/batch/v1" "cronjobs",
    Pod "/api/v1" "pods",
    PodMetrics "/apis/metrics.k8s.io/v1beta1" "pods",
    PodDisruptionBudget "/apis/policy/v1" "poddisruptionbudgets",
    Service "/api/v1" "services",
    Ingress "/apis/networking.k8s.io/v1" "ingresses",
    MutatingWebhookConfiguration "/apis/admissionregistration.k8s.io/v1" "mutatingwebhookconfigurations",
    ValidatingWebhookConfiguration "/apis/admissionregistration.k8s.io/v1" "validatingwebhookconfigurations",
}

impl Kind {
    /// Without these, neither a plan nor a twin would mean anything.
    pub fn is_essential(self) -> bool {
        use Kind::*;
        matches!(self, Node | Pod | Deployment | StatefulSet | DaemonSet | PodDisruptionBudget)
            || self.is_karpenters()
    }

    pub fn is_karpenters(self) -> bool {
        matches!(self, Self::EC2NodeClass | Self::NodePool | Self::NodeClaim)
    }
}

impl Facts {
    /// The hop that the playbook named this image for.
    pub fn pinned_for(&self, image: &AmiId) -> Option<Minor> {
        let names_it = |pins: &Pins| pins.ami_ids.values().flatten().any(|id| id == image);
        self.pins.iter().find_map(|(minor, pins)| names_it(pins).then_some(*minor))
    }
}

impl Snapshot {
    pub fn region(&self) -> &str {
        self.facts.cluster.identity.region()
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.objects.get(&kind).map_or(0, Vec::len)
    }

    pub fn each(&self, kind: Kind) -> impl Iterator<Item = Value> + '_ {
        self.objects.get(&kind).into_iter().flatten().filter_map(|text| text.parse().ok())
    }

    /// The reads that failed, one of each call.
    pub fn gaps(&self) -> Vec<&Failure> {
        BTreeMap::from_iter(self.failures().map(|failure| (&failure.call, failure))).into_values().collect()
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = &Failure> {
        fn gap<T>(fact: &Fact<T>) -> Option<&Failure> {
            fact.as_ref().err()
        }
        let facts = &self.facts;
        let whole = [
            gap(&facts.api_server),
            gap(&facts.running_updates),
            gap(&facts.offerings),
            gap(&facts.parameters),
            gap(&facts.images),
            gap(&facts.subnets),
            gap(&facts.instances),
            gap(&facts.vcpus),
            gap(&facts.deprecated_calls),
            gap(&facts.beta_crds),
            gap(&facts.corefile_lacks_ready),
            gap(&facts.prefix_delegation),
            gap(&facts.uses_ipvs),
        ];
        (whole.into_iter().flatten())
            .chain(facts.addon_configs.values().filter_map(gap))
            .chain(facts.hand_edits.values().filter_map(gap))
            .chain(facts.templates.iter().filter_map(|(_, fact)| gap(fact)))
            .chain(facts.quotas.values().filter_map(gap))
            .chain(facts.insights.values().filter_map(gap))
            .chain(facts.api_writes.iter().filter_map(|(_, fact)| gap(fact)))
            .chain(facts.unlisted.values().filter(|failure| failure.kind != FailureKind::NotFound))
    }
}

/// Each platform that AWS may build an image for.
pub const PLATFORMS: [Platform; 6] = [
    Platform { arch: Arch::Amd64, variant: Variant::Standard },
    Platform { arch: Arch::Arm64, variant: Variant::Standard },
    Platform { arch: Arch::Amd64, variant: Variant::Nvidia },
    Platform { arch: Arch::Arm64, variant: Variant::Nvidia },
    Platform { arch: Arch::Amd64, variant: Variant::Neuron },
    Platform { arch: Arch::Arm64, variant: Variant::Neuron },
];
