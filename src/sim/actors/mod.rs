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
pub mod harm_detector;
pub mod karpenter;
pub mod kubelet;
pub mod life;
pub mod meter;
pub mod obstacles;
mod real_karpenter;
mod roller;
mod turn;

use std::time::Duration;

use jiff::Timestamp;

pub use self::turn::Turn;
use self::turn::{Memory, next_beat};
use super::Kind;
use crate::objects::{Mark, Objects, Write};
use crate::remedy;
use crate::scenario::{Scenario, Timings};
use crate::world::World;

pub fn cast(scenario: &Scenario) -> Vec<Actor> {
    let mut cast = vec![
        Actor::new(control_plane::update, &[Kind::Node]),
        Actor::new(addons::update, &[]),
        Actor::new(addons::autoscale_dns, &[Kind::Deployment]),
        Actor::new(roller::roll, &[Kind::Node, Kind::Pod, Kind::Pdb, Kind::ValidatingWebhook])
            .only_while(roller::is_rolling),
        Actor::new(roller::lift_cordons, &[]),
        Actor::new(fargate::schedule_fargate_pods, &[Kind::Pod, Kind::Node]),
        Actor::new(obstacles::place_and_lift, &[Kind::Claim]),
        Actor::new(kubelet::remove_terminated, &[Kind::Node]),
        Actor::new(kubelet::run_nodes, &[Kind::Node]),
        Actor::new(containers::run_pods, &[Kind::Pod, Kind::Node]),
        Actor::new(kubelet::activate_delayed_ami_fault, &[Kind::Pod]),
        Actor::new(balancers::publish_addresses, &[Kind::Service, Kind::Ingress])
            .only_while(balancers::has_balancers),
        Actor::new(balancers::check_targets, &[Kind::Pod, Kind::Node]).only_while(balancers::has_balancers),
        Actor::new(meter::measure, &[Kind::Pod, Kind::Node, Kind::Claim])
            .only_while(|world| world.meter.is_some()),
        Actor::new(remedy::keep_unprotected, &[Kind::Pod]).only_while(|world| !world.unprotected.is_empty()),
        Actor::new(life::live, &[]).only_while(life::is_lived),
        Actor::new(life::run_jobs, &[Kind::Pod]).only_while(life::has_jobs),
        Actor::new(harm_detector::watch, &[Kind::Pod, Kind::Node, Kind::Claim])
            .only_while(harm_detector::has_a_fault_to_see),
        Actor::new(count_ready_pods, &[Kind::Pod]),
    ];
    match scenario.real_karpenter {
        true => cast.extend(real_karpenter::cast()),
        false => cast.extend(karpenter::cast()),
    }
    cast
}

/// One simulated controller: its reconcile function, the kinds that it watches, and its timers.
pub struct Actor {
    act: fn(&mut Turn),
    reads: &'static [Kind],
    /// The poll interval, for a controller that acts only when it polls.
    beat: Option<fn(&Timings) -> Duration>,
    /// Whether the actor is running. Whatever changes the answer must increment `World::changes`.
    present: fn(&World) -> bool,
    seen: Option<u64>,
    wake: Option<Timestamp>,
    /// The counts of object edits and of world changes at the actor's last turn.
    looked: Option<(Mark, u64)>,
    memory: Memory,
}

impl Actor {
    /// An actor that runs as soon as an object of these kinds, or the world, changes.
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

    /// Forces a full turn although nothing has changed, as is needed after a failed write.
    pub fn force_next_turn(&mut self) {
        (self.seen, self.looked) = (None, None);
    }

    /// Runs the actor and returns its writes. It does nothing, cheaply, unless something changed or a wait has ended.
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

        // Launches are not counted: they affect no existing object, so they need no full rescan.
        let world_changes = world.changes.wrapping_sub(world.launches.into());
        let looked = self.looked.replace((objects.edits.mark(), world_changes));
        let since = looked.filter(|(_, before)| *before == world_changes).map(|(mark, _)| mark);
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

/// Tracks each workload's fewest Ready pods, from when all its replicas were first Ready.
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
