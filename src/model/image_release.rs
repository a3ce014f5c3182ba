//! AWS's releases of node images. An AMI's id belongs to one region, and its release is the same in all.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::*;

impl Image {
    /// Only for a name that is wholly AWS's: a FIPS build or someone's hardened copy begins the same way.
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

    /// Its release, or else its name, which a copy in another region usually keeps.
    pub fn edition(&self) -> String {
        self.release().map_or_else(|| self.name.clone(), |release| release.to_string())
    }
}

/// The release that they all belong to, if there is one.
pub fn common_release<'a>(images: impl IntoIterator<Item = &'a Image>) -> Option<Alias<'a>> {
    let mut releases = images.into_iter().map(Image::release);
    let first = releases.next()??;
    releases.all(|other| other == Some(first)).then_some(first)
}

/// For a sentence: each release or custom image once.
pub fn editions<'a>(images: impl IntoIterator<Item = &'a Image>) -> String {
    some_of(images.into_iter().map(Image::edition).collect::<BTreeSet<_>>())
}

impl fmt::Display for Alias<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.family, self.release)
    }
}

impl ImageSelector {
    pub fn follows_latest(&self) -> bool {
        self.alias().is_some_and(|alias| alias.release == "latest")
    }
}

impl Observation {
    /// Every build that an alias gives on a minor in this region.
    pub fn published(&self, alias: Alias, minor: Minor) -> Seen<Vec<Image>> {
        let platforms = Arch::ALL.map(|arch| Variant::ALL.map(|variant| Platform { arch, variant }));
        let paths: BTreeSet<_> =
            platforms.into_iter().flatten().filter_map(|platform| alias.parameter(minor, platform)).collect();
        let ids: BTreeSet<_> = self.parameters(&Vec::from_iter(paths))?.values().cloned().collect();
        Ok(self.images(&Vec::from_iter(ids))?.clone())
    }

    pub fn published_for(&self, alias: Alias, minor: Minor, platform: Platform) -> Seen<Option<AmiId>> {
        Ok(self.parameters(&Vec::from_iter(alias.parameter(minor, platform)))?.values().next().cloned())
    }

    /// The release that EKS would give such a group today. `None` where AWS does not publish it.
    pub fn newest_release(&self, ami_type: &AmiType, minor: Minor) -> Seen<Option<String>> {
        let path = ami_type.family().and_then(|family| {
            let image = Alias { family, release: "latest" }.parameter(minor, ami_type.platform())?;
            let leaf = if family == "bottlerocket" { "image_version" } else { "release_version" };
            Some(image.replace("image_id", leaf))
        });
        Ok(self.parameters(&Vec::from_iter(path))?.values().next().map(ToString::to_string))
    }

    /// Whether this region has a group's release. `None` where there is no telling.
    pub fn has_release(&self, ami_type: &AmiType, minor: Minor, release_version: &str) -> Seen<Option<bool>> {
        let (Some(family), Some((number, build))) = (ami_type.family(), release_version.split_once('-'))
        else {
            return Ok(None);
        };
        // `1.35.3-20260114` ends in its release, and `1.52.0-431fe75a` begins with it.
        let release = &format!("v{}", if family == "bottlerocket" { number } else { build });
        Ok(Some(self.published_for(Alias { family, release }, minor, ami_type.platform())?.is_some()))
    }
}

/// EKS's word for what a managed group runs, such as `AL2023_ARM_64_STANDARD`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AmiType(String);

impl AmiType {
    pub fn of(group: &NodeGroup) -> Self {
        Self(group.ami_type.clone())
    }

    /// The operating system. Types that share it share their releases.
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
    fn an_image_that_only_looks_like_a_standard_one_has_no_release() {
        let release = |name: &str| {
            let image = Image { id: AmiId::default(), name: name.into(), platform: Platform::default() };
            image.release().map(|release| release.to_string()).unwrap_or_default()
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
