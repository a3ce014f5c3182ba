//! AWS's releases of node AMIs. An AMI id belongs to one region, but a release is the same in every region.
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::{Alias, Ami, AmiSelector, Arch, NodeGroup, Platform, Variant};
use crate::text::some_of;
use crate::{AmiId, Minor, Observation, ReadResult};

impl Ami {
    /// The AWS release that the AMI belongs to. The whole name must match AWS's pattern, because the name of a
    /// FIPS build or of a hardened copy starts the same way.
    pub fn release(&self) -> Option<Alias<'_>> {
        let words: Vec<_> = self.name.split('-').collect();
        let (family, release) = match words[..] {
            ["amazon", "eks", "node", "al2023", _, "standard" | "nvidia" | "neuron", _, release] => {
                ("al2023", release)
            }
            ["bottlerocket", "aws", "k8s", _, _, release, commit]
            | ["bottlerocket", "aws", "k8s", _, "nvidia", _, release, commit]
                if commit.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
            {
                ("bottlerocket", release)
            }
            _ => return None,
        };
        let number = release.strip_prefix('v').filter(|number| !number.is_empty())?;
        number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then_some(Alias { family, release })
    }

    /// Identifies the AMI across regions: by its release, or else by its name, which a copy usually keeps.
    pub fn edition(&self) -> String {
        self.release().map_or_else(|| self.name.clone(), |release| release.to_string())
    }
}

/// The release that all of the AMIs belong to, if there is one.
pub fn common_release<'a>(amis: impl IntoIterator<Item = &'a Ami>) -> Option<Alias<'a>> {
    let mut releases = amis.into_iter().map(Ami::release);
    let first = releases.next()??;
    releases.all(|other| other == Some(first)).then_some(first)
}

/// Lists the AMIs for a message, naming each release or custom AMI once.
pub fn editions<'a>(amis: impl IntoIterator<Item = &'a Ami>) -> String {
    some_of(amis.into_iter().map(Ami::edition).collect::<BTreeSet<_>>())
}

impl AmiSelector {
    pub fn follows_latest(&self) -> bool {
        self.alias().is_some_and(|alias| alias.release == "latest")
    }
}

impl Observation {
    /// Every AMI that an alias resolves to for a minor in this region, across all platforms.
    pub fn published(&self, alias: Alias, minor: Minor) -> ReadResult<Vec<Ami>> {
        let platforms =
            Arch::iter().flat_map(|arch| Variant::iter().map(move |variant| Platform { arch, variant }));
        let paths: BTreeSet<_> = platforms.filter_map(|platform| alias.parameter(minor, platform)).collect();
        let ids: BTreeSet<_> = self.parameters(&Vec::from_iter(paths))?.values().cloned().collect();
        Ok(self.images(&Vec::from_iter(ids))?.clone())
    }

    pub fn published_for(&self, alias: Alias, minor: Minor, platform: Platform) -> ReadResult<Option<AmiId>> {
        Ok(self.parameters(&Vec::from_iter(alias.parameter(minor, platform)))?.values().next().cloned())
    }

    /// The release that EKS would give a node group of this AMI type today. `None` where AWS does not publish it.
    pub fn newest_release(&self, ami_type: &AmiType, minor: Minor) -> ReadResult<Option<String>> {
        let path = ami_type.family().and_then(|family| {
            let ami_path = Alias { family, release: "latest" }.parameter(minor, ami_type.platform())?;
            let leaf = if family == "bottlerocket" { "image_version" } else { "release_version" };
            Some(ami_path.replace("image_id", leaf))
        });
        Ok(self.parameters(&Vec::from_iter(path))?.values().next().map(ToString::to_string))
    }

    /// Whether this region has a node group's release version. `None` if that cannot be looked up.
    pub fn has_release(
        &self,
        ami_type: &AmiType,
        minor: Minor,
        release_version: &str,
    ) -> ReadResult<Option<bool>> {
        let (Some(family), Some((number, build))) = (ami_type.family(), release_version.split_once('-'))
        else {
            return Ok(None);
        };
        // The release is the last part of AL2023's `1.35.3-20260114`, and the first part of Bottlerocket's
        // `1.52.0-431fe75a`.
        let release = &format!("v{}", if family == "bottlerocket" { number } else { build });
        Ok(Some(self.published_for(Alias { family, release }, minor, ami_type.platform())?.is_some()))
    }
}

/// A managed node group's `amiType`, such as `AL2023_ARM_64_STANDARD`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AmiType(String);

impl AmiType {
    pub fn of(group: &NodeGroup) -> Self {
        Self(group.ami_type.clone())
    }

    /// The operating system. AMI types with the same operating system have the same releases.
    pub fn system(&self) -> &str {
        self.0.split("_x86_64").next().and_then(|start| start.split("_ARM_64").next()).unwrap_or_default()
    }

    fn family(&self) -> Option<&'static str> {
        ["al2023", "bottlerocket"].into_iter().find(|family| family.eq_ignore_ascii_case(self.system()))
    }

    pub fn platform(&self) -> Platform {
        let variant = [("NVIDIA", Variant::Nvidia), ("NEURON", Variant::Neuron)]
            .into_iter()
            .find_map(|(word, variant)| self.0.contains(word).then_some(variant));
        let arch = if self.0.contains("ARM_64") { Arch::Arm64 } else { Arch::Amd64 };
        Platform { arch, variant: variant.unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ami_that_only_looks_like_a_standard_one_has_no_release() {
        let release = |name: &str| {
            let ami = Ami { id: AmiId::default(), name: name.into(), platform: Platform::default() };
            ami.release().map(|release| release.to_string()).unwrap_or_default()
        };
        let names = [
            "amazon-eks-node-al2023-arm64-standard-1.34-v20251103",
            "bottlerocket-aws-k8s-1.34-nvidia-x86_64-v1.52.0-431fe75a",
            "bottlerocket-aws-k8s-1.34-aarch64-v1.46.0-431fe75a",
            "amazon-eks-node-al2023-x86_64-standard-1.34-v20251103-hardened",
            "bottlerocket-aws-k8s-1.34-fips-x86_64-v1.52.0-431fe75a",
        ];
        assert_eq!(
            names.map(release),
            ["al2023@v20251103", "bottlerocket@v1.52.0", "bottlerocket@v1.46.0", "", ""]
        );
    }

    #[test]
    fn a_groups_type_gives_its_family_and_platform() {
        let read = |text: &str| {
            let ami_type = AmiType(text.into());
            format!("{} {}", ami_type.family().unwrap_or("-"), ami_type.platform())
        };
        assert_eq!(
            ["AL2023_x86_64_NEURON", "BOTTLEROCKET_ARM_64_NVIDIA", "WINDOWS_CORE_2022_x86_64"].map(read),
            ["al2023 amd64 neuron", "bottlerocket arm64 nvidia", "- amd64 standard"]
        );
    }
}
