//! Loads the history of one run from a state directory, a bundle or a simulation.

use std::collections::BTreeMap;

use ekslift_model::upgrade::{Finding, Series, Waiver};
use ekslift_model::{Digest, RunId};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use crate::journal::{Event, Evidence, Record};
use crate::machine::{IllegalEvent, Run};
use crate::status::Status;

/// One run's journal records and evidence, and the state that they add up to.
pub struct RunHistory {
    /// The journal. Its times are adjusted never to go backwards, even where the clock did.
    pub records: Vec<Record>,
    pub run: Run,
    /// As of the last record.
    pub status: Status,
    pub evidence: Vec<Kept>,
    /// The hash of the last record, if the journal is on disk.
    pub head: Option<Digest>,
    /// A later run in the same state directory that rolled this upgrade back.
    pub undone_by: Option<RunId>,
    /// No real cluster was changed.
    pub simulated: bool,
    contents: BTreeMap<Digest, Vec<u8>>,
}

/// One evidence file of a run, and when it was recorded.
pub struct Kept {
    pub item: Evidence,
    pub at: Timestamp,
}

impl Kept {
    /// Its checkpoint and its file: `01-preflight` and `nodes.json`.
    pub fn place(&self) -> (&str, &str) {
        self.item.name.split_once('/').unwrap_or(("", &self.item.name))
    }
}

/// A waiver, and the findings that it let through.
pub struct Waived<'a> {
    pub waiver: &'a Waiver,
    pub findings: Vec<&'a Finding>,
}

impl RunHistory {
    /// `read` gives a piece of evidence, or `None` if it is lost.
    pub fn of(
        mut records: Vec<Record>,
        runner_alive: bool,
        mut read: impl FnMut(&Digest) -> Option<Vec<u8>>,
    ) -> Result<Self, IllegalEvent> {
        let mut run = Run::replay(records.first())?;
        let mut evidence = Vec::new();
        let mut now = Timestamp::MIN;
        for (index, record) in records.iter_mut().enumerate() {
            if index > 0 {
                run.apply(record)?;
            }
            now = now.max(record.at);
            record.at = now;
            let new = run.evidence.get(evidence.len()..).unwrap_or_default();
            evidence.extend(new.iter().map(|item| Kept { item: item.clone(), at: now }));
        }
        let mut contents = BTreeMap::new();
        for Evidence { digest, .. } in &run.evidence {
            if !contents.contains_key(digest) {
                contents.extend(read(digest).map(|content| (*digest, content)));
            }
        }
        let status = Status::of(&run, now).with_runner(runner_alive);
        Ok(Self { records, run, status, evidence, head: None, undone_by: None, simulated: false, contents })
    }

    pub fn content(&self, kept: &Kept) -> Option<&[u8]> {
        self.contents.get(&kept.item.digest).map(Vec::as_slice)
    }

    /// An evidence file's content by its digest, as a state directory would return it.
    pub fn read(&self, digest: &Digest) -> Option<Vec<u8>> {
        self.contents.get(digest).cloned()
    }

    /// Every copy of one evidence file that parses, oldest first.
    pub fn copies<T: DeserializeOwned>(&self, file: &str) -> impl DoubleEndedIterator<Item = (&Kept, T)> {
        let named = self.evidence.iter().filter(move |kept| kept.place().1 == file);
        named.filter_map(|kept| Some((kept, serde_json::from_slice(self.content(kept)?).ok()?)))
    }

    /// The gates' samples, in the batches in which they were journalled.
    pub fn series(&self) -> impl Iterator<Item = &Series> {
        self.records.iter().flat_map(|record| match &record.event {
            Event::Sampled { series } => &series[..],
            _ => &[],
        })
    }

    /// Every waiver that the run has had, even one that a later playbook dropped.
    pub fn waivers(&self) -> Vec<Waived<'_>> {
        let given = self.records.iter().flat_map(|record| match &record.event {
            Event::RunStarted(opening) | Event::TakenOver(opening) => &opening.playbook.waivers[..],
            Event::RunResumed { playbook, .. } => &playbook.waivers,
            _ => &[],
        });
        let findings = || self.records.iter().flat_map(|record| record.event.findings());
        let mut all: Vec<Waived> = Vec::new();
        for waiver in given.chain(findings().filter_map(|finding| finding.waiver.as_deref())) {
            if all.iter().all(|known| known.waiver != waiver) {
                let covered = findings().filter(|finding| finding.waiver.as_deref() == Some(waiver));
                let once: BTreeMap<_, _> = covered.map(|it| ((&it.object, &it.message), it)).collect();
                all.push(Waived { waiver, findings: once.into_values().collect() });
            }
        }
        all
    }
}
