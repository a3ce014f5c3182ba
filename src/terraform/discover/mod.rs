//! Finds where each value lives in a root module, without running Terraform.

mod blocks;
mod choose;
mod follow;
mod project;
mod survey;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use ekslift_model::ClusterName;
use ekslift_model::aws::{GroupAmi, NodeGroup};
use ekslift_model::upgrade::{ObjectKind, Place};

use self::choose::Chooser;
use self::follow::ExprResolver;
use self::project::{Project, has_suffix};
use self::survey::{DeclaredObject, TERRAGRUNT, is_automatic, survey};

/// The kind of value to find in the code: a cluster or add-on version, a node group's version, release or launch
/// template version, or an EC2NodeClass's AMIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Cluster,
    Addon,
    GroupVersion,
    GroupRelease,
    GroupTemplate,
    Class,
}

/// A value to find in the code: a version or AMI of the live cluster that an upgrade or a rollback changes.
#[derive(Clone, Debug)]
pub struct WantedValue {
    pub topic: Topic,
    pub name: String,
    pub now: String,
}

impl WantedValue {
    pub fn new(topic: Topic, name: impl ToString, now: impl ToString) -> Self {
        Self { topic, name: name.to_string(), now: now.to_string() }
    }

    pub fn of_group(group: &NodeGroup) -> Vec<Self> {
        let sought = |topic, now: &dyn fmt::Display| Self::new(topic, &group.name, now);
        match &group.image {
            Some(GroupAmi::Eks { minor, release }) => {
                let release = release.iter().map(|release| sought(Topic::GroupRelease, release));
                [sought(Topic::GroupVersion, minor)].into_iter().chain(release).collect()
            }
            Some(GroupAmi::Template { version, .. }) => vec![sought(Topic::GroupTemplate, version)],
            None => Vec::new(),
        }
    }

    pub fn kind(&self) -> ObjectKind {
        match self.topic {
            Topic::Cluster => ObjectKind::Cluster,
            Topic::Addon => ObjectKind::Addons,
            Topic::GroupVersion | Topic::GroupRelease | Topic::GroupTemplate => ObjectKind::Groups,
            Topic::Class => ObjectKind::Classes,
        }
    }
}

impl fmt::Display for WantedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, now, .. } = self;
        match self.topic {
            Topic::Cluster => write!(f, "the cluster's version ({now})"),
            Topic::Addon => write!(f, "the version of the add-on {name} ({now})"),
            Topic::GroupVersion => write!(f, "the version of the node group {name} ({now})"),
            Topic::GroupRelease => write!(f, "the AMI release of the node group {name} ({now})"),
            Topic::GroupTemplate => write!(f, "the launch template version of the node group {name} ({now})"),
            Topic::Class => write!(f, "the images of the node class {name} ({now})"),
        }
    }
}

/// The result of searching the Terraform code for one value.
#[derive(Debug, PartialEq)]
pub enum Answer {
    Found(Place),
    /// Only the user can say. `why` is a sentence without its full stop.
    Ask {
        why: String,
        candidates: Vec<Place>,
    },
    /// The code has no such object.
    Absent,
}

/// The result of searching a root module: where each value is written, and how to run Terraform there.
#[derive(Debug)]
pub struct Discovery {
    /// A group's release is left out unless the code sets it.
    pub answers: Vec<(WantedValue, Answer)>,
    pub uses_terragrunt: bool,
    /// The one variable file under which the code makes this cluster, if it needs one.
    var_file: Option<PathBuf>,
    /// Files that could not be read, and why.
    pub unread: BTreeSet<String>,
}

impl Discovery {
    /// The variable files that Terraform must be given with `-var-file`.
    pub fn var_files(&self) -> BTreeSet<&PathBuf> {
        let files = self.answers.iter().filter_map(|(_, answer)| match answer {
            Answer::Found(place) => Some(&place.file),
            _ => None,
        });
        files.filter(|file| is_optional_var_file(file)).chain(&self.var_file).collect()
    }
}

fn is_optional_var_file(file: &Path) -> bool {
    has_suffix(file, &[".tfvars", ".tfvars.json"]) && !is_automatic(file)
}

/// Whether Terraform, OpenTofu or Terragrunt could be run in this directory.
pub fn is_root_module(dir: &Path) -> bool {
    Project::new(dir)
        .list(Path::new(""), 0)
        .iter()
        .any(|file| has_suffix(file, &[".tf", ".tf.json", ".tofu", TERRAGRUNT]))
}

pub fn discover(dir: &Path, cluster: &ClusterName, sought: Vec<WantedValue>) -> Discovery {
    let project = Project::new(dir);
    let files = project.list(Path::new(""), 2);
    // One directory often creates several environments, each with a `-var-file` of its own.
    let var_files = files.iter().filter(|file| is_optional_var_file(file)).map(Some);
    let mut surveys: Vec<_> = [None]
        .into_iter()
        .chain(var_files)
        .map(|file| (file, survey(&ExprResolver::new(&project), file)))
        .collect();
    let makes = |sightings: &[DeclaredObject], name: Option<&str>| {
        sightings.iter().any(|it| it.topic == Topic::Cluster && it.name.as_deref() == name)
    };
    let mut elsewhere = Vec::new();
    let mut may_be_several = false;
    if let Some(name) =
        [Some(&**cluster), None].into_iter().find(|name| surveys.iter().any(|(_, it)| makes(it, *name)))
    {
        let (ours, others): (Vec<_>, Vec<_>) = surveys.into_iter().partition(|(_, it)| makes(it, name));
        surveys = ours;
        elsewhere.extend(others.into_iter().map(|(_, it)| it));
        may_be_several = name.is_none() && surveys.iter().filter(|(file, _)| file.is_some()).count() > 1;
    }
    let var_file = match surveys.as_slice() {
        [(file, _)] => file.cloned(),
        _ => None,
    };
    let unread = project.unread.borrow().clone();
    let chooser = Chooser {
        project: &project,
        files: &files,
        cluster,
        surveys: surveys.into_iter().map(|(_, it)| it).collect(),
        elsewhere,
        may_be_several,
    };
    let answers =
        sought.into_iter().filter_map(|sought| chooser.answer(&sought).map(|answer| (sought, answer)));
    Discovery {
        answers: answers.collect(),
        uses_terragrunt: project.has(Path::new(TERRAGRUNT)),
        var_file,
        unread,
    }
}
