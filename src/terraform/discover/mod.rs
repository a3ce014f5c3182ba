//! Finds where each value lives in a root module, without running Terraform.

mod blocks;
mod choose;
mod follow;
mod project;
mod survey;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use self::choose::Chooser;
use self::follow::Follower;
use self::project::{Project, has_suffix};
use self::survey::{Sighting, TERRAGRUNT, is_automatic, survey};
use crate::model::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Cluster,
    Addon,
    GroupVersion,
    GroupRelease,
    GroupTemplate,
    Class,
}

/// A value of the live cluster's that an upgrade or a rollback changes.
#[derive(Clone, Debug)]
pub struct Sought {
    pub topic: Topic,
    pub name: String,
    pub now: String,
}

impl Sought {
    pub fn new(topic: Topic, name: impl ToString, now: impl ToString) -> Self {
        Self { topic, name: name.to_string(), now: now.to_string() }
    }

    pub fn of_group(group: &NodeGroup) -> Vec<Self> {
        let sought = |topic, now: &dyn fmt::Display| Self::new(topic, &group.name, now);
        match &group.image {
            Some(GroupImage::Eks { minor, release }) => {
                let release = release.iter().map(|release| sought(Topic::GroupRelease, release));
                [sought(Topic::GroupVersion, minor)].into_iter().chain(release).collect()
            }
            Some(GroupImage::Template { version, .. }) => vec![sought(Topic::GroupTemplate, version)],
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

impl fmt::Display for Sought {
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

#[derive(Debug)]
pub struct Discovery {
    /// A group's release is left out unless the code sets it.
    pub answers: Vec<(Sought, Answer)>,
    pub uses_terragrunt: bool,
    /// The one variable file under which the code makes this cluster, if it needs one.
    var_file: Option<PathBuf>,
    /// Files that could not be read, and why.
    pub unread: BTreeSet<String>,
}

impl Discovery {
    /// Those that Terraform must be told to read.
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

/// Whether Terraform, OpenTofu or Terragrunt could be run in this folder.
pub fn is_root_module(dir: &Path) -> bool {
    Project::new(dir)
        .list(Path::new(""), 0)
        .iter()
        .any(|file| has_suffix(file, &[".tf", ".tf.json", ".tofu", TERRAGRUNT]))
}

pub fn discover(dir: &Path, cluster: &ClusterName, sought: Vec<Sought>) -> Discovery {
    let project = Project::new(dir);
    let files = project.list(Path::new(""), 2);
    // One folder often makes several environments, each with a `-var-file` of its own.
    let var_files = files.iter().filter(|file| is_optional_var_file(file)).map(Some);
    let mut surveys: Vec<_> = [None]
        .into_iter()
        .chain(var_files)
        .map(|file| (file, survey(&Follower::new(&project), file)))
        .collect();
    let makes = |sightings: &[Sighting], name: Option<&str>| {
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
