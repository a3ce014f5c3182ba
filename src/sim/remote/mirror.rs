//! A copy of the real server's objects, in the place where the built-in server keeps its own.
//!
//! Only watches write to it, so it never goes back in time. Whoever writes to the server waits here
//! until a watch has delivered the write.

use std::collections::{BTreeSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ekslift_model::clock::Clock;
use futures::{Stream, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use serde_json::Value;
use tokio::sync::watch;

use crate::objects::{Id, Object, text};
use crate::{Kind, Sim};

/// Far more changes than can come between a write and its reply.
const CHANGES_KEPT: usize = 4096;
/// A watch that is this far behind has broken, and will list again.
const LONGEST_LAG: Duration = Duration::from_secs(5);

/// A watch cache of the real API server's objects, kept in the simulator's own `Objects`.
pub struct Mirror {
    sim: Sim,
    clock: Clock,
    progress: watch::Sender<Progress>,
}

/// The state of the mirror's watches: the versions seen, and the objects that recent changes replaced.
#[derive(Default)]
pub struct Progress {
    /// The newest `resourceVersion` seen of each kind.
    versions: [u64; Kind::ALL.len()],
    /// The version that each recent change made, and the object that it replaced.
    replaced: VecDeque<(u64, Arc<Object>)>,
}

impl Mirror {
    pub fn new(sim: Sim, clock: Clock) -> Self {
        Self { sim, clock, progress: watch::Sender::default() }
    }

    pub fn get(&self, kind: Kind, id: &str) -> Option<Arc<Object>> {
        self.sim.with(|engine, _| engine.cluster.objects.get(kind, id).cloned())
    }

    /// The object as it was just before the change that made this version of it.
    pub fn predecessor(&self, object: &Object) -> Option<Arc<Object>> {
        let progress = self.progress.borrow();
        let found = progress
            .replaced
            .iter()
            .rfind(|(version, old)| *version == object.version && old.id == object.id);
        found.map(|(_, old)| old.clone())
    }

    /// Signals every change.
    pub fn subscribe(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Waits until the mirror shows the write that the server answered with `reply`.
    pub async fn catch_up(&self, kind: Kind, id: &str, reply: &Value) {
        let version = text(&reply["metadata"]["resourceVersion"]).parse::<u64>().ok();
        let mut progress = self.subscribe();
        let shown = progress.wait_for(|progress| match version {
            Some(version) => progress.versions[kind as usize] >= version,
            // Only a deletion or an eviction is answered with a `Status`, which has no version.
            None => reply["kind"] != "Status" || self.get(kind, id).is_none_or(|object| object.deleting),
        });
        let _ = self.clock.within(LONGEST_LAG, shown).await;
    }

    /// Waits until the mirror shows the pod on a node.
    pub async fn await_binding(&self, pod: &str) {
        let is_bound = |pod: Arc<Object>| !pod.spec()["nodeName"].is_null();
        let mut progress = self.subscribe();
        let shown = progress.wait_for(|_| self.get(Kind::Pod, pod).is_none_or(is_bound));
        let _ = self.clock.within(LONGEST_LAG, shown).await;
    }

    pub async fn follow(self: Arc<Self>, events: impl Stream<Item = Event<DynamicObject>>, kind: Kind) {
        let read = |object| Object::new(kind, serde_json::to_value(object).unwrap_or_default());
        let (mut events, mut listed) = (pin!(events), BTreeSet::<Id>::new());
        while let Some(event) = events.next().await {
            match event {
                Event::Apply(object) => self.show(read(object), true),
                Event::Delete(object) => self.show(read(object), false),
                Event::Init => listed.clear(),
                Event::InitApply(object) => {
                    let object = read(object);
                    listed.insert(object.id.clone());
                    self.show(object, true);
                }
                Event::InitDone => {
                    let known = self
                        .sim
                        .with(|engine, _| Vec::from_iter(engine.cluster.objects.all(kind).values().cloned()));
                    let vanished = known.into_iter().filter(|object| !listed.contains(&object.id));
                    vanished.for_each(|object| self.show(object, false));
                }
            }
        }
    }

    fn show(&self, object: Arc<Object>, exists: bool) {
        let (kind, version) = (object.kind, object.version);
        let replaced = self.sim.with(|engine, _| {
            let objects = &mut engine.cluster.objects;
            let replaced = objects.get(kind, &object.id).cloned();
            if exists {
                objects.put(object)
            } else {
                objects.remove(kind, &object.id)
            }
            replaced
        });
        self.progress.send_modify(|progress| {
            progress.versions[kind as usize] = version.max(progress.versions[kind as usize]);
            progress.replaced.extend(replaced.map(|old| (version, old)));
            if progress.replaced.len() > CHANGES_KEPT {
                progress.replaced.pop_front();
            }
        });
    }
}
