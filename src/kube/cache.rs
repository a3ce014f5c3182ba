//! One large kind, listed in pages and then kept up to date by a watch.
//!
//! The watch never recovers by itself. On any trouble it empties the cache, so that the next read
//! lists again and either gets the truth or reports why not.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ::kube::core::WatchEvent;
use futures::StreamExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::task::AbortHandle;

use super::Api;
use super::api::escaped;
use super::objects::Kind;
use crate::model::{Failure, FailureKind, Shared};

const PAGE: usize = 500;

pub struct Cache<K: Kind> {
    api: Api,
    /// How long each watch request lasts. `None` for a command that looks only once.
    watch_for: Option<Duration>,
    contents: Slot<K>,
    missed: Missed<K>,
}

/// The latest deletions that were news, with when they were seen. They outlast a new list.
type Missed<K> = Arc<Mutex<VecDeque<(Timestamp, <K as Kind>::Model)>>>;
const MOST_MISSED: usize = 32;

type Slot<K> = Arc<Mutex<Option<Contents<K>>>>;

struct Contents<K: Kind> {
    objects: Shared<K::Key, K::Model>,
    /// The versions that our own writes returned. The watch lags them, and must not turn them back.
    written: BTreeMap<K::Key, u64>,
    watch: Option<AbortHandle>,
}

impl<K: Kind> Drop for Contents<K> {
    fn drop(&mut self) {
        self.watch.iter().for_each(AbortHandle::abort);
    }
}

impl<K: Kind> Drop for Cache<K> {
    fn drop(&mut self) {
        self.forget();
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K: Kind> Cache<K> {
    pub fn new(api: &Api, watch_for: Option<Duration>) -> Self {
        Self { api: api.clone(), watch_for, contents: Arc::default(), missed: Arc::default() }
    }

    pub async fn read(&self) -> Result<Shared<K::Key, K::Model>, Failure> {
        if let Some(contents) = &*lock(&self.contents) {
            return Ok(contents.objects.clone());
        }
        let (objects, version) = list::<K>(&self.api, "").await?;
        let objects = Arc::new(objects);
        // Held until the contents are in, so that the watch cannot find the slot empty.
        let mut slot = lock(&self.contents);
        let watch = self.watch_for.zip(version).map(|(period, version)| {
            tokio::spawn(keep_current::<K>(
                self.api.clone(),
                self.contents.clone(),
                self.missed.clone(),
                version,
                period,
            ))
            .abort_handle()
        });
        if watch.is_some() || self.watch_for.is_none() {
            *slot = Some(Contents { objects: objects.clone(), written: BTreeMap::new(), watch });
        }
        Ok(objects)
    }

    pub fn missed(&self) -> Vec<(Timestamp, K::Model)> {
        lock(&self.missed).iter().cloned().collect()
    }

    pub fn forget(&self) {
        *lock(&self.contents) = None;
    }

    /// Takes in an object that was just written or fetched, so that the next decision sees it.
    pub fn remember(&self, object: K) {
        let Some(contents) = &mut *lock(&self.contents) else { return };
        let (key, version) = (object.key(), object.meta().resource_version.parse());
        contents.store(object);
        contents.written.extend(version.ok().map(|version| (key, version)));
    }
}

impl<K: Kind> Contents<K> {
    fn store(&mut self, object: K) {
        let key = object.key();
        let version = object.meta().resource_version.parse::<u64>().ok();
        if version.zip(self.written.get(&key)).is_none_or(|(version, written)| version >= *written) {
            self.written.remove(&key);
            Arc::make_mut(&mut self.objects).insert(key, object.into_model());
        }
    }
}

#[derive(Deserialize)]
struct Page<K> {
    metadata: PageMeta,
    items: Option<Vec<K>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: String,
}

/// Every object that `filter` selects, and the version to watch from. A missing CRD gives neither.
pub async fn list<K: Kind>(
    api: &Api,
    filter: &str,
) -> Result<(BTreeMap<K::Key, K::Model>, Option<String>), Failure> {
    let (call, path) = (format!("list {}", K::PLURAL), format!("{}/{}", K::GROUP, K::PLURAL));
    let mut objects = BTreeMap::new();
    let keep = |object: K| drop(objects.insert(object.key(), object.into_model()));
    match pages(api, &call, &path, filter, keep).await {
        Err(failure) if failure.kind == FailureKind::NotFound && K::OPTIONAL => Ok((objects, None)),
        version => Ok((objects, Some(version?))),
    }
}

/// Hands over each object of a list as its page arrives, and returns the version to watch from.
pub async fn pages<T: DeserializeOwned>(
    api: &Api,
    call: &str,
    path: &str,
    filter: &str,
    mut take: impl FnMut(T),
) -> Result<String, Failure> {
    let first = format!("{path}?limit={PAGE}{filter}");
    let mut path = first.clone();
    loop {
        let page: Page<T> = api.get(call, &path).await?;
        page.items.into_iter().flatten().for_each(&mut take);
        if page.metadata.r#continue.is_empty() {
            return Ok(page.metadata.resource_version);
        }
        path = format!("{first}&continue={}", escaped(&page.metadata.r#continue));
    }
}

async fn keep_current<K: Kind>(
    api: Api,
    slot: Slot<K>,
    missed: Missed<K>,
    mut version: String,
    period: Duration,
) {
    // The server ends each request after `period`. One that outlasts that has gone silent.
    let patience = period + (period / 4).max(Duration::from_secs(2));
    loop {
        let began = api.clock.elapsed();
        let ended = api.clock.within(patience, follow::<K>(&api, &slot, &missed, &mut version, period)).await;
        let cut_short = api.clock.elapsed().saturating_sub(began) < period / 2;
        if cut_short || !matches!(ended, Ok(Some(()))) {
            break;
        }
    }
    tracing::debug!(kind = K::PLURAL, "the watch has broken; the next read lists again");
    *lock(&slot) = None;
}

async fn follow<K: Kind>(
    api: &Api,
    slot: &Slot<K>,
    missed: &Missed<K>,
    version: &mut String,
    period: Duration,
) -> Option<()> {
    let path = format!(
        "{}/{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
        K::GROUP,
        K::PLURAL,
        period.as_secs(),
        escaped(version)
    );
    let mut events = pin!(api.watch::<K>(K::PLURAL, &path).await.ok()?);
    while let Some(event) = events.next().await {
        let mut slot = lock(slot);
        let contents = slot.as_mut()?;
        match event.ok()? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                version.clone_from(&object.meta().resource_version);
                contents.store(object);
            }
            WatchEvent::Deleted(object) => {
                version.clone_from(&object.meta().resource_version);
                Arc::make_mut(&mut contents.objects).remove(&object.key());
                if object.is_missed() {
                    let mut missed = lock(missed);
                    missed.truncate(MOST_MISSED);
                    missed.push_front((api.clock.now(), object.into_model()));
                }
            }
            WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
            WatchEvent::Error(_) => return None,
        }
    }
    Some(())
}
