//! One run's journal as it was written, hashes and all.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{Entry, Place, Result, StoreError, entry};
use crate::{Digest, RunId};

/// One run's hash-chained journal records, from the first up to any that is damaged or out of sequence.
pub struct Chain {
    entries: Vec<Entry>,
    source: PathBuf,
}

impl Chain {
    pub fn of(lines: Vec<Option<Entry>>, source: &Path) -> Self {
        Self { entries: entry::unbroken(lines), source: source.into() }
    }

    /// Parses a copy of a journal up to its first bad line. The copy is intact if [`Self::bytes`] returns the input.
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

    /// Every chain that these entries form. Each state directory that held the run has one, and a directory that was
    /// copied has one for each copy that went on.
    pub fn branches(entries: impl IntoIterator<Item = Entry>, source: &Path) -> Vec<Self> {
        let entries: BTreeMap<_, _> = entries.into_iter().map(|entry| (entry.hash, entry)).collect();
        let followed: BTreeSet<_> = entries.values().filter_map(|entry| entry.place.previous).collect();
        let ending_at = |last: &Entry| {
            let back = std::iter::successors(Some(last), |entry| entries.get(&entry.place.previous?));
            let mut lines: Vec<_> = back.cloned().map(Some).collect();
            lines.reverse();
            Self::of(lines, source)
        };
        entries.values().filter(|entry| !followed.contains(&entry.hash)).map(ending_at).collect()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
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

    /// The line that appending `record` would add to the journal. Nothing is written.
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

    /// The chain that a new state directory would make of these records.
    pub fn seal<R: serde::Serialize>(run: &RunId, records: &[R]) -> Result<Self> {
        let mut entries = Vec::<Entry>::new();
        for (sequence, record) in (1..).zip(records) {
            let previous = entries.last().map(|entry| entry.hash);
            entries.push(Entry::seal(Place { run: run.clone(), ordinal: 1, sequence, previous }, record)?);
        }
        Ok(Self { entries, source: "memory".into() })
    }
}
