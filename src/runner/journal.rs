//! Where a run's records go: the store, or memory for a run that is not ours to keep.

use std::collections::BTreeMap;

use ekslift_adapters::store::{StateDir, Store};
use ekslift_core::journal::{Event, Record};
use ekslift_core::machine::Run;
use ekslift_core::status::Status;
use ekslift_model::journal::StoreError;
use ekslift_model::{Digest, RunId};

use crate::Error;

/// The journals of one cluster's runs, for reading.
pub trait Runs {
    /// Oldest first.
    fn ids(&self) -> Result<Vec<RunId>, StoreError>;
    fn records(&self, run: &RunId) -> Result<Vec<Record>, StoreError>;
}

/// Storage for a run's records, evidence and status.
pub trait Journal: Runs {
    /// Durable on return.
    fn append(&mut self, run: &RunId, record: &Record) -> Result<(), StoreError>;
    fn keep_evidence(&mut self, content: &[u8]) -> Result<Digest, StoreError>;
    fn publish(&mut self, status: &Status) -> Result<(), StoreError>;
}

/// A change to the cluster, which must be journaled before it is made.
pub(super) trait Write {
    fn to_event(&self) -> Event;

    /// Whether an earlier try has journaled this write, and it has not ended since.
    fn is_open_in(&self, run: &Run) -> bool;
}

/// Proof that the intent to make a write is in the journal. Only this module can make one.
pub(super) struct Intent<W>(W);

impl<W: Write> Intent<W> {
    /// Journals the intent unless it is open already, and returns the proof with any new record.
    pub fn commit(
        journal: &mut dyn Journal,
        run: &mut Run,
        at: jiff::Timestamp,
        write: W,
    ) -> Result<(Self, Option<Record>), Error> {
        if write.is_open_in(run) {
            return Ok((Self(write), None));
        }
        let record = Record { at, event: write.to_event() };
        commit(journal, run, &record)?;
        Ok((Self(write), Some(record)))
    }

    pub fn write(&self) -> &W {
        &self.0
    }
}

/// Folds the record into the run and then appends it, so that an illegal event never reaches the journal. After an
/// error the run may be ahead of the journal, so the runner must end.
pub(super) fn commit(journal: &mut dyn Journal, run: &mut Run, record: &Record) -> Result<(), Error> {
    run.apply(record)?;
    Ok(journal.append(&run.id, record)?)
}

impl Runs for StateDir {
    fn ids(&self) -> Result<Vec<RunId>, StoreError> {
        self.runs()
    }

    fn records(&self, run: &RunId) -> Result<Vec<Record>, StoreError> {
        StateDir::records(self, run)
    }
}

impl Runs for Store {
    fn ids(&self) -> Result<Vec<RunId>, StoreError> {
        self.folder().runs()
    }

    fn records(&self, run: &RunId) -> Result<Vec<Record>, StoreError> {
        Store::records(self, run)
    }
}

impl Journal for Store {
    fn append(&mut self, run: &RunId, record: &Record) -> Result<(), StoreError> {
        Store::append(self, run, record)
    }

    fn keep_evidence(&mut self, content: &[u8]) -> Result<Digest, StoreError> {
        Store::keep_evidence(self, content)
    }

    fn publish(&mut self, status: &Status) -> Result<(), StoreError> {
        Store::publish(self, status)
    }
}

/// A journal in memory. It keeps the records, and discards the evidence and the status.
#[derive(Clone, Default)]
pub struct MemoryJournal {
    runs: Vec<(RunId, Vec<Record>)>,
    evidence: BTreeMap<Digest, Vec<u8>>,
}

impl MemoryJournal {
    /// Oldest first.
    pub fn runs(&self) -> &[(RunId, Vec<Record>)] {
        &self.runs
    }

    pub fn evidence(&self) -> &BTreeMap<Digest, Vec<u8>> {
        &self.evidence
    }
}

impl Runs for MemoryJournal {
    fn ids(&self) -> Result<Vec<RunId>, StoreError> {
        Ok(self.runs.iter().map(|(id, _)| id.clone()).collect())
    }

    fn records(&self, run: &RunId) -> Result<Vec<Record>, StoreError> {
        Ok(self.runs.iter().find(|(id, _)| id == run).map(|(_, records)| records.clone()).unwrap_or_default())
    }
}

impl Journal for MemoryJournal {
    fn append(&mut self, run: &RunId, record: &Record) -> Result<(), StoreError> {
        match self.runs.iter_mut().find(|(id, _)| id == run) {
            Some((_, records)) => records.push(record.clone()),
            None => self.runs.push((run.clone(), vec![record.clone()])),
        }
        Ok(())
    }

    fn keep_evidence(&mut self, content: &[u8]) -> Result<Digest, StoreError> {
        let digest = Digest::of(content);
        self.evidence.entry(digest).or_insert_with(|| content.to_vec());
        Ok(digest)
    }

    fn publish(&mut self, _: &Status) -> Result<(), StoreError> {
        Ok(())
    }
}
