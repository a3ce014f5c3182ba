//! One journal record, sealed with its hash and chained to the one before it.
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::error::refuse_newer;
use super::{FORMAT, Result, StoreError, Versioned};
use crate::{Digest, RunId};

// This wrapper is stripped as text, not parsed as JSON, so that the hash covers the exact bytes that were written.
const BEFORE_HASH: &str = r#"{"sha256":""#;
const BEFORE_BODY: &str = r#"","entry":"#;
const AFTER_BODY: &str = "}";

/// A journal record's position: its run, its sequence number and the hash of the record before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub run: RunId,
    /// The run's number in the state directory, from 1. Run ids cannot give the order: they hold a time, and
    /// clocks jump.
    pub ordinal: u64,
    /// The record's number in its run, from 1.
    pub sequence: u64,
    pub previous: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
struct Body<R> {
    format: u32,
    run: RunId,
    ordinal: u64,
    sequence: u64,
    previous: Option<Digest>,
    record: R,
}

/// One line of the journal: a serialised record, with its position and its hash.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub place: Place,
    pub hash: Digest,
    body: String,
}

impl Entry {
    pub fn seal<R: Serialize>(place: Place, record: &R) -> Result<Self> {
        let Place { run, ordinal, sequence, previous } = place.clone();
        let body = serde_json::to_string(&Body { format: FORMAT, run, ordinal, sequence, previous, record })
            .map_err(|cause| StoreError::refused("a journal record", cause))?;
        Ok(Self { place, hash: Digest::of(body.as_bytes()), body })
    }

    /// `None` for a line that is half-written or damaged. An intact line in a newer format is an error.
    pub fn parse(line: &[u8], source: &Path) -> Result<Option<Self>> {
        let Some((hash, body)) = unseal(line) else { return Ok(None) };
        let unrecognised = |cause| StoreError::unrecognised(source, cause);
        let parsed = serde_json::from_str::<Body<IgnoredAny>>(body);
        let format = match &parsed {
            Ok(body) => body.format,
            Err(_) => serde_json::from_str::<Versioned>(body).map_err(unrecognised)?.format,
        };
        refuse_newer(format, source)?;
        let Body { run, ordinal, sequence, previous, .. } = parsed.map_err(unrecognised)?;
        Ok(Some(Self { place: Place { run, ordinal, sequence, previous }, hash, body: body.into() }))
    }

    /// One line of JSON, with its newline. The sled database and its mirror file store the same bytes.
    pub fn line(&self) -> Vec<u8> {
        format!("{BEFORE_HASH}{}{BEFORE_BODY}{}{AFTER_BODY}\n", self.hash, self.body).into_bytes()
    }

    pub fn follows(&self, last: Option<&Entry>) -> bool {
        self.place.sequence == last.map_or(0, |last| last.place.sequence) + 1
            && self.place.previous == last.map(|last| last.hash)
    }

    pub fn record<R: DeserializeOwned>(&self, source: &Path) -> Result<R> {
        serde_json::from_str::<Body<R>>(&self.body).map(|body| body.record).map_err(|cause| {
            StoreError::unrecognised(source, format_args!("record {}: {cause}", self.place.sequence))
        })
    }
}

fn unseal(line: &[u8]) -> Option<(Digest, &str)> {
    let sealed = str::from_utf8(line).ok()?.strip_suffix('\n')?.strip_suffix(AFTER_BODY)?;
    let (claimed, body) = sealed.strip_prefix(BEFORE_HASH)?.split_once(BEFORE_BODY)?;
    let hash = Digest::of(body.as_bytes());
    (claimed == hash.to_string()).then_some((hash, body))
}

/// The entries from the first on, up to any that is missing or out of sequence.
pub fn unbroken(entries: impl IntoIterator<Item = Option<Entry>>) -> Vec<Entry> {
    let mut chain = Vec::new();
    for entry in entries {
        match entry.filter(|entry| entry.follows(chain.last())) {
            Some(entry) => chain.push(entry),
            None => break,
        }
    }
    chain
}
