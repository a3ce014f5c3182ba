//! The actors that both Kubernetes sides need: EKS and its managers, Fargate, the kubelets and Karpenter.
//!
//! An actor is a function of the objects and the time. It works from what is there, not from events, so a
//! write that fails is simply asked for again. To drive them, go round a `Vec<Actor>`: call `take_turn`,
//! apply its writes in order, and put the results into `Objects` before the next actor's turn. When a
//! whole round writes nothing, sleep until `next_wake`, or until an object or `World::changes` changes.

pub mod addons;
pub mod balancers;
pub mod containers;
mod control_plane;
pub mod fargate;
pub mod harm;
pub mod karpenter;
pub mod kubelet;
pub mod life;
pub mod meter;
pub mod obstacles;
mod real_karpenter;
mod roller;
mod turn;
pub mod witness;

use std::time::Duration;

use jiff::Timestamp;

pub use self::turn::Turn;
use self::turn::{Memory, next_beat};
use super::objects::{Kind, Mark, Objects, Write};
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
        Actor::new(containers::run_pods, &[Kind::Pod, Kind::Node]),
        Actor::new(kubelet::spring_late_failure, &[Kind::Pod]),
        Actor::new(balancers::publish_addresses, &[Kind::Service, Kind::Ingress])
            .only_while(balancers::has_balancers),
        Actor::new(balancers::check_targets, &[Kind::Pod, Kind::Node]).only_while(balancers::has_balancers),
        Actor::new(meter::measure, &[Kind::Pod, Kind::Node, Kind::Claim])
            .only_while(|world| world.meter.is_some()),
        Actor::new(super::mending::keep_unprotected, &[Kind::Pod])
            .only_while(|world| !world.unprotected.is_empty()),
        Actor::new(life::live, &[]).only_while(life::is_lived),
        Actor::new(life::run_jobs, &[Kind::Pod]).only_while(life::has_jobs),
        Actor::new(witness::watch, &[Kind::Pod, Kind::Node, Kind::Claim])
            .only_while(witness::has_a_fault_to_see),
        Actor::new(count_ready_pods, &[Kind::Pod]),
    ];
    match scenario.real_karpenter {
        true => cast.extend(real_karpenter::cast()),
        false => cast.extend(karpenter::cast()),
    }
    cast
}

pub struct Actor {
    act: fn(&mut Turn),
    reads: &'static [Kind],
    /// For a controller that polls: it looks only on this beat.
    beat: Option<fn(&Timings) -> Duration>,
    /// For one that is not always there. Whatever changes the answer must count in `World::changes`.
    present: fn(&World) -> bool,
    seen: Option<u64>,
    wake: Option<Timestamp>,
    /// How far the objects and the world had come at its last turn.
    looked: Option<(Mark, u64)>,
    memory: Memory,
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
            looked: None,
            memory: Memory::default(),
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
        (self.seen, self.looked) = (None, None);
    }

    /// Does nothing, cheaply, unless there is news or a wait has ended.
    pub fn take_turn(&mut self, world: &mut World, objects: &Objects, now: Timestamp) -> Vec<Write> {
        let changes = Some(objects.edits.count(self.reads) + world.changes);
        let news = std::mem::replace(&mut self.seen, changes) != changes;
        if !news && self.wake.is_none_or(|wake| now < wake) {
            return Vec::new();
        }
        if !(self.present)(world) {
            (self.wake, self.looked, self.memory) = (None, None, Memory::default());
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

        // A launch changes nothing for the objects that are there already.
        let upheavals = world.changes.wrapping_sub(world.launches.into());
        let looked = self.looked.replace((objects.edits.mark(), upheavals));
        let since = looked.filter(|(_, before)| *before == upheavals).map(|(mark, _)| mark);
        let mut turn = Turn::new(objects, world, now, self.reads, since, &mut self.memory);
        (self.act)(&mut turn);
        let (writes, wake, retry) = turn.end(&mut self.memory);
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

/// A workload counts from when it is first whole.
fn count_ready_pods(turn: &mut Turn) {
    let objects = turn.objects;
    for workloads in [&objects.deployments, &objects.stateful_sets] {
        turn.each_workload(workloads, |turn, workload| {
            let ready = objects.pods_of(&workload.key).iter().filter(|pod| pod.serves()).count();
            match turn.world.fewest_ready.get_mut(&workload.id) {
                Some(fewest) => *fewest = ready.min(*fewest),
                None if ready >= workload.replicas => {
                    turn.world.fewest_ready.insert(workload.id.clone(), ready);
                }
                None => {}
            }
        });
    }
}
