//! The changes to objects that someone's code may own, in that code's own terms.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::*;

listed! {
    /// What a driver can be set for.
    #[derive(PartialOrd, Ord)]
    pub enum ObjectKind {
        Cluster = "cluster",
        Addons = "addons",
        Classes = "classes",
        Groups = "groups",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OwnedChange {
    Eks(EksChange),
    Class { class: ClassName, from: ImageSelector, to: ImageSelector },
}

/// One attribute to set, under the name that Terraform's provider or the manifest gives it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub kind: ObjectKind,
    /// Empty for the cluster.
    pub name: String,
    pub attribute: String,
    /// `None` for an attribute that is not set.
    pub from: Option<String>,
    pub to: Option<String>,
    /// Where the playbook says that it lives.
    pub place: Option<Place>,
}

impl OwnedChange {
    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Eks(EksChange::ControlPlane { .. }) => ObjectKind::Cluster,
            Self::Eks(EksChange::Addon { .. }) => ObjectKind::Addons,
            Self::Eks(EksChange::Group { .. }) => ObjectKind::Groups,
            Self::Class { .. } => ObjectKind::Classes,
        }
    }

    pub fn subject(&self) -> &str {
        match self {
            Self::Eks(change) => change.subject(),
            Self::Class { class, .. } => class,
        }
    }

    /// What it ends at, for people.
    pub fn goal(&self) -> String {
        match self {
            Self::Eks(change) => change.versions().1,
            Self::Class { to, .. } => to.to_string(),
        }
    }

    pub fn settings(&self) -> Vec<Setting> {
        let (name, before, after) = match self {
            Self::Eks(EksChange::ControlPlane { from, to }) => {
                ("", vec![("version", Some(from.to_string()))], vec![("version", Some(to.to_string()))])
            }
            Self::Eks(EksChange::Addon { name, from, to, .. }) => (
                &**name,
                vec![("addon_version", Some(from.to_string()))],
                vec![("addon_version", Some(to.to_string()))],
            ),
            Self::Eks(EksChange::Group { name, from, to }) => (&**name, of_group(from), of_group(to)),
            Self::Class { class, from, to } => (&**class, of_class(from), of_class(to)),
        };
        let setting = |(attribute, to): (&str, Option<String>)| {
            let from =
                before.iter().find(|(name, _)| *name == attribute).and_then(|(_, value)| value.clone());
            Setting {
                kind: self.kind(),
                name: name.into(),
                attribute: attribute.into(),
                from,
                to,
                place: None,
            }
        };
        after.into_iter().map(setting).filter(|setting| setting.from != setting.to).collect()
    }
}

type Attributes = Vec<(&'static str, Option<String>)>;

fn of_group(image: &GroupImage) -> Attributes {
    match image {
        GroupImage::Eks { minor, release } => {
            vec![("version", Some(minor.to_string())), ("release_version", release.clone())]
        }
        GroupImage::Template { version, .. } => vec![("launch_template.version", Some(version.clone()))],
    }
}

/// The terms are JSON, which can be pasted into YAML and into HCL alike.
fn of_class(selector: &ImageSelector) -> Attributes {
    vec![
        ("spec.amiSelectorTerms", serde_json::to_string(&selector.terms).ok()),
        ("spec.amiFamily", selector.family.clone()),
    ]
}

impl Setting {
    pub fn object(&self) -> String {
        match self.kind {
            ObjectKind::Cluster => "the cluster".into(),
            ObjectKind::Addons => format!("add-on {}", self.name),
            ObjectKind::Classes => format!("EC2NodeClass {}", self.name),
            ObjectKind::Groups => format!("node group {}", self.name),
        }
    }

    /// Adds a later change to a list of them, so that it always leads from the first value to the last.
    pub fn merge_into(self, settings: &mut Vec<Self>) {
        let same = |known: &&mut Self| {
            (known.kind, &known.name, &known.attribute) == (self.kind, &self.name, &self.attribute)
        };
        match settings.iter_mut().find(same) {
            Some(known) => known.to = self.to,
            None => settings.push(self),
        }
        settings.retain(|setting| setting.from != setting.to);
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let attribute = &self.attribute;
        match (&self.from, &self.to) {
            (Some(from), Some(to)) => write!(f, "change {attribute} from {from} to {to}"),
            (None, Some(to)) => write!(f, "set {attribute} to {to}"),
            (_, None) if self.kind == ObjectKind::Groups => {
                write!(f, "if {attribute} is pinned, pin a release of the new version")
            }
            (_, None) => write!(f, "remove {attribute}"),
        }?;
        self.place.iter().try_for_each(|place| write!(f, " ({place})"))
    }
}
