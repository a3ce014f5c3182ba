//! What keeps Karpenter from replacing nodes before their wave.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_model::NodeName;
use ekslift_model::k8s::Node;
use ekslift_model::upgrade::Edit;
use jiff::Timestamp;

/// The state of the `do-not-disrupt` fence, and of the AMI pins that can stand in for it during a pause.
#[derive(Clone, Debug)]
pub struct Fence {
    state: State,
    are_amis_pinned: bool,
    /// When this holder fenced each node that it has not released since.
    fenced: BTreeMap<NodeName, Timestamp>,
    /// The stamp that the nodes have yet to get, and the nodes that need none because they have been patched.
    stamp: Option<(String, BTreeSet<NodeName>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// No node has any mark of this run.
    NeverRaised,
    Raised(Timestamp),
    /// Nodes may still have marks, which have to come off.
    Lifted,
}

impl Fence {
    /// When the fence went up, if it is up.
    pub fn since(&self) -> Option<Timestamp> {
        match self.state {
            State::Raised(since) => Some(since),
            State::NeverRaised | State::Lifted => None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.since().is_some()
    }

    pub fn may_have_marks(&self) -> bool {
        self.state != State::NeverRaised
    }

    /// Whether every EC2NodeClass is pinned to its old AMIs, so that a pause needs no fence.
    pub fn are_amis_pinned(&self) -> bool {
        self.are_amis_pinned
    }

    /// Whether this holder fenced the node, and has not released it. EC2 reuses addresses, and with them node names.
    pub fn was_put_on(&self, node: &Node) -> bool {
        self.fenced.get(&node.name).is_some_and(|at| node.born <= Some(*at))
    }

    /// The stamp that is still owed, and the nodes that can do without it.
    pub fn stamp(&self) -> Option<&(String, BTreeSet<NodeName>)> {
        self.stamp.as_ref()
    }

    /// A summary does not say whether a run that is under way ever raised the fence, so assume that it did.
    pub(super) fn new(since: Option<Timestamp>, is_under_way: bool, stamp: Option<String>) -> Self {
        let state = match since {
            Some(since) => State::Raised(since),
            None if is_under_way => State::Lifted,
            None => State::NeverRaised,
        };
        let stamp = since.and(stamp).map(|stamp| (stamp, BTreeSet::new()));
        Self { state, are_amis_pinned: false, fenced: BTreeMap::new(), stamp }
    }

    pub(super) fn forget<'a>(&mut self, nodes: impl IntoIterator<Item = &'a NodeName>) {
        nodes.into_iter().for_each(|node| _ = self.fenced.remove(node));
    }

    pub(super) fn note_made(&mut self, edit: &Edit, at: Timestamp) {
        match (edit, &mut self.stamp) {
            (Edit::Stamp { .. }, stamp) => *stamp = None,
            (Edit::Mark(markings), stamp) => {
                self.fenced.extend(markings.iter().filter(|it| it.to.fence).map(|it| (it.node.clone(), at)));
                if let Some((_, patched)) = stamp {
                    patched.extend(markings.iter().map(|it| it.node.clone()));
                }
            }
            _ => {}
        }
    }

    pub(super) fn raise(&mut self, at: Timestamp) {
        self.state = State::Raised(at);
    }

    pub(super) fn lift(&mut self) {
        if self.is_up() {
            self.state = State::Lifted;
        }
    }

    pub(super) fn pin_amis(&mut self) {
        self.are_amis_pinned = true;
    }

    pub(super) fn unpin_amis(&mut self) {
        self.are_amis_pinned = false;
    }
}
