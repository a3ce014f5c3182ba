//! The whole record of a cluster's runs: a state directory's own, joined with the copies in the state store.
//!
//! The store has a folder for each cluster. In it, `runs/RUN/HASH.jsonl` has some of one directory's journal lines, up
//! to the line with that hash, and `evidence/DIGEST.gz` has one piece of evidence. A key follows from its content, so
//! holders never contend for one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ekslift_adapters::aws::Bucket;
use ekslift_adapters::store::{StateDir, evidence};
use ekslift_core::journal::{Record, merge};
use ekslift_model::aws::Identity;
use ekslift_model::journal::{Chain, Entry};
use ekslift_model::{ApiError, Digest, RunId};
use futures::{StreamExt, TryStreamExt, stream};

use crate::Error;
use crate::directories::identity_of;

const REQUESTS_AT_ONCE: usize = 16;

/// One cluster's folder in the state store, and the keys that it is known to hold.
pub struct StoreFolder {
    bucket: Bucket,
    folder: String,
    keys: BTreeSet<String>,
}

impl StoreFolder {
    pub async fn of(bucket: Bucket, cluster: &Identity) -> Result<Self, ApiError> {
        Self::open(bucket, format!("{}/{}/", cluster.label(), cluster.created())).await
    }

    /// The folder of the newest cluster with this label, for one that EKS no longer knows.
    pub async fn newest(bucket: Bucket, label: &str) -> Result<Self, ApiError> {
        let keys = bucket.list(label).await?;
        let created = keys.iter().filter_map(|key| key.split('/').nth(1)).max().unwrap_or("none");
        Self::open(bucket, format!("{label}/{created}/")).await
    }

    async fn open(bucket: Bucket, folder: String) -> Result<Self, ApiError> {
        let keys = bucket.list(&folder).await?;
        let keys = keys.iter().filter_map(|key| key.strip_prefix(&folder)).map(String::from).collect();
        Ok(Self { bucket, folder, keys })
    }

    /// Adds whatever the directory has and the store lacks. Evidence goes before the records that name it.
    pub async fn fill_from(&mut self, dir: &StateDir) -> Result<(), Error> {
        for (run, head) in dir.heads()? {
            if self.keys.contains(&lines_key(&run, &head)) {
                continue;
            }
            let chain = dir.chain(&run)?;
            let digests = dir.evidence_digests()?;
            let missing = digests.iter().filter(|digest| !self.keys.contains(&evidence_key(digest)));
            // A piece that is damaged here has been reported, and must not hold up the journal.
            let pieces = missing
                .filter_map(|it| Some((evidence_key(it), evidence::pack(&dir.evidence(it).ok()?).ok()?)));
            self.add(pieces.collect()).await?;

            let is_kept = |entry: &Entry| self.keys.contains(&lines_key(&run, &entry.hash));
            let new = chain.entries().rsplit(is_kept).next().unwrap_or_default();
            let lines = new
                .last()
                .map(|last| (lines_key(&run, &last.hash), new.iter().flat_map(Entry::line).collect()));
            self.add(Vec::from_iter(lines)).await?;
        }
        Ok(())
    }

    async fn add(&mut self, objects: Vec<(String, Vec<u8>)>) -> Result<(), ApiError> {
        let (bucket, folder) = (&self.bucket, &self.folder);
        let add = |(key, bytes): (String, Vec<u8>)| async move {
            bucket.add(&format!("{folder}{key}"), bytes).await.map(|()| key)
        };
        let mut added = stream::iter(objects).map(add).buffer_unordered(REQUESTS_AT_ONCE);
        while let Some(key) = added.try_next().await? {
            self.keys.insert(key);
        }
        Ok(())
    }

    async fn get(&self, keys: Vec<String>) -> Result<Vec<Vec<u8>>, ApiError> {
        let get = |key: String| async move { self.bucket.get(&format!("{}{key}", self.folder)).await };
        stream::iter(keys).map(get).buffered(REQUESTS_AT_ONCE).try_collect().await
    }

