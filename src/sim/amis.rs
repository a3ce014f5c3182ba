//! The region's AMIs, and the SSM parameters that point at them.

use std::sync::Arc;

use ekslift_model::Minor;
use jiff::{SignedDuration, Timestamp};

use crate::objects::fingerprint;
use crate::scenario::{Arch, ClassSpec, ImageRelease, Labels, Scenario};

/// The accelerator that an EKS-optimized AMI is built for, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Standard,
    Nvidia,
    Neuron,
}

/// An Amazon Machine Image that nodes can be launched from.
#[derive(Debug)]
pub struct Ami {
    pub id: String,
    pub name: String,
    /// Such as `al2023@v20260114`. Empty for a custom AMI.
    pub alias: String,
    pub minor: Minor,
    pub arch: Arch,
    pub variant: Variant,
    pub created: Timestamp,
    pub tags: Labels,
}

/// Every AMI in the simulated region.
pub struct Amis {
    /// Oldest first.
    all: Vec<Arc<Ami>>,
    /// Goes into each AMI id, because a release has different ids in each region.
    region: String,
}

/// The AMIs of one release, in order of publication. Karpenter keeps only the newest of each architecture, so a pin of
/// all five keeps only the NVIDIA AMIs.
const BUILDS: [(Arch, Variant); 5] = [
    (Arch::Amd64, Variant::Standard),
    (Arch::Arm64, Variant::Standard),
    (Arch::Amd64, Variant::Neuron),
    (Arch::Amd64, Variant::Nvidia),
    (Arch::Arm64, Variant::Nvidia),
];

impl Variant {
    fn as_str(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Nvidia => "nvidia",
            Self::Neuron => "neuron",
        }
    }
}

impl Ami {
    pub fn is_bottlerocket(&self) -> bool {
        self.alias.starts_with("bottlerocket@")
    }

    /// `pattern` may have `*` in it.
    pub fn is_named(&self, pattern: &str) -> bool {
        let Some((start, rest)) = pattern.split_once('*') else { return self.name == pattern };
        let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = self.name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
        between.is_some_and(|name| {
            middle.split('*').try_fold(name, |name, part| Some(name.split_once(part)?.1)).is_some()
        })
    }

    /// The `releaseVersion` that a managed node group reports, such as `1.35.3-20260114`.
    pub fn release_version(&self) -> String {
        format!("{}.3-{}", self.minor, self.release())
    }

    fn release(&self) -> &str {
        self.alias.split_once('@').map_or("", |(_, release)| release.trim_start_matches('v'))
    }

    /// The value of the SSM parameter at `path`, if the path names this AMI or the newest one of its kind.
    fn parameter(&self, path: &str) -> Option<String> {
        let (minor, arch, release) = (self.minor, self.arch.in_ec2(), self.release());
        let (prefix, own_name, newest) = if self.is_bottlerocket() {
            let flavour = if self.variant == Variant::Nvidia { "-nvidia" } else { "" };
            (format!("/aws/service/bottlerocket/aws-k8s-{minor}{flavour}/{arch}/"), release, "latest")
        } else {
            let variant = self.variant.as_str();
            let prefix =
                format!("/aws/service/eks/optimized-ami/{minor}/amazon-linux-2023/{arch}/{variant}/");
            (prefix, self.name.as_str(), "recommended")
        };
        let (which, leaf) = path.strip_prefix(&prefix)?.split_once('/')?;
        match (leaf, self.is_bottlerocket()) {
            _ if which != own_name && which != newest => None,
            ("image_id", _) => Some(self.id.clone()),
            ("image_name", false) => Some(self.name.clone()),
            ("release_version", false) => Some(self.release_version()),
            ("image_version", true) => Some(format!("{release}-431fe75a")),
            _ => None,
        }
    }
}

