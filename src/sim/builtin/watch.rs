//! Open watches, and the recent events that let one carry on from where a list or another watch ended.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc;

use super::reading::Filter;
use super::refusal::Refusal;
use crate::objects::{Object, after};
use crate::{Body, WatchFailure};

const EVENTS_KEPT: usize = 4096;
const BOOKMARK_EVERY: Duration = Duration::from_mins(1);

type Sender = mpsc::UnboundedSender<io::Result<Frame<Bytes>>>;

struct Event {
    before: Option<Arc<Object>>,
    object: Arc<Object>,
    gone: bool,
}

struct Watch {
    filter: Filter,
    sender: Sender,
    ends: Timestamp,
    next_bookmark: Option<Timestamp>,
    /// The `resourceVersion` that the watch began after. No bookmark is sent until the cluster has passed it.
    began_after: u64,
}

/// The API server's open watches, and the recent events that a new watch can resume from.
#[derive(Default)]
pub struct Watches {
    version: u64,
    /// The newest version whose event is forgotten.
    compacted: u64,
    recent: VecDeque<Event>,
    open: Vec<Watch>,
    /// Watches that a fault has silenced, kept only so that their connections stay up.
    silent: Vec<Sender>,
}

/// The starting point of a new watch: after a `resourceVersion`, or with the objects that exist now.
pub(super) enum Start {
    After(u64),
    With(Vec<Arc<Object>>),
}

impl Watches {
    /// The cluster's latest `resourceVersion`.
    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn publish(&mut self, before: Option<Arc<Object>>, object: Arc<Object>, gone: bool) {
        self.version = object.version;
        let event = Event { before, object, gone };
        self.open.iter().for_each(|watch| watch.offer(&event));
        self.recent.push_back(event);
        if self.recent.len() > EVENTS_KEPT {
            self.compacted = self.recent.pop_front().map_or(0, |oldest| oldest.object.version);
        }
    }

    pub(super) fn open(
        &mut self,
        filter: Filter,
        start: Start,
        timeout: Duration,
        bookmarks: bool,
        now: Timestamp,
    ) -> Body {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let body = StreamBody::new(futures::stream::poll_fn(move |context| receiver.poll_recv(context)))
            .boxed_unsync();
        let ends = after(now, timeout);
        let next_bookmark = if bookmarks { next_bookmark(now, BOOKMARK_EVERY, ends) } else { None };
        let began_after = if let Start::After(version) = start { version } else { 0 };
        let watch = Watch { filter, sender, ends, next_bookmark, began_after };
        match start {
            Start::After(version) if version < self.compacted => {
                watch.expire();
                return body;
            }
            Start::After(version) => {
                let first = self.recent.partition_point(|event| event.object.version <= version);
                self.recent.range(first..).for_each(|event| watch.offer(event));
            }
            Start::With(objects) => {
                objects.iter().for_each(|object| watch.send("ADDED", |line| object.write(line)))
            }
        }
        self.open.push(watch);
        body
    }

    /// Sends the bookmarks that are due, and ends the watches whose time is up.
    pub fn keep_time(&mut self, now: Timestamp) {
        self.silent.retain(|sender| !sender.is_closed());
        self.open.retain_mut(|watch| {
            if watch.next_bookmark.is_some_and(|due| due <= now.min(watch.ends)) {
                let (kind, metadata) =
                    (watch.filter.kind, json!({"resourceVersion": self.version.to_string()}));
                let bookmark =
                    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata});
                if self.version > watch.began_after {
                    watch.send("BOOKMARK", |line| line.push_str(&bookmark.to_string()));
                }
                // Align bookmarks to the minute, so that an idle cluster wakes once for all its watches.
                let into_minute = Duration::from_millis(now.as_millisecond().rem_euclid(60_000) as u64);
                watch.next_bookmark = next_bookmark(now, BOOKMARK_EVERY - into_minute, watch.ends);
            }
            now < watch.ends && !watch.sender.is_closed()
        });
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.open.iter().map(|watch| watch.next_bookmark.map_or(watch.ends, |due| due.min(watch.ends))).min()
    }

    pub fn fail(&mut self, failure: WatchFailure) {
        if failure == WatchFailure::Expired {
            self.compacted = self.version;
        }
        for watch in self.open.drain(..) {
            match failure {
                WatchFailure::Dropped => drop(watch.sender.send(Err(io::ErrorKind::ConnectionReset.into()))),
                WatchFailure::Expired => watch.expire(),
                WatchFailure::Silent => self.silent.push(watch.sender),
            }
        }
    }
}

/// When the next bookmark is due. The last bookmark comes 2 seconds before the watch ends.
fn next_bookmark(now: Timestamp, wait: Duration, ends: Timestamp) -> Option<Timestamp> {
    Some(after(now, wait).min(ends.saturating_sub(Duration::from_secs(2)).ok()?)).filter(|due| *due > now)
}

impl Watch {
    /// An object that enters or leaves the selection is added or deleted, as far as this watch knows.
    fn offer(&self, Event { before, object, gone }: &Event) {
        if object.kind != self.filter.kind {
            return;
        }
        let was = before.as_ref().is_some_and(|before| self.filter.matches(before));
        let change = match (was, !gone && self.filter.matches(object)) {
            (false, false) => return,
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) => "DELETED",
        };
        self.send(change, |line| object.write(line));
    }

    fn expire(&self) {
        self.send("ERROR", |line| line.push_str(&Refusal::expired().to_status().to_string()));
    }

    fn send(&self, change: &str, write_object: impl FnOnce(&mut String)) {
        let mut line = String::with_capacity(2048);
        line.extend([r#"{"type":""#, change, r#"","object":"#]);
        write_object(&mut line);
        line.push_str("}\n");
        // A client that has gone is noticed in `keep_time`.
        let _ = self.sender.send(Ok(Frame::data(line.into())));
    }
}
