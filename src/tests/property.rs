//! Generated clusters under a seeded mix of faults, crashes, halts, take-overs and rollbacks.
//!
//! `EKSLIFT_SEEDS=0..2000 cargo test any_mix` runs more seeds than the usual few.
use std::time::Duration;

use ekslift_core::journal::Outcome;
use ekslift_model::upgrade::Scope;
use ekslift_playbook::WaveSize;
use ekslift_sim::scenario::{
    BudgetSpec, HostKind, HostSpec, PdbSpec, PoolSpec, Scenario, Spread, WorkloadSpec,
};
use ekslift_sim::{AmiFailure, Fault, Kind, WatchFailure};
use fastrand::Rng;
use strum::VariantArray;

use super::crash_sweep::brisk;
use super::world::{Command, World, simulate};
use super::{NEW, OLD, minutes, runbook, world};

const USUAL_SEEDS: std::ops::Range<u64> = 0..24;
/// Commands given under fire. After them the faults end, and the run must reach its goal.
const ROUNDS: usize = 5;

pub fn pick<T: Clone>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.usize(..choices.len())].clone()
}

fn cluster(seed: u64, dice: &mut Rng) -> Scenario {
    let mut scenario = brisk(Scenario { seed, pools: Vec::new(), workloads: Vec::new(), ..runbook() });
    scenario.classes[0].pinned = dice.bool();
    scenario.hosts =
        vec![HostSpec::new("system", pick(dice, &[HostKind::ManagedGroup, HostKind::SelfManaged]), 1)];
    for name in &["blue", "green"][..dice.usize(1..=2)] {
        let nodes = dice.usize(2..=4);
        scenario.pools.push(PoolSpec {
            name: (*name).into(),
            nodes,
            budgets: vec![BudgetSpec::new(pick(dice, &["10%", "2", "100%"]))],
            consolidate_after: pick(dice, &[None, Some(minutes(1))]),
            termination_grace_period: pick(dice, &[None, None, Some(minutes(30))]),
            ..PoolSpec::default()
        });
        let pool = Some((*name).to_owned());
        scenario.workloads.push(WorkloadSpec {
            pool: pool.clone(),
            spread: pick(dice, &[Spread::Anywhere, Spread::Nodes]),
            pdb: dice.bool().then(|| PdbSpec {
                always_allow_unhealthy: dice.bool(),
                ..PdbSpec::min_available(nodes - 1)
            }),
            ..WorkloadSpec::new(&format!("{name}-api"), nodes)
        });
        scenario.workloads.push(WorkloadSpec {
            pool,
            ..WorkloadSpec::new(&format!("{name}-web"), dice.usize(1..=nodes * 2))
        });
    }
    scenario
}

fn fault(dice: &mut Rng) -> Fault {
    let lasting = Duration::from_secs(dice.u64(10..240));
    match dice.u8(..11) {
        0 => Fault::ClusterBusy { lasting },
        1 => Fault::VersionFlaps { lasting },
        2 => Fault::ControlPlaneFails { applied: dice.bool() },
        3 => Fault::AddonFails { addon: None, applied: dice.bool() },
        4 => Fault::LoseReply {
            call: pick(dice, &[None, Some("UpdateAddon"), Some("patch nodes")]).map(String::from),
            skip: dice.usize(..4),
        },
        5 => Fault::Throttle { rate: dice.f64() * 0.06 },
        6 => Fault::ServerErrors { rate: dice.f64() * 0.06 },
        7 => Fault::ExpiredCredentials,
        8 => Fault::ApiServerDown { lasting, at_bump: false },
        9 => Fault::Watches {
            failure: pick(dice, &[WatchFailure::Dropped, WatchFailure::Expired, WatchFailure::Silent]),
            at_bump: false,
        },
        _ => Fault::TaintAdded,
    }
}

fn rollback(scope: Scope, take_over: bool) -> Command {
    Command::Rollback { scope: Some(scope), delete_unready: true, take_over }
}

/// The command that moves the run on from wherever it stands.
fn onward(world: &World) -> Command {
    let resume = ekslift_runner::Resume { clear_halt: true, take_over: true, ..Default::default() };
    match world.run() {
        None if world.sim.leftovers().iter().any(|left| left.starts_with("ConfigMap")) => {
            Command::Resume(resume)
        }
        None => Command::RUN,
        Some(run) if run.is_closed() => Command::RUN,
        Some(_) => Command::Resume(resume),
    }
}