impl Amis {
    pub fn new(scenario: &Scenario) -> Self {
        let mut amis = Self { all: Vec::new(), region: scenario.cluster.region.clone() };
        scenario.releases.iter().for_each(|release| amis.publish(release));
        for custom in &scenario.custom_images {
            amis.add(Ami {
                id: custom.id.clone(),
                name: custom.name.clone(),
                alias: String::new(),
                minor: custom.minor,
                arch: custom.arch,
                variant: Variant::Standard,
                created: amis.next_date(),
                tags: custom.tags.clone(),
            });
        }
        amis
    }

    fn next_date(&self) -> Timestamp {
        const FIRST: Timestamp = Timestamp::constant(1_762_128_000, 0);
        FIRST + SignedDuration::from_mins(self.all.len() as i64)
    }

    pub fn publish(&mut self, ImageRelease { alias, minors }: &ImageRelease) {
        let (family, release) = alias.split_once('@').unwrap_or((alias, ""));
        for &minor in minors {
            for (arch, variant) in BUILDS {
                let ec2_arch = arch.in_ec2();
                let name = match (family, variant) {
                    ("bottlerocket", Variant::Neuron) => continue,
                    ("bottlerocket", Variant::Nvidia) => {
                        format!("bottlerocket-aws-k8s-{minor}-nvidia-{ec2_arch}-{release}-431fe75a")
                    }
                    ("bottlerocket", _) => {
                        format!("bottlerocket-aws-k8s-{minor}-{ec2_arch}-{release}-431fe75a")
                    }
                    _ => {
                        format!("amazon-eks-node-{family}-{ec2_arch}-{}-{minor}-{release}", variant.as_str())
                    }
                };
                let id = format!(
                    "ami-01{:02}{:013x}",
                    minor.number(),
                    fingerprint(&format!("{} {name}", self.region)) >> 12
                );
                let (alias, created) = (alias.clone(), self.next_date());
                self.add(Ami { id, name, alias, minor, arch, variant, created, tags: Labels::new() });
            }
        }
    }

    pub fn add(&mut self, ami: Ami) {
        self.all.push(Arc::new(ami));
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Arc<Ami>> {
        self.all.iter().rev()
    }

    pub fn by_id(&self, id: &str) -> Option<&Arc<Ami>> {
        self.all.iter().find(|ami| ami.id == id)
    }

    /// Every build of the release that an alias means on a minor, newest first.
    pub fn by_alias(&self, alias: &str, minor: Minor) -> Vec<&Arc<Ami>> {
        let mut of_minor: Vec<_> = self.newest_first().filter(|ami| ami.minor == minor).collect();
        let newest = |family| of_minor.iter().copied().find(|ami| ami.alias.starts_with(family));
        let release = alias.strip_suffix("latest").and_then(newest).map_or(alias, |ami| &ami.alias);
        of_minor.retain(|ami| ami.alias == release);
        of_minor
    }

    /// One family's AMIs for instances without accelerators, newest first.
    pub fn standard(&self, family: &str, minor: Minor, arch: Arch) -> impl Iterator<Item = &Arc<Ami>> {
        self.newest_first().filter(move |ami| {
            (ami.minor, ami.arch, ami.variant) == (minor, arch, Variant::Standard)
                && ami.alias.starts_with(family)
        })
    }

    /// The ids to pin an EC2NodeClass to: those AMIs of `alias` that its NodePools can use.
    pub fn for_pools(
        &self,
        scenario: &Scenario,
        class: &ClassSpec,
        alias: &str,
        minor: Minor,
    ) -> Vec<String> {
        let used = |ami: &Ami| {
            let mut pools = scenario
                .pools
                .iter()
                .filter(|pool| !pool.auto_mode && pool.class == class.name && pool.arch == ami.arch);
            pools.any(|pool| ami.variant == if pool.gpu { Variant::Nvidia } else { Variant::Standard })
        };
        self.by_alias(alias, minor).into_iter().filter(|ami| used(ami)).map(|ami| ami.id.clone()).collect()
    }

    pub fn parameter(&self, path: &str) -> Option<String> {
        self.newest_first().filter(|ami| !ami.alias.is_empty()).find_map(|ami| ami.parameter(path))
    }
}
