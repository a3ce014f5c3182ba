//! The region's machine images, and the SSM parameters that point at them.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::objects::fingerprint;
use super::scenario::{Arch, ClassSpec, ImageRelease, Labels, Scenario};
use crate::model::Minor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Standard,
    Nvidia,
    Neuron,
}

#[derive(Debug)]
pub struct Image {
    pub id: String,
    pub name: String,
    /// Such as `al2023@v20260114`. Empty for a custom image.
    pub alias: String,
    pub minor: Minor,
    pub arch: Arch,
    pub variant: Variant,
    pub created: Timestamp,
    pub tags: Labels,
}

pub struct Images {
    /// Oldest first.
    all: Vec<Arc<Image>>,
    /// The same release has other ids in each.
    region: String,
}

/// In order of publication. The GPU images come last, so a pin of all five keeps only those.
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

impl Image {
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

    /// As a managed node group gives it: `1.35.3-20260114`.
    pub fn release_version(&self) -> String {
        format!("{}.3-{}", self.minor, self.release())
    }

    fn release(&self) -> &str {
        self.alias.split_once('@').map_or("", |(_, release)| release.trim_start_matches('v'))
    }

    /// What this image has to say under an SSM path, whether by its own name or as the newest.
    fn parameter(&self, path: &str) -> Option<String> {
        let (minor, arch, release) = (self.minor, self.arch.in_ec2(), self.release());
        let (folder, own_name, newest) = if self.is_bottlerocket() {
            let flavour = if self.variant == Variant::Nvidia { "-nvidia" } else { "" };
            (format!("/aws/service/bottlerocket/aws-k8s-{minor}{flavour}/{arch}/"), release, "latest")
        } else {
            let variant = self.variant.as_str();
            let folder =
                format!("/aws/service/eks/optimized-ami/{minor}/amazon-linux-2023/{arch}/{variant}/");
            (folder, self.name.as_str(), "recommended")
        };
        let (which, leaf) = path.strip_prefix(&folder)?.split_once('/')?;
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

impl Images {
    pub fn new(scenario: &Scenario) -> Self {
        let mut images = Self { all: Vec::new(), region: scenario.cluster.region.clone() };
        scenario.releases.iter().for_each(|release| images.publish(release));
        for custom in &scenario.custom_images {
            images.add(Image {
                id: custom.id.clone(),
                name: custom.name.clone(),
                alias: String::new(),
                minor: custom.minor,
                arch: custom.arch,
                variant: Variant::Standard,
                created: images.next_date(),
                tags: custom.tags.clone(),
            });
        }
        images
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
                self.add(Image { id, name, alias, minor, arch, variant, created, tags: Labels::new() });
            }
        }
    }

    pub fn add(&mut self, image: Image) {
        self.all.push(Arc::new(image));
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Arc<Image>> {
        self.all.iter().rev()
    }

    pub fn by_id(&self, id: &str) -> Option<&Arc<Image>> {
        self.all.iter().find(|image| image.id == id)
    }

    /// Every build of the release that an alias means on a minor, newest first.
    pub fn by_alias(&self, alias: &str, minor: Minor) -> Vec<&Arc<Image>> {
        let mut of_minor: Vec<_> = self.newest_first().filter(|image| image.minor == minor).collect();
        let newest = |family| of_minor.iter().copied().find(|image| image.alias.starts_with(family));
        let release = alias.strip_suffix("latest").and_then(newest).map_or(alias, |image| &image.alias);
        of_minor.retain(|image| image.alias == release);
        of_minor
    }

    /// The builds without accelerators of one family, newest first.
    pub fn standard(&self, family: &str, minor: Minor, arch: Arch) -> impl Iterator<Item = &Arc<Image>> {
        self.newest_first().filter(move |image| {
            (image.minor, image.arch, image.variant) == (minor, arch, Variant::Standard)
                && image.alias.starts_with(family)
        })
    }

    /// The ids that someone would pin a class to: the ones of an alias that its pools can use.
    pub fn for_pools(
        &self,
        scenario: &Scenario,
        class: &ClassSpec,
        alias: &str,
        minor: Minor,
    ) -> Vec<String> {
        let used = |image: &Image| {
            let mut pools = scenario
                .pools
                .iter()
                .filter(|pool| !pool.auto_mode && pool.class == class.name && pool.arch == image.arch);
            pools.any(|pool| image.variant == if pool.gpu { Variant::Nvidia } else { Variant::Standard })
        };
        self.by_alias(alias, minor)
            .into_iter()
            .filter(|image| used(image))
            .map(|image| image.id.clone())
            .collect()
    }

    pub fn parameter(&self, path: &str) -> Option<String> {
        self.newest_first().filter(|image| !image.alias.is_empty()).find_map(|image| image.parameter(path))
    }
}
