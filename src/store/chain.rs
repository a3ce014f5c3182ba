//! One run's journal as it was written, hashes and all.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::entry::{self, Entry, Place};
use super::error::{Result, StoreError};
use crate::model::{Digest, RunId};

/// The records from the first on, up to any that is damaged or does not follow.
pub struct Chain {
    entries: Vec<Entry>,
    source: PathBuf,
}

impl Chain {
    pub(super) fn of(lines: Vec<Option<Entry>>, source: &Path) -> Self {
        Self { entries: entry::unbroken(lines), source: source.into() }
    }

    /// Reads a copy of a journal. It is whole if `bytes` gives the same back.
    pub fn parse(bytes: &[u8], run: &RunId, source: &Path) -> Result<Self> {
        let mut entries = Vec::new();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match Entry::parse(line, source)? {
                Some(entry) if entry.place.run == *run && entry.follows(entries.last()) => {
                    entries.push(entry)
                }
                _ => break,
            }
        }
        Ok(Self { entries, source: source.into() })
    }

    pub fn length(&self) -> u64 {
        self.entries.len() as u64
    }

    /// The last record's hash, which covers all before it.
    pub fn head(&self) -> Option<Digest> {
        self.entries.last().map(|entry| entry.hash)
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.entries.iter().flat_map(Entry::line).collect()
    }

    /// The line that would follow the last, with this record. Nothing is written.
    pub fn line_after<R: serde::Serialize>(&self, record: &R) -> Result<Vec<u8>> {
        let last = self.entries.last();
        let last = last.ok_or_else(|| StoreError::unreadable(&self.source, "it has no record"))?;
        let place =
            Place { sequence: last.place.sequence + 1, previous: Some(last.hash), ..last.place.clone() };
        Ok(Entry::seal(place, record)?.line())
    }

    pub fn records<R: DeserializeOwned>(&self) -> Result<Vec<R>> {
        self.entries.iter().map(|entry| entry.record(&self.source)).collect()
    }

    #[cfg(test)]
    pub fn seal<R: serde::Serialize>(run: &RunId, records: &[R]) -> Self {
        let mut head = super::head::Head::default();
        let seal = |record| {
            let entry = Entry::seal(head.next(run), record).unwrap();
            head.advance(&entry);
            entry
        };
        Self { entries: records.iter().map(seal).collect(), source: "memory".into() }
    }
}
