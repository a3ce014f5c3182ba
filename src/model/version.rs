//! Kubernetes minors, dotted releases and add-on versions.

use std::cmp::Ordering;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// The error for text that is not a Kubernetes minor or a release number.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not a {expected}")]
pub struct BadVersion {
    text: String,
    expected: &'static str,
}

fn without_v(text: &str) -> &str {
    text.strip_prefix(['v', 'V']).unwrap_or(text)
}

/// Digits only: `str::parse` would also take a sign.
fn number<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok()).flatten()
}

/// A Kubernetes minor version such as 1.35. Never a float: 1.40 is not 1.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(derive_more::Display, SerializeDisplay, DeserializeFromStr)]
#[display("1.{_0}")]
pub struct Minor(u16);

impl Minor {
    /// `Minor::new(35)` is 1.35.
    pub const fn new(minor: u16) -> Self {
        Self(minor)
    }

    pub const fn number(self) -> u16 {
        self.0
    }

    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub const fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// The minor of a full version such as `v1.34.3-eks-abc1234`.
    pub fn of_release(text: &str) -> Option<Self> {
        text.parse::<Release>().ok()?.kubernetes_minor()
    }
}

impl FromStr for Minor {
    type Err = BadVersion;

    fn from_str(text: &str) -> Result<Self, BadVersion> {
        without_v(text.trim()).strip_prefix("1.").and_then(number).map(Self).ok_or_else(|| BadVersion {
            text: text.into(),
            expected: "Kubernetes minor version such as 1.35",
        })
    }
}

/// A version number, `major.minor.patch`, without any suffix. A missing patch is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(derive_more::Display, SerializeDisplay, DeserializeFromStr)]
#[display("{major}.{minor}.{patch}")]
pub struct Release {
    pub major: u16,
    pub minor: u16,
    pub patch: u32,
}

impl Release {
    pub fn kubernetes_minor(self) -> Option<Minor> {
        (self.major == 1).then_some(Minor(self.minor))
    }
}

impl FromStr for Release {
    type Err = BadVersion;

    fn from_str(text: &str) -> Result<Self, BadVersion> {
        let parse = || {
            let mut parts = without_v(text.trim()).split(['-', '+']).next()?.split('.');
            let (major, minor) = (number(parts.next()?)?, number(parts.next()?)?);
            let patch = parts.next().map_or(Some(0), number)?;
            parts.next().is_none().then_some(Self { major, minor, patch })
        };
        parse().ok_or_else(|| BadVersion { text: text.into(), expected: "version such as 1.9.0" })
    }
}

/// An add-on version, usually `v1.20.4-eksbuild.2`. EKS promises no format, so any text is kept as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(transparent)]
pub struct AddonVersion(String);

impl AddonVersion {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn release(&self) -> Option<Release> {
        self.0.parse().ok()
    }

    /// The N of `-eksbuild.N`. `None` for previews and other odd forms, which are only ever installed when pinned.
    pub fn build(&self) -> Option<u32> {
        number(self.0.rsplit_once("-eksbuild.")?.1)
    }
}

impl Ord for AddonVersion {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.release(), self.build(), &self.0).cmp(&(other.release(), other.build(), &other.0))
    }
}

impl PartialOrd for AddonVersion {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minor_is_not_a_float() {
        assert_eq!("1.40".parse(), Ok(Minor::new(40)));
        assert_eq!("v1.35".parse(), Ok(Minor::new(35)));
        assert!(Minor::new(4) < Minor::new(35));
        for bad in ["", "1", "1.", "2.1", "1.35.2", "1.+3", "1.99999999"] {
            assert!(bad.parse::<Minor>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_kubelet_version_gives_its_minor() {
        assert_eq!(Minor::of_release("v1.34.3-eks-abc1234"), Some(Minor::new(34)));
        assert_eq!(Minor::of_release("v0.0.0-master"), None);
    }

    #[test]
    fn addon_versions_compare_as_numbers() {
        let rising = [
            "nightly",
            "v1.9.3-eksbuild.2",
            "v1.13.2-eksbuild.preview",
            "v1.13.2-eksbuild.4",
            "v1.13.2-eksbuild.62",
        ]
        .map(AddonVersion::new);
        assert!(rising.is_sorted());
    }
}
