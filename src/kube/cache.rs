//! One large kind, listed in pages and then kept up to date by a watch.
//!
//! The watch never recovers by itself. On any trouble it empties the cache, so that the next read
//! lists again and either gets the truth or reports why not.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ::kube::core::WatchEvent;
use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::api::escaped;
use super::objects::Kind;
use super::shelf::{Shelf, Stock};
use super::{Api, listing};
use crate::model::{Failure, News};

/// The server sends a bookmark 2 seconds before a watch ends, so one this short gets it in about 1.
const PROMPT: Duration = Duration::from_secs(3);
/// Up to here a list is quicker than that bookmark.
const MOST_TO_LIST_AGAIN: usize = 2 * listing::PAGE;
/// A server with an old etcd is always too slow. So is, now and then, the peer of the one that gave the version.
const MOST_SLOW_CATCH_UPS: u32 = 3;
const MOST_MISSED: usize = 32;
/// A runner takes the news at every look, but a command that only watches never does.
const MOST_NEWS: usize = 20_000;

pub struct Cache<K: Kind, S = BTreeMap<<K as Kind>::Key, <K as Kind>::Model>> {
    /// How long each watch request lasts. `None` for a command that looks only once.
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
    /// The latest deletions that were news, with when they were seen. They outlast a new list.
    missed: Mutex<VecDeque<(Timestamp, K::Model)>>,
    /// With when the watch first saw each, since they were last taken.
    news: Mutex<BTreeMap<News, Timestamp>>,
}

struct Contents<K: Kind, S> {
    objects: Stock<K, S>,
    /// The versions that our own writes returned. The watch lags them, and must not turn them back.
    written: BTreeMap<K::Key, u64>,
    /// The version that the watch has come to; 0 if it is no number.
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

impl<K: Kind, S: Shelf<K::Key, K::Model>> Cache<K, S> {
    pub fn new(api: &Api, watch_for: Option<Duration>) -> Self {
        let (contents, missed, news) = Default::default();
        let watched = Watched { api: api.clone(), contents, missed, news };
        let (listing, slow_catch_ups) = Default::default();
        Self { watch_for, listing, slow_catch_ups, watched: Arc::new(watched) }
    }

    /// What `read` would give, if that takes no request.
    pub fn at_hand(&self) -> Option<Arc<S>> {
        Some(lock(&self.watched.contents).as_mut()?.objects.lend())
    }

    pub async fn read(&self) -> Result<Arc<S>, Failure> {
        let _only_lister = self.listing.lock().await;
        if let Some(objects) = self.at_hand() {
            return Ok(objects);
        }
        let mut shelf = S::default();
        let keep = |object: K| shelf.put(object.key(), object.into_model());
        let version = listing::each(&self.watched.api, "", keep).await?;
        let mut objects = Stock::new(shelf);
        let lent = objects.lend();
        let reached = watch::Sender::new(version.as_ref().and_then(|it| it.parse().ok()).unwrap_or(0));
        // Held until the contents are in, so that the watch cannot find the slot empty.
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

    /// Sees to it that the next read has every change made before now.
    pub async fn confirm(&self) {
        if self.catch_up().await.is_none() {
            self.forget();
        }
    }

    /// Spares the server a long list: asks for its present version, and has a new watch come to that.
    async fn catch_up(&self) -> Option<()> {
        let Watched { api, contents, .. } = &*self.watched;
        let slow = self.slow_catch_ups.load(Ordering::Relaxed);
        let period = self.watch_for.filter(|_| slow < MOST_SLOW_CATCH_UPS)?;
        self.at_hand().filter(|objects| objects.len() > MOST_TO_LIST_AGAIN)?;
        let present: u64 = listing::present_version::<K>(api).await.ok()?.parse().ok()?;
        let mut progress = {
            let mut slot = lock(contents);
            let contents = slot.as_mut()?;
            let reached = Some(*contents.reached.borrow()).filter(|reached| *reached > 0)?;
            if reached < present {
                contents.watch.iter().for_each(AbortHandle::abort);
                contents.watch = Some(self.watch(reached.to_string(), PROMPT, period));
            }
            contents.reached.subscribe()
        };
        let caught_up = async { progress.wait_for(|reached| *reached >= present).await.ok().map(drop) };
        let caught_up = api.clock.within(PROMPT, caught_up).await;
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

    /// Takes in an object that was just written or fetched, so that the next decision sees it.
    pub fn remember(&self, object: K) {
        let Some(contents) = &mut *lock(&self.watched.contents) else { return };
        let (key, version) = (object.key(), object.meta().resource_version.parse::<u64>().ok());
        // The watch has been there already, and may have seen the object change again, or go.
        if version.is_some_and(|version| version <= *contents.reached.borrow()) {
            return;
        }
        contents.store(key.clone(), version, object.into_model());
        contents.written.extend(version.map(|version| (key, version)));
    }
}

impl<K: Kind, S: Shelf<K::Key, K::Model>> Contents<K, S> {
    fn store(&mut self, key: K::Key, version: Option<u64>, model: K::Model) {
        if version.zip(self.written.get(&key)).is_none_or(|(version, written)| version >= *written) {
            self.written.remove(&key);
            self.objects.change(key, Some(model));
        }
    }
}

impl<K: Kind, S: Shelf<K::Key, K::Model>> Watched<K, S> {
    async fn keep_current(self: Arc<Self>, mut version: String, first: Duration, later: Duration) {
        let (clock, mut period) = (&self.api.clock, first);
        loop {
            // The server ends each request after `period`. One that outlasts that has gone silent.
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
            object.iter().for_each(|object| version.clone_from(&object.meta().resource_version));
            self.take(object, is_gone, version.parse().ok())?;
        }
        Some(())
    }

    fn take(&self, object: Option<K>, is_gone: bool, version: Option<u64>) -> Option<()> {
        let mut slot = lock(&self.contents);
        let contents = slot.as_mut()?;
        // A watch that is being replaced may have brought it already.
        if version.is_some_and(|version| version <= *contents.reached.borrow()) {
            return Some(());
        }
        if let Some(object) = object {
            let (key, is_missed, model) = (object.key(), object.is_missed(), object.into_model());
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
                if is_missed {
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
