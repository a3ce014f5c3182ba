//! The open store, which only the lock's holder has.

use std::fs::File;

use ekslift_model::journal::{Entry, Result, StoreError};
use ekslift_model::{Digest, RunId, journal};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::Database;
use super::document::Document;
use super::head::Head;
use super::reconcile::Reconciled;
use super::{StateDir, evidence, files};

/// The journal and its evidence, open for writing under the state directory's lock.
/// Every write is durable when it returns. A write that fails may or may not be there at the next opening.
pub struct Store {
    folder: StateDir,
    database: Database,
    head: Head,
    repairs: Vec<String>,
    /// The first failed write. The copies may now differ, and only reopening reconciles them.
    failure: Option<String>,
    /// Declared last, so that the lock is released only after sled has closed.
    _lock: File,
}

impl Store {
    pub(super) fn new(
        folder: StateDir,
        Reconciled { database, head, repairs }: Reconciled,
        lock: File,
    ) -> Self {
        Self { folder, database, head, repairs, failure: None, _lock: lock }
    }

    pub fn folder(&self) -> &StateDir {
        &self.folder
    }

    /// The repairs that were made on opening, as sentences for the operator.
    pub fn repairs(&self) -> &[String] {
        &self.repairs
    }

    /// Appends a record to the run's journal. The first record creates the run.
    pub fn append<R: Serialize>(&mut self, run: &RunId, record: &R) -> Result<()> {
        let mirror = self.folder.mirror(run)?;
        let entry = Entry::seal(self.head.next(run), record)?;
        // The head goes last, so it never claims a record that either copy lacks.
        self.write(|store| {
            store.database.append(&entry)?;
            mirror.append(&entry)?;
            store.head.advance(&entry);
            store.head.write(&store.folder.head_file())
        })
    }

    pub fn records<R: DeserializeOwned>(&self, run: &RunId) -> Result<Vec<R>> {
        // After a failed write, even a read of sled can wait for ever.
        if self.failure.is_some() {
            return self.folder.records(run);
        }
        let source = self.folder.sled_dir();
        let chain = journal::unbroken(self.database.lines(run)?);
        if self.head.runs.get(run).is_some_and(|tip| !tip.is_in(&chain)) {
            let cause = format_args!("record {} of run {run} is damaged or missing", chain.len() + 1);
            return Err(StoreError::unreadable(&source, cause));
        }
        chain.iter().map(|entry| entry.record(&source)).collect()
    }

    /// Refuses more than 64 MiB. The same bytes are kept only once.
    pub fn keep_evidence(&mut self, content: &[u8]) -> Result<Digest> {
        let packed = evidence::pack(content)?;
        let digest = Digest::of(content);
        self.write(|store| {
            store.database.keep_evidence(&digest, &packed)?;
            files::replace(&store.folder.evidence_file(&digest), &packed)
        })?;
        Ok(digest)
    }

    /// Replaces what `StateDir::status` reads.
    pub fn publish<S: Serialize>(&mut self, status: &S) -> Result<()> {
        let path = self.folder.status_file();
        let mut document = Document::of(status);
        document.journal_bytes = Some(self.folder.journal_bytes()?);
        let bytes = document.encode(&path)?;
        self.write(|_| files::replace(&path, &bytes))
    }

    fn write(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if let Some(cause) = self.failure.clone() {
            return Err(StoreError::Stopped { path: self.folder.path().into(), cause });
        }
        write(self).inspect_err(|error| self.failure = Some(error.to_string()))
    }
}