    fn runs(&self) -> impl Iterator<Item = RunId> {
        self.keys
            .iter()
            .filter_map(|key| key.strip_prefix("runs/")?.split_once('/'))
            .map(|(run, _)| RunId::new(run))
    }

    /// Every line of the run that any directory has added. A line that is damaged or missing is an error.
    async fn entries(&self, run: &RunId) -> Result<Vec<Entry>, Error> {
        let folder = format!("runs/{run}/");
        let keys: Vec<_> = self.keys.iter().filter(|key| key.starts_with(&folder)).cloned().collect();
        let mut entries = Vec::new();
        for (key, bytes) in keys.iter().zip(self.get(keys.clone()).await?) {
            for line in bytes.split_inclusive(|byte| *byte == b'\n') {
                let entry = Entry::parse(line, Path::new(key))?.filter(|entry| entry.place.run == *run);
                entries.push(entry.ok_or_else(|| damaged(format!("{}{key} is damaged", self.folder)))?);
            }
        }
        Ok(entries)
    }
}

fn lines_key(run: &RunId, last: &Digest) -> String {
    format!("runs/{run}/{last}.jsonl")
}

fn evidence_key(digest: &Digest) -> String {
    format!("evidence/{digest}.gz")
}

fn damaged(problem: String) -> Error {
    let hint = "restore it from the bucket's earlier versions; `--local` reads this state folder alone";
    Error::bad_input(format!("in the state store, {problem}"), hint)
}

/// The runs of one cluster, from a state directory and, if there is one, the state store.
pub struct Archive {
    pub dir: StateDir,
    pub store: Option<StoreFolder>,
}

impl Archive {
    /// Oldest first.
    pub fn runs(&self) -> Result<Vec<RunId>, Error> {
        let own = self.dir.runs()?;
        let Some(store) = &self.store else { return Ok(own) };
        // Between directories, only the time in a run's id gives the order.
        Ok(BTreeSet::from_iter(own.into_iter().chain(store.runs())).into_iter().collect())
    }

    /// The run's journal. If several directories have held the run, theirs are joined and sealed afresh.
    pub async fn chain(&self, run: &RunId) -> Result<Chain, Error> {
        let own = self.dir.chain(run)?;
        let Some(store) = &self.store else { return Ok(own) };
        let entries = store.entries(run).await?.into_iter().chain(own.entries().iter().cloned());
        let mut chains = Chain::branches(entries, Path::new("the state store"));
        if chains.iter().any(|chain| chain.length() == 0) {
            return Err(damaged(format!("part of the journal of run {run} is missing")));
        }
        if let [_] = &chains[..] {
            return Ok(chains.remove(0));
        }
        let journals: Vec<Vec<Record>> = chains.iter().map(Chain::records).collect::<Result<_, _>>()?;
        Ok(Chain::seal(run, &merge(&journals))?)
    }

    /// The evidence that the directory lacks and the store has.
    pub async fn fetch(
        &self,
        wanted: impl Iterator<Item = Digest>,
    ) -> Result<BTreeMap<Digest, Vec<u8>>, Error> {
        let Some(store) = &self.store else { return Ok(BTreeMap::new()) };
        let is_elsewhere =
            |it: &Digest| store.keys.contains(&evidence_key(it)) && self.dir.evidence(it).is_err();
        let wanted: BTreeSet<_> = wanted.filter(is_elsewhere).collect();
        let packed = store.get(wanted.iter().map(evidence_key).collect()).await?;
        Ok(wanted
            .into_iter()
            .zip(packed)
            .filter_map(|(it, packed)| Some((it, evidence::unpack(&it, &packed)?)))
            .collect())
    }
}

/// Copies a directory to the store. `store` keeps the store's listing from one call to the next.
pub(super) async fn copy(
    dir: &StateDir,
    bucket: &Bucket,
    store: &mut Option<StoreFolder>,
) -> Result<(), Error> {
    let store = match (store, identity_of(dir)) {
        (Some(store), _) => store,
        (none, Some(cluster)) => none.insert(StoreFolder::of(bucket.clone(), &cluster).await?),
        (_, None) => return Ok(()),
    };
    store.fill_from(dir).await
}
