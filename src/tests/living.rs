//! Generated clusters in which life goes on, half of them with a planted fault. The simulator's witness knows
//! what the fault has harmed, and the run's verdict is held against that.
//!
//! `EKSLIFT_SEEDS=0..2000 cargo test living -- --nocapture` runs more seeds than the usual few, and prints the counts.

use std::collections::BTreeMap;
use std::time::Duration;

use ekslift_core::journal::{Event, LedgerStep};
use ekslift_sim::scenario::{
    BalancerSpec, BudgetSpec, ClassSpec, HostKind, HostSpec, LifeSpec, PdbSpec, PoolSpec, Scenario, Spread,
    Strategy, WorkloadKind, WorkloadSpec,
};
use ekslift_sim::{AmiFailure, Fault, Kind, PodFailure};
use fastrand::Rng;

use super::property::{pick, seeds};
use super::world::{Command, simulate};
use super::{minutes, runbook};
use crate::Exit;

const USUAL_SEEDS: std::ops::Range<u64> = 0..40;

fn cluster(seed: u64, dice: &mut Rng) -> Scenario {
    let mut scenario = Scenario { seed, ..runbook() };
    scenario.life = Some(LifeSpec { every: Duration::from_secs(dice.u64(30..120)) });
    // The playbook keeps the product's defaults, but for a slower poll, which only saves the test time.
    (scenario.playbook.soak, scenario.playbook.poll) = (minutes(5), Duration::from_secs(15));
    scenario.timings.pod_start = Duration::from_secs(dice.u64(4..40));
    scenario.hosts =
        vec![HostSpec::new("system", pick(dice, &[HostKind::ManagedGroup, HostKind::SelfManaged]), 2)];
    let pool = |name: &str, dice: &mut Rng| PoolSpec {
        name: name.into(),
        nodes: dice.usize(3..=5),
        budgets: vec![BudgetSpec::new(pick(dice, &["10%", "30%", "100%"]))],
        consolidate_after: pick(dice, &[None, Some(minutes(1))]),
        ..PoolSpec::default()
    };
    scenario.pools = vec![pool("general", dice), PoolSpec { spot: true, ..pool("spot", dice) }];
    if dice.bool() {
        scenario.classes.push(ClassSpec { name: "preferred".into(), ..ClassSpec::default() });
        (scenario.pools[1].class, scenario.pools[1].weight) = ("preferred".into(), Some(50));
    }
    let workload = |name: &str, replicas, dice: &mut Rng| WorkloadSpec {
        namespace: pick(dice, &["default", "shop", "bank"]).into(),
        millicpu: pick(dice, &[250, 500, 1000]),
        pdb: (replicas > 1 && dice.u8(..3) == 0).then(|| PdbSpec {
            max_unavailable: Some("1".into()),
            always_allow_unhealthy: true,
            ..PdbSpec::default()
        }),
        ..WorkloadSpec::new(name, replicas)
    };
    scenario.workloads = vec![
        workload("web", dice.usize(3..=9), dice),
        WorkloadSpec { strategy: Strategy::rolling("1", "0"), ..workload("api", dice.usize(2..=6), dice) },
        workload("login", 1, dice),
        workload("worker", dice.usize(0..=3), dice),
        WorkloadSpec {
            starts_in: Some(minutes(dice.u64(2..=15))),
            ..workload("search", dice.usize(2..=3), dice)
        },
        WorkloadSpec { stops_in: Some(minutes(dice.u64(1..=15))), ..workload("ingest", 2, dice) },
        WorkloadSpec { kind: WorkloadKind::StatefulSet, spread: Spread::Nodes, ..workload("queue", 3, dice) },
        WorkloadSpec {
            kind: WorkloadKind::Operator,
            spread: Spread::Nodes,
            pdb: None,
            ..workload("db", 3, dice)
        },
        WorkloadSpec { kind: WorkloadKind::DaemonSet, millicpu: 50, pdb: None, ..workload("agent", 1, dice) },
        WorkloadSpec {
            kind: WorkloadKind::Job,
            pdb: None,
            runs_for: Some(minutes(dice.u64(1..=20))),
            restarts_in_place: dice.bool(),
            ..workload("report", 2, dice)
        },
    ];
    scenario.balancers = vec![BalancerSpec { ingress: dice.bool(), ..BalancerSpec::new("web", "web") }];
    scenario
}

