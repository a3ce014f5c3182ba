//! Matches the live cluster's objects to the code's, and settles on one place for each value or asks.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use ekslift_model::ClusterName;
use ekslift_model::upgrade::Place;

use super::follow::{ExprResolver, LocatedExpr};
use super::project::{Project, has_suffix};
use super::survey::DeclaredObject;
use super::{Answer, Topic, WantedValue};

const MOST_CANDIDATES: usize = 9;

/// The results of searching the code, from which the place of each of the live cluster's values is chosen.
pub struct Chooser<'a> {
    pub project: &'a Project<'a>,
    /// The files in and just below the root.
    pub files: &'a [PathBuf],
    pub cluster: &'a ClusterName,
    /// The objects found under each choice of variable file that could create this cluster.
    pub surveys: Vec<Vec<DeclaredObject>>,
    /// The objects found under the other choices of variable file. The plan guard never sees their plans.
    pub elsewhere: Vec<Vec<DeclaredObject>>,
    /// The cluster's name is computed, so each variable file may make a different one.
    pub may_be_several: bool,
}

fn has_name(sighting: &DeclaredObject, live: &str) -> bool {
    let is_generated = |suffix: &str| {
        suffix.len() >= 20 && suffix.trim_start_matches('-').bytes().all(|it| it.is_ascii_hexdigit())
    };
    let suffix = sighting.name.as_deref().and_then(|name| live.strip_prefix(name));
    suffix.is_some_and(|suffix| suffix.is_empty() || sighting.is_prefix && is_generated(suffix))
}

