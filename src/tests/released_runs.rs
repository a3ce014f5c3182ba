//! Runs that the binary of commit 6a85615 made must go on, and go back, under this build.
//!
//! Each fixture has that binary's state directory, and what it had left in the `runbook` cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use ekslift_adapters::store::StateDir;
use ekslift_core::journal::{Event, Outcome};
use ekslift_model::upgrade::Scope;
use ekslift_rehearsal::in_process::{self, Wires};
use ekslift_sim::Kind;
use ekslift_testing::gunzip;
use serde::Deserialize;
use serde_json::Value;

use super::world::{Command, World, simulate_from};
use super::{NEW, OLD, minutes, runbook};
use crate::Exit;

/// When both runs had stopped.
const JUST_AFTER: &str = "2027-01-04T14:05:00Z";

/// `cluster.json` of a fixture.
#[derive(Deserialize)]
struct Left {
    /// A merge patch for DescribeCluster's reply.
    describe_cluster: Value,
    addons: BTreeMap<String, String>,
    config_maps: Vec<Value>,
    leases: Vec<Value>,
    /// A merge patch for each marked node.
    marks: BTreeMap<String, Value>,
}

/// Each simulated cluster has a CA of its own, and a run refuses any cluster but the one that it began on.
fn with_identity(wires: Wires, identity: Value) -> Wires {
    let aws = wires.aws.clone();
    let aws = Arc::new(move |request: http::Request<_>| {
        let is_describe = request.uri().path() == "/clusters/demo";
        Ok(aws(request)?.map(|body| match serde_json::from_slice(&body) {
            Ok(mut reply) if is_describe => {
                json_patch::merge(&mut reply, &identity);
                reply.to_string().into()
            }
            _ => body,
        }))
    });
    Wires { aws, ..wires }
}

/// Brings the cluster by hand to where the fixture's run left it, and gives the world that run's journal.
fn as_left(name: &str, test: impl AsyncFnOnce(&mut World)) {
    let home = tempfile::tempdir().unwrap();
    let packed = gunzip(&std::fs::read(format!("tests/cli/{name}-run-format-1.tar.gz")).unwrap());
    tar::Archive::new(&packed[..]).unpack(home.path()).unwrap();
    let left: Left =
        serde_json::from_slice(&std::fs::read(home.path().join("cluster.json")).unwrap()).unwrap();
    simulate_from(JUST_AFTER, runbook(), async |world| {
        world.load_from(&StateDir::new(home.path().join("state/demo.eu-west-1.111122223333")));
        let sim = world.sim.clone();
        left.marks.into_iter().for_each(|(node, marks)| sim.patch(Kind::Node, &node, marks));
        left.config_maps.into_iter().for_each(|it| sim.create(Kind::ConfigMap, it));
        left.leases.into_iter().for_each(|it| sim.create(Kind::Lease, it));
        sim.update_control_plane(NEW);
        world.pass(minutes(30)).await;
        left.addons.iter().for_each(|(name, version)| sim.update_addon(name, version));
        world.pass(minutes(120)).await;

        let wires = with_identity(in_process::wires(&sim), left.describe_cluster);
        world.network = Some(in_process::network(wires, "eu-west-1", world.clock.clone()));
        test(world).await;
    });
}

#[track_caller]
fn assert_is_halted_in_a_wave(world: &World) {
    assert_eq!((world.waves().len(), world.count(|it| matches!(it, Event::WaveEnded { .. }))), (1, 0));
    assert_eq!(world.fenced_nodes().len(), 6);
}

#[track_caller]
fn assert_rolled_back(world: &World) {
    assert_eq!(world.run().unwrap().lifecycle.outcome(), Some(Outcome::RolledBack));
    assert_eq!((world.sim.eks().version, &*world.addon("kube-proxy")), (OLD, "v1.34.0-eksbuild.2"));
    assert_eq!(world.group("system"), [OLD; 2]);
    world.assert_settled_on(OLD);
}

#[test]
fn a_run_that_was_halted_in_a_wave_resumes() {
    as_left("halted", async |world| {
        assert_is_halted_in_a_wave(world);
        let run = world.run().unwrap().id;
        world.give(Command::RESUME).await.exits(Exit::Halted);
        world.finish_with(Command::CLEAR_HALT).await;
        assert_eq!(world.runs().iter().map(|it| &it.id).collect::<Vec<_>>(), [&run]);
    });
}

#[test]
fn a_run_that_was_halted_in_a_wave_rolls_back_from_its_machine_or_another() {
    for is_elsewhere in [false, true] {
        as_left("halted", async |world| {
            assert_is_halted_in_a_wave(world);
            let mut colleague = world.colleague();
            colleague.network = world.network.clone();
            let world = if is_elsewhere { &mut colleague } else { world };
            let (scope, take_over) = (Some(Scope::ControlPlane), is_elsewhere);
            world.give(Command::Rollback { scope, delete_unready: false, take_over }).await.exits(Exit::Done);
            assert_rolled_back(world);
        });
    }
}

#[test]
fn a_finished_run_has_nothing_to_resume_and_rolls_back() {
    as_left("finished", async |world| {
        world.sim.update_group("system", NEW);
        world.pass(minutes(60)).await;
        world.assert_upgraded();
        let changes = world.changes_made();
        world.give(Command::RESUME).await.exits(Exit::BadInput);
        world.give(Command::RUN).await.exits(Exit::Done);
        assert_eq!(world.changes_made(), changes);
        world.give(Command::rollback(Scope::ControlPlane)).await.exits(Exit::Done);
        assert_rolled_back(world);
    });
}
