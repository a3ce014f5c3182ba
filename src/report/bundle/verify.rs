//! Checking a bundle: its files against the manifest, and the manifest against the journal and its seal.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use ekslift_core::history::RunHistory;
use ekslift_core::status::State;
use ekslift_model::Digest;
use ekslift_model::journal::Chain;
use ekslift_model::text::{all_of, count};
use serde::Deserialize;

use super::manifest::{BundledRun, FORMAT, FileDigest, Manifest};
use super::{BundleError, Files, JOURNAL, MANIFEST, Refusal, SEAL, archive, extracts, manifest, seal};

/// A bundle that has passed verification, with the run history replayed from its journal.
pub struct Verified {
    pub manifest: Manifest,
    /// The manifest's hash, which covers every other file and does not depend on how they were packed.
    pub digest: Digest,
    pub run_history: RunHistory,
}

impl Verified {
    /// The derived files that differ from what this version makes from the same journal. A difference is not an error,
    /// since another version words them differently, but it is also the only sign of a resealed forgery.
    pub fn unconfirmed(&self) -> Vec<&'static str> {
        let differs = |(name, content): &(&str, Vec<u8>)| {
            self.manifest.files.get(*name) != Some(&FileDigest::of(content))
        };
        extracts::all(&self.run_history).into_iter().filter(differs).map(|(name, _)| name).collect()
    }
}

/// The only field of the manifest that every later format is sure to have.
#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

/// `length` is the size of the file in bytes, or 0 for a pipe.
pub fn verify(source: impl Read, length: u64) -> Result<Verified, Refusal> {
    let (text, mut files, strays) = split(archive::read(source, length)?)?;
    let sealed = files.remove(SEAL);
    let digest = Digest::of(&text);
    let unreadable = |error| BundleError::of(MANIFEST, format_args!("it cannot be read: {error}"));
    match serde_json::from_slice::<Versioned>(&text).map_err(unreadable)?.format {
        0 => return Err(BundleError::of(MANIFEST, "there is no format 0").into()),
        format if format > FORMAT.into() => {
            let why =
                format!("it is in bundle format {format}, and this ekslift reads up to format {FORMAT}");
            return Err(Refusal::Newer { why, digest });
        }
        _ => {}
    }
    let manifest: Manifest = serde_json::from_slice(&text).map_err(unreadable)?;
    refuse_if_any(against_manifest(&manifest, &files, &strays))?;
    let (run_history, chain) = replay(&manifest, &files, digest)?;
    refuse_if_any(against_journal(&manifest, &run_history))?;
    let verified = Verified { manifest, digest, run_history };
    against_seal(&verified, &chain, sealed)?;
    Ok(verified)
}

fn against_seal(verified: &Verified, chain: &Chain, sealed: Option<Vec<u8>>) -> Result<(), BundleError> {
    let sealed = sealed.ok_or_else(|| BundleError::of(SEAL, "it is missing"))?;
    if sealed == seal::of(chain, verified.digest).map_err(BundleError::whole)? {
        return Ok(());
    }
    let suspects = match verified.unconfirmed() {
        none if none.is_empty() => String::new(),
        names => format!("; the journal does not give this {}", all_of(names)),
    };
    Err(BundleError::of(MANIFEST, format_args!("it or {SEAL} has been changed since the export{suspects}")))
}

fn refuse_if_any(errors: Vec<BundleError>) -> Result<(), Refusal> {
    if errors.is_empty() { Ok(()) } else { Err(Refusal::FailedChecks(errors)) }
}

/// Returns the manifest, the files in its directory by relative path, and the names of any files outside that
/// directory.
fn split(mut all: Files) -> Result<(Vec<u8>, Files, Vec<String>), BundleError> {
    let directories = all.keys().filter_map(|path| path.strip_suffix(MANIFEST));
    let directory = directories
        .filter(|directory| directory.is_empty() || directory.ends_with('/'))
        .min_by_key(|directory| directory.len());
    let directory = directory
        .ok_or_else(|| BundleError::of(MANIFEST, "it is missing, so this is no evidence bundle"))?
        .to_owned();
    let text = all.remove(&format!("{directory}{MANIFEST}")).unwrap_or_default();
    let (mut files, mut strays) = (Files::new(), Vec::new());
    for (path, content) in all {
        match path.strip_prefix(&directory) {
            Some(inner) => _ = files.insert(inner.into(), content),
            None => strays.push(path),
        }
    }
    Ok((text, files, strays))
}

