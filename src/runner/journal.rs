//! Where a run's records go: the store, or memory for a run that is not ours to keep.

use super::Status;
use crate::machine::Record;
use crate::model::{Digest, RunId};
use crate::store::{Store, StoreError};

pub trait Journal {
    /// The records of the newest run, if there is one.
    fn last_run(&self) -> Result<Vec<Record>, StoreError>;
    /// Durable on return.
    fn append(&mut self, run: &RunId, record: &Record) -> Result<(), StoreError>;
    fn keep_evidence(&mut self, content: &[u8]) -> Result<Digest, StoreError>;
    fn publish(&mut self, status: &Status) -> Result<(), StoreError>;
}

impl Journal for Store {
    fn last_run(&self) -> Result<Vec<Record>, StoreError> {
        self.folder().runs()?.last().map_or(Ok(Vec::new()), |run| self.records(run))
    }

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

/// Holds the records, and nothing else.
#[derive(Clone, Default)]
pub struct MemoryJournal(Vec<(RunId, Vec<Record>)>);

impl MemoryJournal {
    /// Oldest first.
    pub fn runs(&self) -> &[(RunId, Vec<Record>)] {
        &self.0
    }
}

impl Journal for MemoryJournal {
    fn last_run(&self) -> Result<Vec<Record>, StoreError> {
        Ok(self.runs().last().map(|(_, records)| records.clone()).unwrap_or_default())
    }

    fn append(&mut self, run: &RunId, record: &Record) -> Result<(), StoreError> {
        match self.0.last_mut().filter(|(id, _)| id == run) {
            Some((_, records)) => records.push(record.clone()),
            None => self.0.push((run.clone(), vec![record.clone()])),
        }
        Ok(())
    }

    fn keep_evidence(&mut self, content: &[u8]) -> Result<Digest, StoreError> {
        Ok(Digest::of(content))
    }

    fn publish(&mut self, _: &Status) -> Result<(), StoreError> {
        Ok(())
    }
}