impl Chooser<'_> {
    /// `None` for a node group's release that the code does not set, which needs no edit.
    pub fn answer(&self, sought: &WantedValue) -> Option<Answer> {
        let is_ours = |it: &&DeclaredObject| {
            it.topic == sought.topic && it.cluster.as_deref().is_none_or(|name| name == &**self.cluster)
        };
        let ours = || self.surveys.iter().flatten().filter(is_ours);
        let named: Vec<_> = ours().filter(|it| has_name(it, &sought.name)).collect();
        // Assume that a cluster with a computed name is this one. If it is not, the plan guard refuses the plan.
        let is_sure = !named.is_empty() || sought.topic == Topic::Cluster;
        let sightings =
            if named.is_empty() { ours().filter(|it| it.name.is_none()).collect() } else { named };
        let values: Vec<_> = sightings.iter().flat_map(|it| &it.values).collect();
        let written: Vec<_> =
            values.iter().filter_map(|spot| Some((*spot, self.place_of(spot, sought)?))).collect();
        let current: Vec<_> =
            written.iter().filter(|(spot, _)| spot.node.text() == Some(&sought.now)).collect();
        // An EC2NodeClass's AMI selector is written in many forms, so it cannot be compared as text.
        let is_live = !current.is_empty() || sought.topic == Topic::Class;
        let likely = if current.is_empty() { written.iter().collect() } else { current };
        let places: BTreeSet<_> = likely.iter().map(|(_, place)| place.clone()).collect();
        let ask = |why: &str, candidates: BTreeSet<Place>| {
            Some(Answer::Ask {
                why: why.into(),
                candidates: candidates.into_iter().take(MOST_CANDIDATES).collect(),
            })
        };
        match likely.first() {
            None if values.is_empty() && sought.topic == Topic::GroupRelease => None,
            None if sightings.is_empty() => match self.lookalikes(sought) {
                // A node group's version usually equals the cluster's, so finding that text is no sign of a node group.
                none if sought.topic != Topic::Cluster
                    && (none.is_empty() || ![Topic::Addon, Topic::Class].contains(&sought.topic)) =>
                {
                    Some(Answer::Absent)
                }
                candidates => ask("the code that could be followed does not make it", candidates),
            },
            None if values.is_empty() => {
                ask("the code does not pin it: set it to the value that it has now", BTreeSet::new())
            }
            None => ask(
                "the code computes it, and a run can change only a value that is written out",
                self.lookalikes(sought),
            ),
            Some(_) if places.len() > 1 || written.len() < values.len() => {
                ask("more than one value could decide it", places)
            }
            Some(_) if !is_sure => ask("the code computes the names, so this may be another's", places),
            Some((spot, _)) if !is_live => ask(
                &format!(
                    "the code says {} but the cluster has {}, so the code is behind or something overrides it",
                    spot.node.text().unwrap_or_default().escape_debug(),
                    sought.now
                ),
                places,
            ),
            Some((spot, place)) => {
                match self.sharer(spot, &sightings).or_else(|| self.other_environment(spot)) {
                    Some(other) => ask(
                        &format!(
                            "one value sets both it and {other}, and a step moves one alone: give it its own"
                        ),
                        places,
                    ),
                    None if place.file.starts_with("..") || place.file.is_absolute() => ask(
                        "it is written outside this folder, so other environments may read it too",
                        places,
                    ),
                    None if self.may_be_several => ask(
                        "several variable files leave it the same, and each may be another environment's",
                        places,
                    ),
                    None => Some(Answer::Found(place.clone())),
                }
            }
        }
    }

    /// The file and key of the spot. `None` unless an edit there would change exactly this value.
    fn place_of(&self, spot: &LocatedExpr, sought: &WantedValue) -> Option<Place> {
        let mut place = spot.place.clone();
        let documents = self.project.documents(&place.file);
        let reached = documents
            .iter()
            .flat_map(|it| it.find(&place.key.0))
            .any(|(_, node)| Rc::ptr_eq(node, &spot.node));
        if !reached || spot.is_computed() || sought.topic != Topic::Class && spot.node.text().is_none() {
            return None;
        }
        if let [kind, _, _] = &place.key.0[..]
            && kind.ends_with("_manifest")
        {
            place.key.0.pop();
        }
        // Prefer the manifest's name to its document number, which changes when the file is reordered. A template may
        // have no literal name, and then needs the number.
        if place.key.0.is_empty() {
            let is_named = spot.node.text_at(&["metadata", "name"]) == Some(&sought.name);
            place.document = (!is_named).then(|| place.document.unwrap_or("1".into()));
        }
        Some(place)
    }

    /// Names another object that the same value sets. Objects that follow the cluster's version do not count against
    /// the cluster: each is reported in its own answer.
    fn sharer(&self, spot: &LocatedExpr, own: &[&DeclaredObject]) -> Option<String> {
        let is_cluster = own.iter().any(|it| it.topic == Topic::Cluster);
        let other = self.surveys.iter().flatten().find(|other| {
            !own.iter().any(|it| std::ptr::eq(*it, *other))
                && (!is_cluster || other.topic == Topic::Cluster)
                && other.values.iter().any(|it| Rc::ptr_eq(&it.node, &spot.node))
        })?;
        let noun = match other.topic {
            Topic::Cluster => "cluster",
            Topic::Addon => "add-on",
            Topic::Class => "node class",
            Topic::GroupVersion | Topic::GroupRelease | Topic::GroupTemplate => "node group",
        };
        Some(other.name.as_ref().map_or(format!("another {noun}"), |name| format!("the {noun} {name}")))
    }

    /// Names a cluster that another variable file creates from this same value.
    fn other_environment(&self, spot: &LocatedExpr) -> Option<String> {
        let is_cluster = |it: &&DeclaredObject| it.topic == Topic::Cluster;
        let is_made_here = |name: &String| {
            self.surveys.iter().flatten().filter(is_cluster).any(|it| it.name.as_ref() == Some(name))
        };
        let reads_it = |sightings: &&Vec<DeclaredObject>| {
            sightings.iter().flat_map(|it| &it.values).any(|it| Rc::ptr_eq(&it.node, &spot.node))
        };
        let clusters = self.elsewhere.iter().filter(reads_it).flatten().filter(is_cluster);
        let name = clusters.filter_map(|it| it.name.clone()).find(|name| !is_made_here(name))?;
        Some(format!("the environment of the cluster {}", name.escape_debug()))
    }

    /// Candidates to offer the user: places that hold the live value, or manifests of the EC2NodeClass.
    fn lookalikes(&self, sought: &WantedValue) -> BTreeSet<Place> {
        let follower = ExprResolver::new(self.project);
        if sought.topic == Topic::Class {
            let manifests = self
                .files
                .iter()
                .filter(|file| has_suffix(file, &[".yaml", ".yml"]))
                .flat_map(|file| follower.open_alone(file));
            let is_it = |it: &LocatedExpr| {
                it.node.text_at(&["kind"]) == Some("EC2NodeClass")
                    && it.node.text_at(&["metadata", "name"]) == Some(&sought.name)
            };
            return manifests.filter(is_it).filter_map(|it| self.place_of(&it, sought)).collect();
        }
        let mut queue: Vec<_> =
            self.project.known().iter().flat_map(|file| follower.open_alone(file)).collect();
        let mut places = BTreeSet::new();
        while let Some(spot) = queue.pop() {
            if spot.node.text() == Some(&sought.now) {
                places.extend(self.place_of(&spot, sought));
            }
            let names: BTreeSet<_> = spot.node.entries().iter().map(|entry| entry.name.as_str()).collect();
            queue.extend(names.into_iter().flat_map(|name| spot.find(&[name])));
        }
        places
    }
}
