//! A cluster's state directory: its layout, its lock, and what any process may read without the lock.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ekslift_model::journal::{Chain, During, MIB, Result, StoreError};
use ekslift_model::upgrade::RecordedWaiver;
use ekslift_model::{Digest, RunId, clock};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::document::Document;
use super::head::Head;
use super::mirror::Mirror;
use super::{Store, database, document, evidence, files, reconcile};
use crate::aws::ApiServerAccess;

/// Room for a few of sled's 512 KiB segments and a run's records.
const FREE_SPACE_FLOOR: u64 = 4 * MIB;

/// A cluster's state directory. Its reads never open sled and create nothing, so they work beside a live runner.
#[derive(Clone, Debug)]
pub struct StateDir {
    path: PathBuf,
}

impl StateDir {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The directories in `root` whose names say that they may be for a cluster of this name.
    pub fn all_named(root: &Path, cluster: &str) -> Result<Vec<Self>> {
        let is_named = |path: &PathBuf| path.is_dir() && files::name(path).split('.').next() == Some(cluster);
        let mut paths: Vec<_> = files::list(root)?.into_iter().filter(is_named).collect();
        paths.sort();
        Ok(paths.into_iter().map(Self::new).collect())
    }

    /// Moves the directory into `parent` as `name`, with a number after it if that is taken.
    pub fn move_to(&self, parent: &Path, name: &str) -> Result<Self> {
        files::make_dir(parent)?;
        let numbered = (2..).map(|number| parent.join(format!("{name}.{number}")));
        let path = std::iter::once(parent.join(name))
            .chain(numbered)
            .find(|path| !path.exists())
            .unwrap_or_default();
        files::rename(&self.path, &path)?;
        Ok(Self::new(path))
    }

    /// Takes the lock, and repairs whatever needs it.
    pub fn open(&self) -> Result<Store> {
        files::make_dir(&self.path)?;
        let lock = self.lock()?;
        files::remove_tree(&self.scratch_dir())?;
        self.require_space()?;
        self.wait_for_sled()?;
        Ok(Store::new(self.clone(), reconcile::reconcile(self)?, lock))
    }

