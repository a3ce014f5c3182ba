//! Checking a bundle: its files against the manifest, and the manifest against the journal and its seal.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

use super::manifest::{self, FORMAT, Listed, Manifest, Subject};
use super::{Files, Flaw, JOURNAL, MANIFEST, Refusal, SEAL, archive, extracts, seal};
use crate::model::{Digest, all_of, count};
use crate::report::Dossier;
use crate::runner::State;
use crate::store::Chain;

pub struct Verified {
    pub manifest: Manifest,
    /// The manifest's hash, which covers every other file and does not depend on how they were packed.
    pub digest: Digest,
    pub dossier: Dossier,
}

impl Verified {
    /// The extracts that this version does not make from the same journal. That is no flaw, since another
    /// version words them differently, but it is also how a forgery shows that has been sealed again.
    pub fn unconfirmed(&self) -> Vec<&'static str> {
        let differs =
            |(name, content): &(&str, Vec<u8>)| self.manifest.files.get(*name) != Some(&Listed::of(content));
        extracts::all(&self.dossier).into_iter().filter(differs).map(|(name, _)| name).collect()
    }
}

/// All that a later format is sure to share with this one.
#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

/// `length` is the file's, or 0 for a pipe.
pub fn verify(source: impl Read, length: u64) -> Result<Verified, Refusal> {
    let (text, mut files, strays) = split(archive::read(source, length)?)?;
    let sealed = files.remove(SEAL);
    let digest = Digest::of(&text);
    let unreadable = |error| Flaw::of(MANIFEST, format_args!("it cannot be read: {error}"));
    match serde_json::from_slice::<Versioned>(&text).map_err(unreadable)?.format {
        0 => return Err(Flaw::of(MANIFEST, "there is no format 0").into()),
        format if format > FORMAT.into() => {
            let why =
                format!("it is in bundle format {format}, and this ekslift reads up to format {FORMAT}");
            return Err(Refusal::Newer { why, digest });
        }
        _ => {}
    }
    let manifest: Manifest = serde_json::from_slice(&text).map_err(unreadable)?;
    sound(against_manifest(&manifest, &files, &strays))?;
    let (dossier, chain) = replay(&manifest, &files, digest)?;
    sound(against_journal(&manifest, &dossier))?;
    let verified = Verified { manifest, digest, dossier };
    against_seal(&verified, &chain, sealed)?;
    Ok(verified)
}

fn against_seal(verified: &Verified, chain: &Chain, sealed: Option<Vec<u8>>) -> Result<(), Flaw> {
    let sealed = sealed.ok_or_else(|| Flaw::of(SEAL, "it is missing"))?;
    if sealed == seal::of(chain, verified.digest).map_err(Flaw::whole)? {
        return Ok(());
    }
    let suspects = match verified.unconfirmed() {
        none if none.is_empty() => String::new(),
        names => format!("; the journal does not give this {}", all_of(names)),
    };
    Err(Flaw::of(MANIFEST, format_args!("it or {SEAL} has been changed since the export{suspects}")))
}

fn sound(flaws: Vec<Flaw>) -> Result<(), Refusal> {
    if flaws.is_empty() { Ok(()) } else { Err(Refusal::Flawed(flaws)) }
}

/// The manifest, the files in its folder by their paths from there, and the names of any others.
fn split(mut all: Files) -> Result<(Vec<u8>, Files, Vec<String>), Flaw> {
    let folders = all.keys().filter_map(|path| path.strip_suffix(MANIFEST));
    let folder =
        folders.filter(|folder| folder.is_empty() || folder.ends_with('/')).min_by_key(|folder| folder.len());
    let folder =
        folder.ok_or_else(|| Flaw::of(MANIFEST, "it is missing, so this is no evidence bundle"))?.to_owned();
    let text = all.remove(&format!("{folder}{MANIFEST}")).unwrap_or_default();
    let (mut files, mut strays) = (Files::new(), Vec::new());
    for (path, content) in all {
        match path.strip_prefix(&folder) {
            Some(inner) => _ = files.insert(inner.into(), content),
            None => strays.push(path),
        }
    }
    Ok((text, files, strays))
}

fn against_manifest(manifest: &Manifest, files: &Files, strays: &[String]) -> Vec<Flaw> {
    let listed = manifest.files.iter().filter_map(|(path, listed)| match files.get(path) {
        None => Some(Flaw::of(path, "it is missing")),
        Some(content) => (Listed::of(content) != *listed).then(|| Flaw::of(path, "it has been changed")),
    });
    let added = files.keys().filter(|path| !manifest.files.contains_key(*path)).chain(strays);
    listed.chain(added.map(|path| Flaw::of(path, "it has been added"))).collect()
}

fn replay(manifest: &Manifest, files: &Files, digest: Digest) -> Result<(Dossier, Chain), Refusal> {
    let journal = files.get(JOURNAL).ok_or_else(|| Flaw::of(JOURNAL, "it is missing"))?;
    // A later version may write events that this one does not know, within the same format.
    let not_understood = |error| match manifest.ekslift == env!("CARGO_PKG_VERSION") {
        true => Flaw::whole(error).into(),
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
        return Err(Flaw::of(JOURNAL, problem).into());
    }

    let by_digest: BTreeMap<_, _> =
        manifest.files.iter().map(|(path, listed)| (listed.sha256, path)).collect();
    let read = |digest: &Digest| files.get(*by_digest.get(digest)?).cloned();
    let records = chain.records().map_err(not_understood)?;
    let mut dossier = Dossier::of(records, manifest.subject.state == State::Running, read)
        .map_err(|error| Flaw::of(JOURNAL, error))?;
    dossier.head = chain.head();
    dossier.undone_by = manifest.undone_by.clone();
    Ok((dossier, chain))
}

/// Catches a file that was changed along with its line in the manifest.
fn against_journal(manifest: &Manifest, dossier: &Dossier) -> Vec<Flaw> {
    let evidence = &dossier.run.evidence;
    let named: BTreeMap<_, _> = manifest::evidence_paths(evidence).into_iter().zip(evidence).collect();
    let mut flaws = Vec::new();
    for (path, item) in &named {
        match manifest.files.get(path) {
            None if manifest.lost.contains(path) => {}
            None => flaws.push(Flaw::of(path, "it is missing, though the journal names it")),
            Some(listed) if listed.sha256 == item.digest => {}
            Some(_) => flaws.push(Flaw::of(path, "it is not what the journal recorded")),
        }
    }
    let is_expected = |path: &&String| {
        *path == JOURNAL || extracts::NAMES.contains(&path.as_str()) || named.contains_key(*path)
    };
    let unnamed = manifest.files.keys().chain(&manifest.lost).filter(|path| !is_expected(path));
    flaws.extend(unnamed.map(|path| Flaw::of(path, "the journal does not name it")));
    let absent = extracts::NAMES.into_iter().filter(|name| !manifest.files.contains_key(*name));
    flaws.extend(absent.map(|name| Flaw::of(name, "it is missing, and every bundle has one")));
    if manifest.subject != Subject::of(dossier) {
        flaws.push(Flaw::of(MANIFEST, "it does not describe the run that the journal holds"));
    }
    flaws
}
