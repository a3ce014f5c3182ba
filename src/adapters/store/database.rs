//! All contact with sled, and the guards that it needs.
//!
//! sled's `flush` does not fsync, it overwrites damage that it finds on opening, and after damage or a
//! failed write it can panic or wait for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Once, mpsc};
use std::time::Duration;
use std::{io, panic, thread};

use ekslift_model::journal::{During, Entry, MIB, Result, StoreError};
use ekslift_model::{Digest, RunId};

use super::files;

const INSPECT_WITHIN: Duration = Duration::from_secs(60);
const CLOSE_WITHIN: Duration = Duration::from_secs(2);

/// Everything in a database, as it is stored.
#[derive(Default, PartialEq)]
pub struct Contents {
    journal: BTreeMap<Vec<u8>, Vec<u8>>,
    evidence: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Contents {
    /// The undamaged entries, in order within each run.
    pub fn entries(&self, source: &Path) -> Result<Vec<Entry>> {
        self.journal.values().filter_map(|line| Entry::parse(line, source).transpose()).collect()
    }

    pub fn evidence(&self) -> impl Iterator<Item = (Digest, &[u8])> {
        self.evidence
            .iter()
            .filter_map(|(key, packed)| Some((str::from_utf8(key).ok()?.parse().ok()?, &**packed)))
    }

    pub fn add_entry(&mut self, entry: &Entry) {
        self.journal.insert(entry_key(entry), entry.line());
    }

    pub fn add_evidence(&mut self, digest: &Digest, packed: Vec<u8>) {
        self.evidence.insert(digest.to_string().into_bytes(), packed);
    }

    pub fn is_empty(&self) -> bool {
        self.journal.is_empty() && self.evidence.is_empty()
    }
}

fn run_prefix(run: &RunId) -> Vec<u8> {
    format!("{run}/").into_bytes()
}

fn entry_key(entry: &Entry) -> Vec<u8> {
    [run_prefix(&entry.place.run), entry.place.sequence.to_be_bytes().into()].concat()
}

/// The file that sled appends to, and locks while it is open.
pub fn log_file(path: &Path) -> PathBuf {
    path.join("db")
}

/// The result of reading a scratch copy of the sled database.
pub enum Inspection {
    Missing,
    Broken { cause: String },
    Read(Contents),
}

/// Reads a scratch copy, because opening a damaged database would let sled overwrite it.
pub fn inspect(path: &Path, scratch: &Path) -> Result<Inspection> {
    if !path.exists() {
        return Ok(Inspection::Missing);
    }
    if !path.is_dir() {
        return Ok(Inspection::Broken { cause: "it is not a folder".into() });
    }
    let outcome = files::copy_tree(path, scratch).map(|()| {
        let scratch = scratch.to_owned();
        run_with_timeout(INSPECT_WITHIN, move || Trees::open(&scratch)?.contents())
    });
    files::remove_tree(scratch)?;
    match outcome?.during("read", path) {
        Ok(contents) => Ok(Inspection::Read(contents)),
        Err(StoreError::Io { cause, .. }) => Ok(Inspection::Broken { cause: cause.to_string() }),
        Err(disk_full) => Err(disk_full),
    }
}

struct Trees {
    journal: sled::Tree,
    evidence: sled::Tree,
    db: sled::Db,
}

impl Trees {
    fn open(path: &Path) -> sled::Result<Self> {
        // No background flusher: every write is flushed here, where its failure is seen.
        let db = sled::Config::new().path(path).cache_capacity(16 * MIB).flush_every_ms(None).open()?;
        Ok(Self { journal: db.open_tree("journal")?, evidence: db.open_tree("evidence")?, db })
    }

    fn contents(&self) -> sled::Result<Contents> {
        let all = |tree: &sled::Tree| -> sled::Result<_> {
            tree.iter().map(|pair| pair.map(|(key, value)| (key.to_vec(), value.to_vec()))).collect()
        };
        Ok(Contents { journal: all(&self.journal)?, evidence: all(&self.evidence)? })
    }
}

/// An open sled database of the journal and its evidence, synced to disk after each write.
pub struct Database {
    path: PathBuf,
    /// `None` only while closing.
    trees: Option<Trees>,
    synced_blobs: BTreeSet<PathBuf>,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        files::make_dir(path)?;
        let trees = guarded(|| Trees::open(path)).during("open", path)?;
        let mut database = Self { path: path.into(), trees: Some(trees), synced_blobs: BTreeSet::new() };
        database.commit(|_| Ok(()))?;
        files::list(path)?.iter().try_for_each(|file| files::sync_if_present(file))?;
        files::sync(path)?;
        Ok(database)
    }

