//! The actors that both Kubernetes sides need: EKS and its managers, Fargate, the kubelets and Karpenter.
//!
//! An actor is a function of the objects and the time. It works from what is there, not from events, so a
//! write that fails is simply asked for again. To drive them, go round a `Vec<Actor>`: call `take_turn`,
//! apply its writes in order, and put the results into `Objects` before the next actor's turn. When a
//! whole round writes nothing, sleep until `next_wake`, or until an object or `World::changes` changes.

pub mod addons;
pub mod balancers;
mod control_plane;
pub mod fargate;
pub mod karpenter;
pub mod kubelet;
pub mod obstacles;
mod real_karpenter;
mod roller;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::objects::{Id, Kind, Object, Objects, Verb, Write, after};
use super::scenario::{Scenario, Timings};
use super::world::World;

pub fn cast(scenario: &Scenario) -> Vec<Actor> {
    let mut cast = vec![
        Actor::new(control_plane::update, &[Kind::Node]),
        Actor::new(addons::update, &[]),
        Actor::new(addons::autoscale_dns, &[Kind::Deployment]),
        Actor::new(roller::roll, &[Kind::Node, Kind::Pod, Kind::Pdb, Kind::ValidatingWebhook])
            .only_while(roller::is_rolling),
        Actor::new(roller::lift_cordons, &[]),
        Actor::new(fargate::house_pods, &[Kind::Pod, Kind::Node]),
        Actor::new(obstacles::place_and_lift, &[Kind::Claim]),
        Actor::new(kubelet::remove_terminated, &[Kind::Node]),
        Actor::new(kubelet::run_nodes, &[Kind::Node]),
        Actor::new(kubelet::run_pods, &[Kind::Pod, Kind::Node]),
        Actor::new(kubelet::spring_late_failure, &[Kind::Pod]),
        Actor::new(balancers::publish_addresses, &[Kind::Service, Kind::Ingress])
            .only_while(balancers::has_balancers),
        Actor::new(balancers::check_targets, &[Kind::Pod, Kind::Node]).only_while(balancers::has_balancers),
        Actor::new(count_ready_pods, &[Kind::Pod]),
    ];
    match scenario.real_karpenter {
        true => cast.extend(real_karpenter::cast()),
        false => cast.extend(karpenter::cast()),
    }
    cast
}

/// When each wait ends, by its purpose and its subject.
type Deadlines = BTreeMap<(&'static str, Id), Timestamp>;

pub struct Actor {
    act: fn(&mut Turn),
    reads: &'static [Kind],
    /// For a controller that polls: it looks only on this beat.
    beat: Option<fn(&Timings) -> Duration>,
    /// For one that is not always there. Whatever changes the answer must count in `World::changes`.
    present: fn(&World) -> bool,
    seen: Option<u64>,
    wake: Option<Timestamp>,
    deadlines: Deadlines,
}

impl Actor {
    /// One that acts as soon as an object of these kinds, or the world, changes.
    pub fn new(act: fn(&mut Turn), reads: &'static [Kind]) -> Self {
        Self {
            act,
            reads,
            beat: None,
            present: |_| true,
            seen: None,
            wake: None,
            deadlines: Deadlines::new(),
        }
    }

    fn polling(self, beat: fn(&Timings) -> Duration) -> Self {
        Self { beat: Some(beat), ..self }
    }

    fn only_while(self, present: fn(&World) -> bool) -> Self {
        Self { present, ..self }
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.wake
    }

    /// Makes it look again although nothing has changed, as after a write that never arrived.
    pub fn rouse(&mut self) {
        self.seen = None;
    }

    /// Does nothing, cheaply, unless there is news or a wait has ended.
    pub fn take_turn(&mut self, world: &mut World, objects: &Objects, now: Timestamp) -> Vec<Write> {
        let changes = Some(objects.changes(self.reads) + world.changes);
        let news = std::mem::replace(&mut self.seen, changes) != changes;
        if !news && self.wake.is_none_or(|wake| now < wake) {
            return Vec::new();
        }
        if !(self.present)(world) {
            (self.wake, self.deadlines) = (None, Deadlines::new());
            return Vec::new();
        }
        let timings = world.scenario.timings;
        let beat = self.beat.map(|beat| beat(&timings));
        let on_beat = |time| beat.map_or(time, |beat| next_beat(world.started, beat, time));
        let due = self.wake.map_or(on_beat(now), |wake| wake.min(on_beat(now)));
        if now < due {
            self.wake = Some(due);
            return Vec::new();
        }

        let earlier = std::mem::take(&mut self.deadlines);
        let (writes, kept) = (Vec::new(), Deadlines::new());
        let mut turn = Turn { objects, world, now, timings, writes, wake: None, retry: None, earlier, kept };
        (self.act)(&mut turn);
        let Turn { writes, wake, retry, kept, .. } = turn;
        self.deadlines = kept;
        self.wake = match beat {
            // Having acted, a polling controller looks again at once.
            Some(_) if !writes.is_empty() => Some(now),
            Some(_) if retry.is_some() => retry,
            Some(beat) => wake.map(|wake| next_beat(world.started, beat, wake)),
            None => wake,
        };
        writes
    }
}

/// The first beat at or after `time`.
fn next_beat(origin: Timestamp, beat: Duration, time: Timestamp) -> Timestamp {
    let wait = (origin.as_nanosecond() - time.as_nanosecond()).rem_euclid(beat.as_nanos().max(1) as i128);
    after(time, Duration::from_nanos(wait as u64))
}

/// What an actor can see and do in one turn.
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
}

impl Turn<'_> {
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

/// A workload counts from when it is first whole.
fn count_ready_pods(turn: &mut Turn) {
    let objects = turn.objects;
    for workload in objects.deployments.values().chain(objects.stateful_sets.values()) {
        let ready = objects.pods_of(&workload.key).iter().filter(|pod| pod.serves()).count();
        match turn.world.fewest_ready.get_mut(&workload.id) {
            Some(fewest) => *fewest = ready.min(*fewest),
            None if ready >= workload.replicas => {
                turn.world.fewest_ready.insert(workload.id.clone(), ready);
            }
            None => {}
        }
    }
}