fn against_manifest(manifest: &Manifest, files: &Files, strays: &[String]) -> Vec<BundleError> {
    let listed = manifest.files.iter().filter_map(|(path, listed)| match files.get(path) {
        None => Some(BundleError::of(path, "it is missing")),
        Some(content) => {
            (FileDigest::of(content) != *listed).then(|| BundleError::of(path, "it has been changed"))
        }
    });
    let added = files.keys().filter(|path| !manifest.files.contains_key(*path)).chain(strays);
    listed.chain(added.map(|path| BundleError::of(path, "it has been added"))).collect()
}

fn replay(manifest: &Manifest, files: &Files, digest: Digest) -> Result<(RunHistory, Chain), Refusal> {
    let journal = files.get(JOURNAL).ok_or_else(|| BundleError::of(JOURNAL, "it is missing"))?;
    // A later version may write events that this one does not know, within the same format.
    let not_understood = |error| match manifest.ekslift == env!("CARGO_PKG_VERSION") {
        true => BundleError::whole(error).into(),
        false => Refusal::Newer {
            why: format!("ekslift {} wrote it, and this one {error}", manifest.ekslift),
            digest,
        },
    };
    let chain = Chain::parse(journal, &manifest.subject.run, Path::new(JOURNAL)).map_err(not_understood)?;
    let (found, listed) = (chain.length(), &manifest.journal);
    let problem = if chain.bytes() != *journal {
        Some(format!("its hash chain breaks at record {}", found + 1))
    } else if found != listed.records {
        Some(format!(
            "it has {}, where the manifest says {}",
            count(found as usize, "record"),
            listed.records
        ))
    } else {
        (chain.head() != listed.head)
            .then(|| "it has been rewritten: its last hash is not the manifest's".into())
    };
    if let Some(problem) = problem {
        return Err(BundleError::of(JOURNAL, problem).into());
    }

    let by_digest: BTreeMap<_, _> =
        manifest.files.iter().map(|(path, listed)| (listed.sha256, path)).collect();
    let read = |digest: &Digest| files.get(*by_digest.get(digest)?).cloned();
    let records = chain.records().map_err(not_understood)?;
    let mut run_history = RunHistory::of(records, manifest.subject.state == State::Running, read)
        .map_err(|error| BundleError::of(JOURNAL, error))?;
    run_history.head = chain.head();
    run_history.undone_by = manifest.undone_by.clone();
    Ok((run_history, chain))
}

/// Catches a file that was changed along with its line in the manifest.
fn against_journal(manifest: &Manifest, run_history: &RunHistory) -> Vec<BundleError> {
    let evidence = &run_history.run.evidence;
    let named: BTreeMap<_, _> = manifest::evidence_paths(evidence).into_iter().zip(evidence).collect();
    let mut errors = Vec::new();
    for (path, item) in &named {
        match manifest.files.get(path) {
            None if manifest.lost.contains(path) => {}
            None => errors.push(BundleError::of(path, "it is missing, though the journal names it")),
            Some(listed) if listed.sha256 == item.digest => {}
            Some(_) => errors.push(BundleError::of(path, "it is not what the journal recorded")),
        }
    }
    let is_expected = |path: &&String| {
        *path == JOURNAL || extracts::NAMES.contains(&path.as_str()) || named.contains_key(*path)
    };
    let unnamed = manifest.files.keys().chain(&manifest.lost).filter(|path| !is_expected(path));
    errors.extend(unnamed.map(|path| BundleError::of(path, "the journal does not name it")));
    let absent = extracts::NAMES.into_iter().filter(|name| !manifest.files.contains_key(*name));
    errors.extend(absent.map(|name| BundleError::of(name, "it is missing, and every bundle has one")));
    if manifest.subject != BundledRun::of(run_history) {
        errors.push(BundleError::of(MANIFEST, "it does not describe the run that the journal holds"));
    }
    errors
}
