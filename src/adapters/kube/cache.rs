//! A watch cache for one kind of object: listed in pages, then kept up to date by a watch.
//!
//! The watch never recovers by itself. On any error it empties the cache, so that the next read
//! lists again and either gets current data or reports the error.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ::kube::core::WatchEvent;
use ekslift_model::ApiError;
use ekslift_model::k8s::News;
use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::api::{Api, escaped};
use super::listing;
use super::objects::Kind;
use super::store::{CowStore, Store};

/// The timeout of a catch-up watch. The server sends a bookmark 2 s before a watch ends, so it comes in about 1 s.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);
/// Up to this many objects, listing again is quicker than waiting for a bookmark.
const MOST_TO_LIST_AGAIN: usize = 2 * listing::PAGE;
/// Stop trying catch-up watches after this many timeouts in a row. With an old etcd they always time out,
/// and they sometimes do when the watch reaches another API server than the one that gave the resourceVersion.
const MOST_SLOW_CATCH_UPS: u32 = 3;
const MOST_MISSED: usize = 32;
/// Caps the unread `News`. A runner takes it at every poll, but a command that only watches never does.
const MOST_NEWS: usize = 20_000;

/// A watch cache of all the objects of kind `K`, held in the collection `S`.
pub struct Cache<K: Kind, S = BTreeMap<<K as Kind>::Key, <K as Kind>::Model>> {
    /// How long each watch request lasts. `None` for a command that reads only once.
    watch_for: Option<Duration>,
    /// Held while listing, so that two readers share one list.
    listing: tokio::sync::Mutex<()>,
    /// How many catch-ups in a row have run out of time.
    slow_catch_ups: AtomicU32,
    watched: Arc<Watched<K, S>>,
}

struct Watched<K: Kind, S> {
    api: Api,
    contents: Mutex<Option<Contents<K, S>>>,
    /// The latest deleted objects for which `Kind::keeps_deletion` is true, with when each went. Kept across a new list.
    missed: Mutex<VecDeque<(Timestamp, K::Model)>>,
    /// The `News` that has not been taken yet, with when the watch first saw each item.
    news: Mutex<BTreeMap<News, Timestamp>>,
}

struct Contents<K: Kind, S> {
    objects: CowStore<K, S>,
    /// The resourceVersions that our own writes returned. The watch lags, and must not bring back older versions.
    written: BTreeMap<K::Key, u64>,
    /// The resourceVersion that the watch has reached, or 0 if that is not a number.
    reached: watch::Sender<u64>,
    watch: Option<AbortHandle>,
}

impl<K: Kind, S> Drop for Contents<K, S> {
    fn drop(&mut self) {
        self.watch.iter().for_each(AbortHandle::abort);
    }
}