    /// Whether a runner holds the lock. The kernel drops the lock when its holder dies, so this is never stale.
    pub fn runner_alive(&self) -> bool {
        File::open(self.lock_file())
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The ids of all runs, in the order in which they were started.
    pub fn runs(&self) -> Result<Vec<RunId>> {
        let mut ordinals: BTreeMap<_, _> =
            self.head_if_sound()?.runs.into_iter().map(|(run, tip)| (run, tip.ordinal)).collect();
        for mirror in Mirror::all(&self.runs_dir())? {
            if !ordinals.contains_key(mirror.run()) {
                let first = mirror.lines()?.into_iter().flatten().next();
                ordinals.extend(first.map(|entry| (entry.place.run, entry.place.ordinal)));
            }
        }
        let mut runs: Vec<_> = ordinals.keys().cloned().collect();
        runs.sort_by_key(|run| ordinals.get(run));
        Ok(runs)
    }

    pub fn records<R: DeserializeOwned>(&self, run: &RunId) -> Result<Vec<R>> {
        self.chain(run)?.records()
    }

    /// A run's first record, without reading the rest.
    pub fn first_record<R: DeserializeOwned>(&self, run: &RunId) -> Result<Option<R>> {
        let mirror = self.mirror(run)?;
        mirror.first()?.map(|entry| entry.record(&mirror.path)).transpose()
    }

    /// The hash of each run's last record.
    pub fn heads(&self) -> Result<Vec<(RunId, Digest)>> {
        Ok(self.head_if_sound()?.runs.into_iter().map(|(run, tip)| (run, tip.sha256)).collect())
    }

    /// Reads a run's journal from the mirror. A torn last line is left out, since a runner may be writing it now.
    pub fn chain(&self, run: &RunId) -> Result<Chain> {
        // The head is written after the mirror, so it is read first.
        let acknowledged = self.head_if_sound()?.records(run);
        let mirror = self.mirror(run)?;
        let lines = mirror.lines()?;
        let expected = acknowledged.max(lines.len() as u64);
        let chain = Chain::of(lines, &mirror.path);
        let next = chain.length() + 1;
        if next < expected {
            let cause = format_args!("record {next} of {expected} is damaged or missing");
            return Err(StoreError::unreadable(&mirror.path, cause));
        }
        Ok(chain)
    }

    pub fn status<S: DeserializeOwned>(&self) -> Result<Option<S>> {
        document::read(&self.status_file())
    }

    /// Whether the status file covers the whole journal. A runner can die after a record, before updating the status.
    pub fn status_is_current(&self) -> bool {
        let filed = Document::<IgnoredAny>::read(&self.status_file()).unwrap_or_default();
        let then = filed.and_then(|filed| filed.journal_bytes);
        self.journal_bytes().is_ok_and(|now| then == Some(now))
    }

    pub(super) fn journal_bytes(&self) -> Result<u64> {
        files::tree_size(&self.runs_dir())
    }

    pub fn evidence(&self, digest: &Digest) -> Result<Vec<u8>> {
        let path = self.evidence_file(digest);
        let packed = files::read(&path)?.ok_or_else(|| StoreError::unreadable(&path, "it is missing"))?;
        evidence::unpack(digest, &packed)
            .ok_or_else(|| StoreError::unreadable(&path, "its contents do not match its digest"))
    }

    /// The digests of all the evidence that is kept here.
    pub fn evidence_digests(&self) -> Result<Vec<Digest>> {
        let paths = files::list(&self.evidence_dir())?;
        Ok(paths.iter().filter_map(|path| files::name(path).strip_suffix(".gz")?.parse().ok()).collect())
    }

    /// Keeps the API server's address and CAs, so that a halt can reach the cluster while EKS does not answer.
    pub fn keep_api_server(&self, access: &ApiServerAccess) -> Result<()> {
        replace_unlocked(&self.api_server_file(), access)
    }

    pub fn api_server(&self) -> Result<Option<ApiServerAccess>> {
        document::read(&self.api_server_file())
    }

    /// Replaces any earlier request.
    pub fn request_halt<H: Serialize>(&self, request: &H) -> Result<()> {
        files::make_dir(&self.path)?;
        replace_unlocked(&self.halt_file(), request)
    }

    pub fn halt_request<H: DeserializeOwned>(&self) -> Result<Option<H>> {
        document::read(&self.halt_file())
    }

    pub fn clear_halt(&self) -> Result<()> {
        files::remove(&self.halt_file())
    }

    /// Replaces any waiver with the same key. Each waiver has its own file, so two people can add waivers at once.
    pub fn keep_waiver(&self, waiver: &RecordedWaiver) -> Result<()> {
        files::make_dir(&self.waivers_dir())?;
        replace_unlocked(&self.waiver_file(&waiver.key()), waiver)
    }

    pub fn remove_waiver(&self, key: &str) -> Result<()> {
        files::remove(&self.waiver_file(key))
    }

    pub fn waivers<W: DeserializeOwned>(&self) -> Result<Vec<W>> {
        let paths = files::list(&self.waivers_dir())?;
        let whole = paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        whole.filter_map(|path| document::read(path).transpose()).collect()
    }

    /// Readers can do without the head, which only helps them to notice damage.
    fn head_if_sound(&self) -> Result<Head> {
        match Head::read(&self.head_file()) {
            Err(StoreError::Unreadable { .. }) => Ok(Head::default()),
            head => head.map(Option::unwrap_or_default),
        }
    }

    /// The lock file is never removed, because a second runner could then lock a new file of the same name.
    fn lock(&self) -> Result<File> {
        let path = self.lock_file();
        let file = File::options().create(true).append(true).open(&path).during("open", &path)?;
        self.take_lock(&file, &path)?;
        Ok(file)
    }

    /// sled's own lock still shows a live runner after someone has deleted `run.lock`.
    fn wait_for_sled(&self) -> Result<()> {
        let path = database::log_file(&self.sled_dir());
        let Ok(file) = File::open(&path) else { return Ok(()) };
        self.take_lock(&file, &path)?;
        file.unlock().during("unlock", &path)
    }

    /// Tries for two seconds: `runner_alive` holds a lock for a moment, and sled can release one late.
    fn take_lock(&self, file: &File, path: &Path) -> Result<()> {
        for _ in 0..100 {
            match file.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) => clock::block_for(Duration::from_millis(20)),
                Err(TryLockError::Error(cause)) => return Err(StoreError::io("lock", path, cause)),
            }
        }
        Err(StoreError::Locked { path: self.path.clone() })
    }

    fn require_space(&self) -> Result<()> {
        // Opening inspects a scratch copy of sled.
        let needed = FREE_SPACE_FLOOR + files::tree_size(&self.sled_dir())?;
        if fs4::available_space(&self.path).during("measure the free space in", &self.path)? < needed {
            return Err(StoreError::DiskFull { path: self.path.clone(), needed: Some(needed) });
        }
        Ok(())
    }
}

/// Replaces a file without the lock. Two processes may write at once, so each uses its own temporary file.
fn replace_unlocked(path: &Path, content: &impl Serialize) -> Result<()> {
    let draft = path.with_added_extension(format!("{}.tmp", uuid::Uuid::new_v4()));
    files::replace_through(&draft, path, &Document::of(content).encode(path)?)
}

/// The paths within the state directory.
impl StateDir {
    fn lock_file(&self) -> PathBuf {
        self.path.join("run.lock")
    }

    fn halt_file(&self) -> PathBuf {
        self.path.join("halt.json")
    }

    fn api_server_file(&self) -> PathBuf {
        self.path.join("api-server.json")
    }

    fn waivers_dir(&self) -> PathBuf {
        self.path.join("waivers")
    }

    fn waiver_file(&self, key: &str) -> PathBuf {
        self.waivers_dir().join(format!("{}.json", Digest::of(key.as_bytes())))
    }

    pub(super) fn status_file(&self) -> PathBuf {
        self.path.join("status.json")
    }

    pub(super) fn head_file(&self) -> PathBuf {
        self.path.join("head.json")
    }

    pub(super) fn sled_dir(&self) -> PathBuf {
        self.path.join("sled")
    }

    pub(super) fn scratch_dir(&self) -> PathBuf {
        self.path.join("sled.tmp")
    }

    pub(super) fn runs_dir(&self) -> PathBuf {
        self.path.join("runs")
    }

    pub(super) fn mirror(&self, run: &RunId) -> Result<Mirror> {
        Mirror::of(&self.runs_dir(), run)
    }

    pub(super) fn evidence_dir(&self) -> PathBuf {
        self.path.join("evidence")
    }

    pub(super) fn evidence_file(&self, digest: &Digest) -> PathBuf {
        self.evidence_dir().join(format!("{digest}.gz"))
    }

    pub(super) fn damaged_dir(&self) -> PathBuf {
        self.path.join("damaged")
    }
}
