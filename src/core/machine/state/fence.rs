//! What keeps Karpenter from replacing nodes before their wave.

use jiff::Timestamp;

/// The state of the `do-not-disrupt` fence, and of the AMI pins that can stand in for it during a pause.
#[derive(Clone, Debug)]
pub struct Fence {
    state: State,
    are_amis_pinned: bool,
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

    /// A summary does not say whether a run that is under way ever raised the fence, so assume that it did.
    pub(super) fn new(since: Option<Timestamp>, is_under_way: bool) -> Self {
        let state = match since {
            Some(since) => State::Raised(since),
            None if is_under_way => State::Lifted,
            None => State::NeverRaised,
        };
        Self { state, are_amis_pinned: false }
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