impl<K: Kind, S> Drop for Cache<K, S> {
    fn drop(&mut self) {
        *lock(&self.watched.contents) = None;
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K: Kind, S: Store<K::Key, K::Model>> Cache<K, S> {
    pub fn new(api: &Api, watch_for: Option<Duration>) -> Self {
        let (contents, missed, news) = Default::default();
        let watched = Watched { api: api.clone(), contents, missed, news };
        let (listing, slow_catch_ups) = Default::default();
        Self { watch_for, listing, slow_catch_ups, watched: Arc::new(watched) }
    }

    /// The cached objects, or `None` if `read` would have to list them.
    pub fn if_cached(&self) -> Option<Arc<S>> {
        Some(lock(&self.watched.contents).as_mut()?.objects.lend())
    }

    pub async fn read(&self) -> Result<Arc<S>, ApiError> {
        let _only_lister = self.listing.lock().await;
        if let Some(objects) = self.if_cached() {
            return Ok(objects);
        }
        let mut store = S::default();
        let keep = |object: K| store.put(object.key(), object.into_model());
        let version = listing::each(&self.watched.api, "", keep).await?;
        let mut objects = CowStore::new(store);
        let lent = objects.lend();
        let reached = watch::Sender::new(version.as_ref().and_then(|it| it.parse().ok()).unwrap_or(0));
        // Hold the lock until the contents are stored, so that the new watch cannot find the slot empty.
        let mut slot = lock(&self.watched.contents);
        let watch = self.watch_for.zip(version).map(|(period, version)| self.watch(version, period, period));
        if watch.is_some() || self.watch_for.is_none() {
            *slot = Some(Contents { objects, written: BTreeMap::new(), reached, watch });
        }
        Ok(lent)
    }

    fn watch(&self, version: String, first: Duration, period: Duration) -> AbortHandle {
        tokio::spawn(self.watched.clone().keep_current(version, first, period)).abort_handle()
    }

    /// Ensures that the next read includes every change made before now.
    pub async fn confirm(&self) {
        if self.catch_up().await.is_none() {
            self.forget();
        }
    }

    /// Avoids a long list: asks for the current resourceVersion, and waits for a new watch to reach it.
    async fn catch_up(&self) -> Option<()> {
        let Watched { api, contents, .. } = &*self.watched;
        let slow = self.slow_catch_ups.load(Ordering::Relaxed);
        if slow >= MOST_SLOW_CATCH_UPS {
            return None;
        }
        let period = self.watch_for?;
        self.if_cached().filter(|objects| objects.len() > MOST_TO_LIST_AGAIN)?;
        let present: u64 = listing::present_version::<K>(api).await.ok()?.parse().ok()?;
        let mut progress = {
            let mut slot = lock(contents);
            let contents = slot.as_mut()?;
            let reached = Some(*contents.reached.borrow()).filter(|reached| *reached > 0)?;
            if reached < present {
                contents.watch.iter().for_each(AbortHandle::abort);
                contents.watch = Some(self.watch(reached.to_string(), CATCH_UP_TIMEOUT, period));
            }
            contents.reached.subscribe()
        };
        let caught_up = async { progress.wait_for(|reached| *reached >= present).await.ok().map(drop) };
        let caught_up = api.clock.within(CATCH_UP_TIMEOUT, caught_up).await;
        self.slow_catch_ups.store(if caught_up.is_ok() { 0 } else { slow + 1 }, Ordering::Relaxed);
        caught_up.ok()?
    }

    pub fn missed(&self) -> Vec<(Timestamp, K::Model)> {
        lock(&self.watched.missed).iter().cloned().collect()
    }

    pub fn take_news(&self) -> BTreeMap<News, Timestamp> {
        std::mem::take(&mut lock(&self.watched.news))
    }

    pub fn forget(&self) {
        *lock(&self.watched.contents) = None;
    }

    /// Caches an object that was just written or fetched, so that the next decision sees it.
    pub fn remember(&self, object: K) {
        let Some(contents) = &mut *lock(&self.watched.contents) else { return };
        let (key, version) = (object.key(), object.as_ref().resource_version.parse::<u64>().ok());
        // The watch is already past this version, and may have seen the object change again or be deleted.
        if version.is_some_and(|version| version <= *contents.reached.borrow()) {
            return;
        }
        contents.store(key.clone(), version, object.into_model());
        contents.written.extend(version.map(|version| (key, version)));
    }
}

impl<K: Kind, S: Store<K::Key, K::Model>> Contents<K, S> {
    fn store(&mut self, key: K::Key, version: Option<u64>, model: K::Model) {
        if version.zip(self.written.get(&key)).is_none_or(|(version, written)| version >= *written) {
            self.written.remove(&key);
            self.objects.change(key, Some(model));
        }
    }
}

impl<K: Kind, S: Store<K::Key, K::Model>> Watched<K, S> {
    async fn keep_current(self: Arc<Self>, mut version: String, first: Duration, later: Duration) {
        let (clock, mut period) = (&self.api.clock, first);
        loop {
            // The server ends each watch after `period`, so a watch that lasts longer has a dead connection.
            let (began, patience) = (clock.elapsed(), period + (period / 4).max(Duration::from_secs(2)));
            let ended = clock.within(patience, self.follow(&mut version, period)).await;
            let cut_short = clock.elapsed().saturating_sub(began) < period / 2;
            if cut_short || !matches!(ended, Ok(Some(()))) {
                break;
            }
            period = later;
        }
        tracing::debug!(kind = K::PLURAL, "the watch has broken; the next read lists again");
        *lock(&self.contents) = None;
    }

    async fn follow(&self, version: &mut String, period: Duration) -> Option<()> {
        let path = format!(
            "{}/{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            K::GROUP,
            K::PLURAL,
            period.as_secs(),
            escaped(version)
        );
        let mut events = pin!(self.api.watch::<K>(K::PLURAL, &path).await.ok()?);
        while let Some(event) = events.next().await {
            let (object, is_gone) = match event.ok()? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (Some(object), false),
                WatchEvent::Deleted(object) => (Some(object), true),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    (None, false)
                }
                WatchEvent::Error(_) => return None,
            };
            object.iter().for_each(|object| version.clone_from(&object.as_ref().resource_version));
            self.take(object, is_gone, version.parse().ok())?;
        }
        Some(())
    }

    fn take(&self, object: Option<K>, is_gone: bool, version: Option<u64>) -> Option<()> {
        let mut slot = lock(&self.contents);
        let contents = slot.as_mut()?;
        // The watch that this one replaces may have delivered the event already.
        if version.is_some_and(|version| version <= *contents.reached.borrow()) {
            return Some(());
        }
        if let Some(object) = object {
            let (key, keeps_deletion, model) = (object.key(), object.keeps_deletion(), object.into_model());
            if let Some(news) = K::news(&model, is_gone) {
                let mut kept = lock(&self.news);
                if kept.len() < MOST_NEWS {
                    kept.entry(news).or_insert(self.api.clock.now());
                }
            }
            if !is_gone {
                contents.store(key, version, model);
            } else {
                contents.objects.change(key, None);
                if keeps_deletion {
                    let mut missed = lock(&self.missed);
                    missed.truncate(MOST_MISSED);
                    missed.push_front((self.api.clock.now(), model));
                }
            }
        }
        contents.reached.send_replace(version.unwrap_or(0));
        Some(())
    }
}
