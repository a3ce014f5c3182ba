//! What pacing costs, in simulated time and in moved pods, against Karpenter left to itself.

use std::time::Duration;

use ekslift_model::upgrade::Phase;
use ekslift_playbook::WaveSize;
use ekslift_sim::Change;
use ekslift_sim::scenario::Scenario;

use super::NEW;
use super::world::{Command, simulate};
use crate::Exit;

#[derive(Debug)]
struct Cost {
    seconds: f64,
    moves_a_pod: f64,
}

/// From the first node's release, or without a runner the end of the bump's drift, until the last old node has gone.
fn rotate(nodes: usize, full: bool, steer: Option<bool>) -> Cost {
    let scenario = Scenario::pace(nodes, full);
    let pods = scenario.workloads[0].replicas;
    simulate(scenario, async |world| {
        let hands = world.hands();
        let times = tokio::spawn(async move {
            let mut began = None;
            loop {
                let nodes = hands.sim.nodes();
                if nodes.iter().any(|node| node.drifted && !node.protected) {
                    began.get_or_insert(hands.clock.elapsed());
                }
                if nodes.iter().all(|node| node.minor == NEW) {
                    return hands.clock.elapsed() - began.unwrap();
                }
                hands.clock.sleep(Duration::from_secs(2)).await;
            }
        });
        match steer {
            None => world.sim.update_control_plane(NEW),
            Some(steer) => {
                let settings = &mut world.playbook.nodes;
                (settings.steer, settings.soak) = (steer, Duration::ZERO);
                settings.waves = vec![
                    WaveSize::Nodes(1),
                    WaveSize::Percent(10),
                    WaveSize::Percent(25),
                    WaveSize::Percent(100),
                ];
                world.give(Command::until(Phase::KarpenterDrift)).await.exits(Exit::Done);
            }
        }
        let seconds = times.await.unwrap().as_secs_f64();
        let moves = world
            .sim
            .changes()
            .iter()
            .filter(|it| matches!(it, Change::Evicted { pod, .. } if pod.starts_with("default/web-")))
            .count();
        Cost { seconds, moves_a_pod: moves as f64 / pods as f64 }
    })
}

#[test]
fn steered_waves_move_each_pod_once_and_take_hardly_longer_than_karpenter_alone() {
    let (alone, steered) = (rotate(40, false, None), rotate(40, false, Some(true)));
    assert!(
        steered.moves_a_pod <= 1.05 && steered.moves_a_pod < alone.moves_a_pod,
        "{steered:?} against {alone:?}"
    );
    assert!(steered.seconds <= alone.seconds * 1.05, "{steered:?} against {alone:?}");
}

#[test]
#[ignore = "prints the table in docs/nodes.md"]
fn the_cost_of_pacing() {
    for (nodes, full) in [(40, false), (100, true)] {
        for (name, steer) in
            [("Karpenter alone", None), ("steered waves", Some(true)), ("unsteered waves", Some(false))]
        {
            let Cost { seconds, moves_a_pod } = rotate(nodes, full, steer);
            println!("| {nodes} | {name} | {seconds:.0} s | {moves_a_pod:.2} |");
        }
    }
}