    pub fn fill(&mut self, contents: Contents) -> Result<()> {
        self.commit(|trees| {
            for (tree, pairs) in [(&trees.journal, contents.journal), (&trees.evidence, contents.evidence)] {
                pairs.into_iter().try_for_each(|(key, value)| tree.insert(key, value).map(drop))?;
            }
            Ok(())
        })
    }

    pub fn append(&mut self, entry: &Entry) -> Result<()> {
        self.commit(|trees| trees.journal.insert(entry_key(entry), entry.line()).map(drop))
    }

    /// Writes nothing if the evidence is already there.
    pub fn keep_evidence(&mut self, digest: &Digest, packed: &[u8]) -> Result<()> {
        let key = digest.to_string();
        self.commit(|trees| match trees.evidence.contains_key(&key)? {
            true => Ok(()),
            false => trees.evidence.insert(&key, packed).map(drop),
        })
    }

    /// One item for each stored record: `None` where it is damaged.
    pub fn lines(&self, run: &RunId) -> Result<Vec<Option<Entry>>> {
        let lines: Vec<_> =
            self.with("read", |trees| trees.journal.scan_prefix(run_prefix(run)).values().collect())?;
        lines.iter().map(|line| Entry::parse(line, &self.path)).collect()
    }

    fn with<T>(&self, action: &'static str, work: impl FnOnce(&Trees) -> sled::Result<T>) -> Result<T> {
        let trees = self.trees.as_ref().ok_or_else(|| io::Error::other("it is closed"));
        trees.and_then(|trees| guarded(|| work(trees))).during(action, &self.path)
    }

    /// Writes, flushes and fsyncs. This relies on the names of sled's files, which is why sled's version is pinned.
    fn commit(&mut self, write: impl FnOnce(&Trees) -> sled::Result<()>) -> Result<()> {
        self.with("write to", |trees| write(trees).and_then(|()| trees.db.flush()))?;
        let blobs_dir = self.path.join("blobs");
        let blobs: BTreeSet<_> = files::list(&blobs_dir)?.into_iter().collect();
        if blobs != self.synced_blobs {
            blobs.difference(&self.synced_blobs).try_for_each(|blob| files::sync_if_present(blob))?;
            files::sync(&blobs_dir)?;
            self.synced_blobs = blobs;
        }
        files::sync(&log_file(&self.path))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // Closing flushes, and a flush never returns once sled has failed to write a blob.
        let trees = self.trees.take();
        let close = move || {
            drop(trees);
            Ok(())
        };
        if let Err(error) = run_with_timeout(CLOSE_WITHIN, close) {
            tracing::debug!(%error, "sled did not close; every acknowledged write was already synced");
        }
    }
}

/// Runs `work` on its own thread, which is abandoned if it takes longer than `limit`.
fn run_with_timeout<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> sled::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(guarded(work))))?;
    receiver
        .recv_timeout(limit)
        .map_err(|_| io::Error::other(format!("sled gave no answer within {} s", limit.as_secs())))?
}

/// Turns sled's errors and panics into I/O errors.
fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> io::Result<T> {
    keep_sled_panics_off_the_terminal();
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) => Err(error),
        Ok(Err(sled::Error::Corruption { .. })) => Err(io::Error::other("sled found corrupted data")),
        Ok(Err(error)) => Err(io::Error::other(error.to_string())),
        Err(_) => Err(io::Error::other("sled panicked")),
    }
}

/// sled's panics are reported as errors, and a backtrace beside a successful repair would only alarm the user.
fn keep_sled_panics_off_the_terminal() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(place) if place.file().contains("/sled-0.") => tracing::debug!(%info, "sled panicked"),
            _ => report(info),
        }));
    });
}
