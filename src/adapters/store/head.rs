//! How far each run's journal has reached. A hash chain alone cannot show that its tail is gone.

use std::collections::BTreeMap;
use std::path::Path;

use ekslift_model::journal::{Entry, Place, Result, StoreError};
use ekslift_model::{Digest, RunId};
use serde::{Deserialize, Serialize};

use super::document::Document;
use super::{document, files};

/// The position and hash of a run's last journal record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tip {
    pub ordinal: u64,
    pub records: u64,
    pub sha256: Digest,
}

impl Tip {
    pub fn is_in(&self, chain: &[Entry]) -> bool {
        chain.iter().any(|entry| entry.hash == self.sha256)
    }
}

/// The contents of `head.json`: the last journal record of each run.
#[derive(Debug, Default, PartialEq)]
pub struct Head {
    pub runs: BTreeMap<RunId, Tip>,
}

/// The head as it is stored, with a checksum so that damage to it is not mistaken for lost records.
#[derive(Serialize, Deserialize)]
struct Stored {
    runs: BTreeMap<RunId, Tip>,
    checksum: Digest,
}

impl Head {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Some(Stored { runs, checksum }) = document::read(path)? else { return Ok(None) };
        let head = Self { runs };
        if head.checksum() != checksum {
            return Err(StoreError::unreadable(path, "its checksum does not match"));
        }
        Ok(Some(head))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let stored = Stored { runs: self.runs.clone(), checksum: self.checksum() };
        files::replace(path, &Document::of(stored).encode(path)?)
    }

    pub fn records(&self, run: &RunId) -> u64 {
        self.runs.get(run).map_or(0, |tip| tip.records)
    }

    /// Where the run's next record goes.
    pub fn next(&self, run: &RunId) -> Place {
        let tip = self.runs.get(run);
        let after_the_others = || self.runs.values().map(|tip| tip.ordinal).max().unwrap_or(0) + 1;
        Place {
            run: run.clone(),
            ordinal: tip.map_or_else(after_the_others, |tip| tip.ordinal),
            sequence: self.records(run) + 1,
            previous: tip.map(|tip| tip.sha256),
        }
    }

    pub fn advance(&mut self, entry: &Entry) {
        let Place { run, ordinal, sequence, .. } = entry.place.clone();
        self.runs.insert(run, Tip { ordinal, records: sequence, sha256: entry.hash });
    }

    fn checksum(&self) -> Digest {
        let line =
            |(run, tip): (&RunId, &Tip)| format!("{run} {} {} {}\n", tip.ordinal, tip.records, tip.sha256);
        Digest::of(self.runs.iter().map(line).collect::<String>().as_bytes())
    }
}
