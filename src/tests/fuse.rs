//! Kills a runner at a chosen point: before or after any journal write or outside write.
//!
//! It sits in the journal and on the wires, so it covers every step without knowing of any.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use tokio::sync::Notify;

use crate::cli::in_process::Wires;
use crate::clock::Clock;
use crate::machine::Record;
use crate::model::{Digest, RunId};
use crate::runner::{Journal, MemoryJournal, Status};
use crate::sim::Dropped;
use crate::store::StoreError;

pub struct Fuse {
    clock: Clock,
    state: Mutex<State>,
    blown: Notify,
}

#[derive(Default)]
struct State {
    points: Vec<Point>,
    blows_at: Option<usize>,
    dead: bool,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub after_write: bool,
    pub at: Duration,
}

impl Fuse {
    pub fn new(clock: Clock) -> Arc<Self> {
        Arc::new(Self { clock, state: Mutex::default(), blown: Notify::new() })
    }

    /// Every point passed so far.
    pub fn points(&self) -> Vec<Point> {
        self.state.lock().unwrap().points.clone()
    }

    /// Counted from the next point.
    pub fn blow_in(&self, points: usize) {
        let mut state = self.state.lock().unwrap();
        state.blows_at = Some(state.points.len() + points);
    }

    pub fn disarm(&self) {
        self.state.lock().unwrap().blows_at = None;
    }

    pub async fn blown(&self) {
        while !self.is_dead() {
            self.blown.notified().await;
        }
    }

    pub fn is_dead(&self) -> bool {
        self.state.lock().unwrap().dead
    }

    pub fn revive(&self) {
        self.state.lock().unwrap().dead = false;
    }

    /// `None` if the process died before the write, or before it learnt the result.
    fn around<T>(&self, write: impl FnOnce() -> T) -> Option<T> {
        let result = self.pass(false).then(write)?;
        self.pass(true).then_some(result)
    }

    fn pass(&self, after_write: bool) -> bool {
        let mut state = self.state.lock().unwrap();
        if !state.dead {
            state.dead = state.blows_at == Some(state.points.len());
            state.points.push(Point { after_write, at: self.clock.elapsed() });
            self.blown.notify_one();
        }
        !state.dead
    }

    pub fn wires(self: &Arc<Self>, wires: Wires) -> Wires {
        let (for_aws, for_kubernetes) = (self.clone(), self.clone());
        Wires {
            // EKS's writes are the POSTs under a cluster; the other services' reads are POSTs to `/`.
            aws: Arc::new(move |request| {
                let writes = request.method() == Method::POST && request.uri().path().contains("/update");
                for_aws.carry(writes, request, &*wires.aws)
            }),
            kubernetes: Arc::new(move |request| {
                // An Event is sent and forgotten, so a crash beside it is a crash beside its neighbour.
                let changes_nothing =
                    ["/events", "reviews"].iter().any(|end| request.uri().path().ends_with(end));
                let writes = request.method() != Method::GET && !changes_nothing;
                for_kubernetes.carry(writes, request, &*wires.kubernetes)
            }),
        }
    }

    fn carry<B>(
        &self,
        writes: bool,
        request: Request<Bytes>,
        wire: &(impl Fn(Request<Bytes>) -> Result<Response<B>, Dropped> + ?Sized),
    ) -> Result<Response<B>, Dropped> {
        match writes {
            true => self.around(|| wire(request)).unwrap_or(Err(Dropped)),
            false if self.is_dead() => Err(Dropped),
            false => wire(request),
        }
    }
}

/// A journal in memory that also keeps the evidence.
pub struct FusedJournal {
    pub fuse: Arc<Fuse>,
    pub records: MemoryJournal,
    pub evidence: Vec<Vec<u8>>,
}

impl Journal for FusedJournal {
    fn last_run(&self) -> Result<Vec<Record>, StoreError> {
        self.records.last_run()
    }

    fn append(&mut self, run: &RunId, record: &Record) -> Result<(), StoreError> {
        let killed = || Err(StoreError::Stopped { path: "memory".into(), cause: "killed".into() });
        self.fuse.around(|| self.records.append(run, record)).unwrap_or_else(killed)
    }

    fn keep_evidence(&mut self, content: &[u8]) -> Result<Digest, StoreError> {
        self.evidence.push(content.to_vec());
        self.records.keep_evidence(content)
    }

    fn publish(&mut self, _: &Status) -> Result<(), StoreError> {
        Ok(())
    }
}