/// With a name for its kind. The kinds take turns, so that even a few seeds have each.
fn fault(turn: u64, dice: &mut Rng) -> (&'static str, Fault) {
    let harms = |name: &str, failure| Fault::NewImageHarms { image: format!("/{name}:"), failure };
    let owner = pick(dice, &["web", "api", "login", "worker", "search", "queue", "db"]);
    let failure = pick(dice, &[PodFailure::Crash, PodFailure::NeverReady, PodFailure::NoAddress]);
    match turn % 8 {
        0 => {
            use AmiFailure::*;
            let failure = pick(dice, &[PodsCrash, NoAddresses, NotReady, NeverJoins]);
            ("an AMI that fails", Fault::NewImage { failure, after_nodes: dice.usize(..4) })
        }
        1 => ("an AMI that harms one workload", harms(owner, failure)),
        2 => ("an AMI that harms Jobs", harms("report", PodFailure::Crash)),
        3 => ("an AMI that harms a DaemonSet", harms("agent", failure)),
        4 => ("pods that are refused", Fault::PodsRefused { workload: pick(dice, &["queue", "db"]).into() }),
        5 => ("pods that never become targets", harms("web", PodFailure::NoTarget)),
        6 => ("an image that cannot be pulled", harms(owner, PodFailure::NoImage)),
        _ => {
            let addon = pick(dice, &["coredns", "kube-proxy", "vpc-cni"]).into();
            ("an add-on that harms one workload", Fault::AddonHarms { addon, image: format!("/{owner}:") })
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    HarmedAndHaltedInTime,
    HarmedAndHaltedLate,
    HarmedAndDone,
    UnharmedAndDone,
    UnharmedAndHalted,
}

/// The kind of fault, how the run ended, and its story.
fn play(seed: u64) -> (&'static str, Ending, String) {
    let mut dice = Rng::with_seed(seed);
    let scenario = cluster(seed, &mut dice);
    let (kind, fault) = (seed % 2 == 1).then(|| fault(seed / 2, &mut dice)).unzip();
    simulate(scenario, async |world| {
        match fault.clone() {
            // Until the run moves a pod, one that is refused was lost to Spot or to consolidation.
            Some(Fault::PodsRefused { workload }) => {
                let name = workload.clone();
                let moves_it = move |event: &Event| matches!(event, Event::WaveReleased { wave, .. } if wave.workloads.iter().any(|it| *it.object.name == *name));
                world.on(moves_it, |hands| hands.sim.inject(Fault::PodsRefused { workload }));
            }
            // A workload that is at zero has nothing for an update to harm.
            Some(Fault::AddonHarms { addon, image }) => {
                let step = LedgerStep::Update(addon.clone());
                let is_next = move |event: &Event| matches!(event, Event::LedgerTaken { ledger } if ledger.step == step);
                world.on(is_next, |hands| {
                    let serves = |pod: &serde_json::Value| {
                        let container = &pod["status"]["containerStatuses"][0];
                        container["ready"] == true
                            && pod["spec"]["containers"][0]["image"].as_str().unwrap().contains(&image)
                    };
                    if hands.sim.objects(Kind::Pod).iter().any(serves) {
                        hands.sim.inject(Fault::AddonHarms { addon, image });
                    }
                });
            }
            fault => fault.into_iter().for_each(|fault| world.sim.inject(fault)),
        }
        world.playbook.notify.kubernetes_events = false;
        let ended = world.give(Command::RUN).await;
        let end = world.clock.now();
        assert_eq!(world.sim.breaches(), [""; 0], "{}", ended.story());
        // The witness needs a while to be sure of what had only just begun.
        world.sim.end_life();
        world.pass(minutes(45)).await;
        let harm = world.sim.harm().filter(|(harm, _)| harm.since <= end);
        let ending = match (&harm, ended.exit == Some(Exit::Done)) {
            (Some((_, ..=1)), false) if ended.stop.is_some() => Ending::HarmedAndHaltedInTime,
            (Some(_), false) => Ending::HarmedAndHaltedLate,
            (Some(_), true) => Ending::HarmedAndDone,
            (None, true) => Ending::UnharmedAndDone,
            (None, false) => Ending::UnharmedAndHalted,
        };
        let is_right = matches!(ending, Ending::HarmedAndHaltedInTime | Ending::UnharmedAndDone);
        let harm = harm
            .map(|(harm, steps)| format!("{} since {}, {steps} steps before the end", harm.what, harm.since));
        (
            kind.unwrap_or("no fault"),
            ending,
            if is_right { String::new() } else { format!("{fault:?}; {harm:?}{}", ended.story()) },
        )
    })
}

#[test]
fn a_run_halts_within_one_wave_of_any_harm_and_hardly_ever_otherwise() {
    let mut counts = BTreeMap::<_, usize>::new();
    for seed in seeds(USUAL_SEEDS) {
        let (kind, ending, story) = play(seed);
        *counts.entry((ending, kind)).or_default() += 1;
        if !story.is_empty() {
            println!("seed {seed}: {ending:?}: {story}");
        }
    }
    counts.iter().for_each(|((ending, kind), runs)| println!("{runs:5} {ending:?}: {kind}"));
    let total = |wanted: Ending| {
        counts.iter().filter(|((ending, _), _)| *ending == wanted).map(|(_, runs)| runs).sum::<usize>()
    };
    assert!(total(Ending::HarmedAndHaltedInTime) > 0, "no fault did any harm");
    assert_eq!([Ending::HarmedAndHaltedLate, Ending::HarmedAndDone].map(total), [0, 0], "harm was missed");
    let (halted, done) = (total(Ending::UnharmedAndHalted), total(Ending::UnharmedAndDone));
    assert!(halted * 200 <= halted + done, "{halted} of {} unharmed runs halted", halted + done);
}