fn play(seed: u64) {
    let mut dice = Rng::with_seed(seed);
    let mut scenario = cluster(seed, &mut dice);
    let bad_image = dice.u8(..4) == 0;
    if bad_image {
        let failure = pick(&mut dice, &[AmiFailure::PodsCrash, AmiFailure::NeverJoins, AmiFailure::NotReady]);
        scenario.faults.push(Fault::NewImage { failure, after_nodes: dice.usize(..3) });
    }
    let is_weather = |fault: &Fault| !matches!(fault, Fault::NewImage { .. });

    simulate(scenario, async |world| {
        let class = world.sim.objects(Kind::Class).remove(0)["spec"].clone();
        world.playbook.nodes.waves =
            vec![pick(&mut dice, &[WaveSize::Nodes(1), WaveSize::Percent(50), WaveSize::Percent(100)])];
        world.playbook.nodes.steer = dice.u8(..4) > 0;
        for _ in 0..dice.usize(1..=ROUNDS) {
            for _ in 0..dice.usize(..3) {
                let (delay, fault) = (Duration::from_secs(dice.u64(..600)), fault(&mut dice));
                world.hands().later(delay, |hands| hands.sim.inject(fault));
            }
            match dice.u8(..4) {
                0 => world.hands().later(Duration::from_secs(dice.u64(..600)), world::Hands::halt),
                1 | 2 => world.crash_injector.crash_in(dice.usize(..300)),
                _ => {}
            }
            let started = world.run().is_some_and(|run| run.writes.has_touched());
            let command = match dice.u8(..5) {
                0 if started => rollback(pick(&mut dice, Scope::VARIANTS), true),
                _ => onward(world),
            };
            let ended = world.give(command).await;
            assert_eq!(world.sim.breaches(), [""; 0], "{}", ended.story());
            world.crash_injector.disarm();
            world.pass(minutes(10)).await;
            world.sim.clear(is_weather);
            // A state folder is lost only while the cluster still holds the run.
            let recoverable =
                world.run().is_some_and(|run| run.lifecycle.outcome().is_none() && run.fence.is_up());
            if recoverable && dice.u8(..6) == 0 {
                *world = world.colleague();
            }
        }

        // An outage that has begun runs its course.
        world.pass(minutes(5)).await;
        world.hands().forget_halt();
        let goal = if bad_image || dice.bool() { Outcome::RolledBack } else { Outcome::Done };
        let mut story = String::new();
        for _ in 0..4 {
            let run = world.run();
            if run.as_ref().is_some_and(|run| run.is_closed() && run.lifecycle.outcome() == Some(goal)) {
                break;
            }
            let started = match run {
                Some(run) => run.recorded != Default::default(),
                None => !matches!(onward(world), Command::Run(_)),
            };
            let command = if goal == Outcome::RolledBack && started {
                rollback(Scope::Addons, true)
            } else {
                onward(world)
            };
            story = world.give(command).await.story();
        }
        assert_eq!(
            world.run().filter(|run| run.is_closed()).and_then(|run| run.lifecycle.outcome()),
            Some(goal),
            "{story}"
        );
        assert_eq!((world.sim.breaches(), world.sim.leftovers()), (vec![], vec![]), "{story}");
        // Karpenter is free again, and must find nothing to undo.
        world.pass(minutes(20)).await;
        let minor = if goal == Outcome::Done { NEW } else { OLD };
        assert!(world.sim.nodes().iter().all(|node| node.minor == minor), "{story}{:#?}", world.sim.nodes());
        assert_eq!(world.sim.unhealthy(), [""; 0], "{story}");
        if goal == Outcome::Done {
            assert!(world.addon("kube-proxy").starts_with("v1.35"), "{story}");
            assert!(
                !world.playbook.nodes.classes.is_empty()
                    || world.sim.objects(Kind::Class)[0]["spec"] == class,
                "{story}"
            );
        }
    });
}

/// Those that `EKSLIFT_SEEDS` asks for, or else the usual ones.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    std::env::var("EKSLIFT_SEEDS").map_or(usual, |range| {
        let (first, end) = range.split_once("..").expect("EKSLIFT_SEEDS is a range such as 0..2000");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

#[test]
fn any_mix_of_faults_halts_and_rollbacks_ends_well_with_no_rule_broken() {
    let failed: Vec<_> =
        seeds(USUAL_SEEDS).filter(|&seed| std::panic::catch_unwind(|| play(seed)).is_err()).collect();
    assert_eq!(failed, [0; 0], "these seeds failed");
}
