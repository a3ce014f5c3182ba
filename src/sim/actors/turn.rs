//! One turn of one actor: what is new to it, what it writes, and what it waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::Kind;
use crate::objects::{ById, Edit, Id, Mark, Node, Object, Objects, Verb, Workload, Write, after};
use crate::scenario::Timings;
use crate::world::World;

/// When each wait ends, by its purpose and its subject.
type Deadlines = BTreeMap<(&'static str, Id), Timestamp>;

/// The timers and unfinished objects that an actor keeps from one turn to the next.
#[derive(Default)]
pub(super) struct Memory {
    deadlines: Deadlines,
    subjects: BTreeMap<Id, Unfinished>,
}

/// An object that `Turn::each` has not finished with.
struct Unfinished {
    deadlines: Deadlines,
    wake: Option<Timestamp>,
    unfinished: bool,
}

impl Unfinished {
    fn is_due(&self, now: Timestamp) -> bool {
        self.unfinished || self.wake.is_some_and(|wake| wake <= now)
    }
}

/// The first beat at or after `time`.
pub(super) fn next_beat(origin: Timestamp, beat: Duration, time: Timestamp) -> Timestamp {
    let wait = (origin.as_nanosecond() - time.as_nanosecond()).rem_euclid(beat.as_nanos().max(1) as i128);
    after(time, Duration::from_nanos(wait as u64))
}

/// The context of one reconcile pass by an actor: the objects and world that it reads, and the writes that it queues.
pub struct Turn<'a> {
    pub objects: &'a Objects,
    pub world: &'a mut World,
    pub now: Timestamp,
    pub timings: Timings,
    writes: Vec<Write>,
    wake: Option<Timestamp>,
    retry: Option<Timestamp>,
    earlier: Deadlines,
    kept: Deadlines,
    reads: &'static [Kind],
    /// `None` if the actor has to look at everything.
    since: Option<Mark>,
    subjects: BTreeMap<Id, Unfinished>,
    unfinished: bool,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        objects: &'a Objects,
        world: &'a mut World,
        now: Timestamp,
        reads: &'static [Kind],
        since: Option<Mark>,
        memory: &mut Memory,
    ) -> Self {
        let Memory { deadlines, subjects } = std::mem::take(memory);
        Self {
            objects,
            timings: world.scenario.timings,
            world,
            now,
            writes: Vec::new(),
            wake: None,
            retry: None,
            earlier: deadlines,
            kept: Deadlines::new(),
            reads,
            since,
            subjects,
            unfinished: false,
        }
    }

    /// Returns the turn's writes, when its first wait ends, and when it asked to retry.
    pub(super) fn end(self, memory: &mut Memory) -> (Vec<Write>, Option<Timestamp>, Option<Timestamp>) {
        let wake = self.subjects.values().filter_map(|subject| subject.wake).chain(self.wake).min();
        *memory = Memory { deadlines: self.kept, subjects: self.subjects };
        (self.writes, wake, self.retry)
    }

    /// What has changed since the actor's last turn. With `None`, anything may have.
    pub fn edits(&self, kind: Kind) -> Option<impl Iterator<Item = &'a Edit> + use<'a>> {
        self.objects.edits.since(self.since.as_ref()?, kind)
    }

    /// The ids among those edits.
    pub fn edited(&self, kind: Kind) -> Option<BTreeSet<Id>> {
        Some(self.edits(kind)?.map(|edit| edit.id.clone()).collect())
    }

    /// Visits the nodes that have changed and, for an actor that reads pods, those whose pods have.
    pub fn each_node(&mut self, visit: impl FnMut(&mut Self, &'a Arc<Node>)) {
        let touched = || {
            let mut nodes = self.edited(Kind::Node)?;
            if self.reads.contains(&Kind::Pod) {
                nodes.extend(self.edits(Kind::Pod)?.flat_map(Edit::pods).map(|pod| pod.node.clone()));
            }
            Some(nodes)
        };
        let (objects, touched) = (self.objects, touched());
        self.each(&objects.nodes, touched, visit);
    }

    /// Visits the workloads of one kind that have changed, or whose pods have.
    pub fn each_workload(
        &mut self,
        all: &'a ById<Workload>,
        visit: impl FnMut(&mut Self, &'a Arc<Workload>),
    ) {
        let touched = || {
            let kind = all.values().next()?.kind;
            let mut workloads = self.edited(kind)?;
            let owners = self.edits(Kind::Pod)?.flat_map(Edit::pods).filter_map(|pod| pod.owner.as_ref());
            workloads.extend(owners.filter(|owner| owner.0 == kind).map(|owner| owner.1.clone()));
            Some(workloads)
        };
        let touched = touched();
        self.each(all, touched, visit);
    }

    /// Visits the `touched` (all, with `None`), and those whose last visit wrote or whose wait has ended.
    /// The others' waits go on. An actor that writes or waits here may call this only once in a turn.
    pub fn each<T>(
        &mut self,
        all: &'a ById<T>,
        touched: Option<BTreeSet<Id>>,
        mut visit: impl FnMut(&mut Self, &'a Arc<T>),
    ) {
        let outer = (std::mem::take(&mut self.earlier), std::mem::take(&mut self.kept), self.wake.take());
        let chosen: Vec<_> = match touched {
            Some(mut ids) => {
                let due = self.subjects.iter().filter(|(_, subject)| subject.is_due(self.now));
                ids.extend(due.map(|(id, _)| id.clone()));
                ids.iter().filter(|id| !all.contains_key(id)).for_each(|id| drop(self.subjects.remove(id)));
                ids.iter().filter_map(|id| all.get_key_value(id)).collect()
            }
            None => {
                self.subjects.retain(|id, _| all.contains_key(id));
                all.iter().collect()
            }
        };
        for (id, object) in chosen {
            let written = self.writes.len();
            self.earlier = self.subjects.remove(id).map(|subject| subject.deadlines).unwrap_or_default();
            visit(self, object);
            let subject = Unfinished {
                deadlines: std::mem::take(&mut self.kept),
                wake: self.wake.take(),
                unfinished: std::mem::take(&mut self.unfinished) || self.writes.len() > written,
            };
            if subject.unfinished || subject.wake.is_some() || !subject.deadlines.is_empty() {
                self.subjects.insert(id.clone(), subject);
            }
        }
        (self.earlier, self.kept, self.wake) = outer;
    }

    /// For an actor that has nothing to do: keeps its timers running. Returns false if one has expired.
    pub fn sleep_on(&mut self) -> bool {
        let first = self.earlier.values().min().copied();
        if first.is_some_and(|deadline| self.reached(deadline)) {
            return false;
        }
        self.kept = std::mem::take(&mut self.earlier);
        true
    }

    /// Makes the next turn visit the current object again, because it depends on more than itself and its pods.
    pub fn visit_again(&mut self) {
        self.unfinished = true;
    }

    pub fn write(&mut self, write: Write) {
        self.writes.push(write);
    }

    pub fn send(&mut self, object: &Object, verb: Verb) {
        self.write(Write::to(object, verb));
    }

    pub fn patch_status(&mut self, object: &Object, status: Value) {
        self.send(object, Verb::PatchStatus(status));
    }

    /// For a polling controller that could not do its pass: it looks again shortly, off its beat.
    pub fn retry_soon(&mut self) {
        self.retry = Some(after(self.now, self.timings.reaction));
    }

    /// Whether that time has come. If not, the actor is woken then.
    pub fn reached(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        self.now >= time
    }

    /// Whether this has been asked in every turn for `duration`. Objects' own times are too coarse to
    /// go by, since a served simulator fits minutes into a second.
    pub fn waited(&mut self, purpose: &'static str, subject: &Id, duration: Duration) -> bool {
        self.waited_until(purpose, subject, after(self.now, duration))
    }

    /// Like `waited`, until the next beat of a poll.
    pub fn polled(&mut self, purpose: &'static str, subject: &Id, every: Duration) -> bool {
        self.waited_until(purpose, subject, next_beat(self.world.started, every, self.now))
    }

    fn waited_until(&mut self, purpose: &'static str, subject: &Id, fresh: Timestamp) -> bool {
        let key = (purpose, subject.clone());
        let deadline = self.earlier.get(&key).copied().unwrap_or(fresh);
        self.kept.insert(key, deadline);
        self.reached(deadline)
    }
}
