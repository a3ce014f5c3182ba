//! What a step or a phase means to change.

use std::collections::BTreeMap;

use crate::model::*;
use crate::playbook::{ClassImages, ClusterSettings, GroupTarget, Playbook, VersionPolicy};

#[derive(Default)]
pub struct Intent {
    pub(super) cluster: ClusterSettings,
    /// `None` for one step of a run, which must make each of its changes. A phase may make any of them.
    pub(super) phase: Option<Phase>,
    pub(super) control_plane: Option<(Minor, Minor)>,
    pub(super) addons: Rules<AddonName, AddonRule>,
    pub(super) groups: Rules<GroupName, GroupRule>,
    pub(super) classes: Rules<ClassName, ClassRule>,
}

pub struct Rules<Name, Rule> {
    pub named: BTreeMap<Name, Rule>,
    others: Option<Rule>,
}

impl<Name, Rule> Default for Rules<Name, Rule> {
    fn default() -> Self {
        Self { named: BTreeMap::new(), others: None }
    }
}

impl<Name: Ord + std::borrow::Borrow<str>, Rule> Rules<Name, Rule> {
    fn new(named: impl IntoIterator<Item = (Name, Rule)>, others: Rule) -> Self {
        Self { named: named.into_iter().collect(), others: Some(others) }
    }

    pub fn of(&self, name: &str) -> Option<&Rule> {
        self.named.get(name).or(self.others.as_ref())
    }
}

pub enum AddonRule {
    To {
        version: AddonVersion,
        keeps_edits: bool,
    },
    /// While the control plane is on `minor`.
    Rise {
        minor: Minor,
        ceiling: Option<AddonVersion>,
    },
    Fall,
}

#[derive(Clone)]
pub enum GroupRule {
    Eks {
        minor: Minor,
        release: Option<String>,
    },
    /// To this version of its launch template, or to any.
    Template(Option<String>),
    /// Whichever of the two fits the group.
    Any(Minor),
}

pub enum ClassRule {
    To(ImageSelector),
    Pinned(ClassImages),
    Any,
}

impl Intent {
    /// Exactly these changes, forward or back. With none, nothing may change.
    pub fn step(playbook: &Playbook, changes: &[EksChange], classes: &[(ClassName, ImageSelector)]) -> Self {
        let mut intent = Self { cluster: playbook.cluster.clone(), ..Self::default() };
        for change in changes {
            match change {
                EksChange::ControlPlane { from, to } => intent.control_plane = Some((*from, *to)),
                EksChange::Addon { name, to, overwrite, .. } => {
                    let rule = AddonRule::To { version: to.clone(), keeps_edits: !overwrite };
                    intent.addons.named.insert(name.clone(), rule);
                }
                EksChange::Group { name, to, .. } => {
                    let rule = match to.clone() {
                        GroupImage::Eks { minor, release } => GroupRule::Eks { minor, release },
                        GroupImage::Template { version, .. } => GroupRule::Template(Some(version)),
                    };
                    intent.groups.named.insert(name.clone(), rule);
                }
            }
        }
        intent.classes.named =
            classes.iter().map(|(name, to)| (name.clone(), ClassRule::To(to.clone()))).collect();
        intent
    }

    /// All that can be said of a phase without seeing the cluster.
    pub fn phase(playbook: &Playbook, phase: Phase) -> Self {
        let Playbook { from, to, nodes, .. } = playbook;
        let mut intent = Self { cluster: playbook.cluster.clone(), phase: Some(phase), ..Self::default() };
        let pins = playbook.addons.iter().filter_map(|(name, settings)| match &settings.version {
            VersionPolicy::Exact(version) => Some((name.clone(), version.clone())),
            _ => None,
        });
        match phase {
            Phase::AddonCompat => {
                let rise = |ceiling| AddonRule::Rise { minor: *from, ceiling };
                intent.addons = Rules::new(pins.map(|(name, pin)| (name, rise(Some(pin)))), rise(None));
            }
            Phase::ControlPlane => {
                intent.control_plane = Some((*from, *to));
                intent.groups.others =
                    nodes.level_groups.then_some(GroupRule::Eks { minor: *from, release: None });
                intent.classes.others = (nodes.hold_images == Some(true)).then_some(ClassRule::Any);
            }
            Phase::AddonUpdate => {
                let pins = pins.map(|(name, version)| (name, AddonRule::To { version, keeps_edits: false }));
                intent.addons = Rules::new(pins, AddonRule::Rise { minor: *to, ceiling: None });
            }
            Phase::KarpenterDrift => {
                let pins = nodes
                    .classes
                    .iter()
                    .map(|(name, images)| (name.clone(), ClassRule::Pinned(images.clone())));
                intent.classes = Rules::new(pins, ClassRule::Any);
            }
            Phase::NodeGroups => {
                let rule = |target: &GroupTarget| match target.clone() {
                    GroupTarget::ReleaseVersion(release) => {
                        GroupRule::Eks { minor: *to, release: Some(release) }
                    }
                    GroupTarget::LaunchTemplateVersion(version) => GroupRule::Template(Some(version)),
                };
                let pins = nodes.groups.iter().map(|(name, target)| (name.clone(), rule(target)));
                intent.groups = Rules::new(pins, GroupRule::Any(*to));
            }
            Phase::RollbackImages => intent.classes.others = Some(ClassRule::Any),
            Phase::RollbackNodes => intent.groups.others = Some(GroupRule::Any(*from)),
            Phase::RollbackAddons => intent.addons.others = Some(AddonRule::Fall),
            Phase::RollbackControlPlane => intent.control_plane = Some((*to, *from)),
            Phase::Preflight | Phase::Verify | Phase::RollbackVerify => {}
        }
        intent
    }

    /// For messages: `this step`, `the addon-update phase`.
    pub(super) fn occasion(&self) -> String {
        self.phase.map_or("this step".into(), |phase| format!("the {phase} phase"))
    }
}
