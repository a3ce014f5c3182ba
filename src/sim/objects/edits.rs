//! A log of recent changes to each kind, so that an actor's turn visits only the objects that changed.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Id, Pod};
use crate::Kind;

/// How many edits of a kind are kept. A reader further behind rescans everything. A pod's edit keeps two versions
/// alive.
const KEPT: usize = 2048;

/// A record that one object was created, changed or removed.
pub struct Edit {
    pub id: Id,
    /// Only for a pod: as it was and as it is, and the PDBs over either.
    pub before: Option<Arc<Pod>>,
    pub after: Option<Arc<Pod>>,
    pub pdbs: Vec<Id>,
}

impl Edit {
    pub(super) fn of(id: &Id) -> Self {
        Self { id: id.clone(), before: None, after: None, pdbs: Vec::new() }
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.before.iter().chain(&self.after)
    }
}

/// A position in the log of edits: how many each kind has had.
#[derive(Clone, Copy, Default)]
pub struct Mark([u64; Kind::ALL.len()]);

/// The log of recent edits, for each kind of object.
#[derive(Default)]
pub struct Edits {
    mark: Mark,
    latest: [VecDeque<Edit>; Kind::ALL.len()],
}

impl Edits {
    pub fn mark(&self) -> Mark {
        self.mark
    }

    pub fn count(&self, kinds: &[Kind]) -> u64 {
        kinds.iter().map(|kind| self.mark.0[*kind as usize]).sum()
    }

    /// Oldest first. `None` if some are forgotten.
    pub fn since(&self, mark: &Mark, kind: Kind) -> Option<impl Iterator<Item = &Edit> + use<'_>> {
        let latest = &self.latest[kind as usize];
        let behind = self.mark.0[kind as usize].checked_sub(mark.0[kind as usize])?;
        Some(latest.range(latest.len().checked_sub(behind as usize)?..))
    }

    pub(super) fn note(&mut self, kind: Kind, edit: Edit) {
        self.mark.0[kind as usize] += 1;
        let latest = &mut self.latest[kind as usize];
        if latest.len() == KEPT {
            latest.pop_front();
        }
        latest.push_back(edit);
    }
}
