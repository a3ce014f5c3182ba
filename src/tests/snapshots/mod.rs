//! Snapshots: what they hold, what is judged from them, and the twins that start from them.

mod damage;
mod fuzzing;
mod offline;
mod privacy;
mod twin;

use std::io::Read;
use std::sync::Arc;

use ekslift_adapters::snapshot;
use ekslift_core::plan::Plan;
use ekslift_model::snapshot::Snapshot;
use ekslift_model::upgrade::Verdict;
use ekslift_rehearsal::in_process;
use ekslift_runner::Network;
use ekslift_sim::scenario::Scenario;

use super::NEW;
use super::world::World;

fn open(bytes: &[u8]) -> Result<Snapshot, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    snapshot::load(file.path()).map_err(|error| error.to_string())
}

fn packed(snapshot: &Snapshot) -> Vec<u8> {
    snapshot::pack(snapshot, "test".as_ref()).unwrap()
}

fn text_of(snapshot: &Snapshot) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(&packed(snapshot)[..]).read_to_string(&mut text).unwrap();
    text
}

/// By way of its file.
async fn taken(world: &World) -> Arc<Snapshot> {
    Arc::new(open(&packed(&world.snapshot().await)).unwrap())
}

/// Its wires lead to the simulator, which would notice a request.
fn network_with(world: &World, snapshot: &Arc<Snapshot>) -> Network {
    let network = in_process::network(in_process::wires(&world.sim), snapshot.region(), world.clock.clone());
    Network { snapshot: Some(snapshot.clone()), ..network }
}

async fn plan_from(world: &mut World, snapshot: &Arc<Snapshot>) -> Plan {
    let requests = world.sim.requests().len();
    world.network = Some(Network { kubernetes: None, ..network_with(world, snapshot) });
    let plan = world.plan().await;
    world.network = None;
    assert_eq!(world.sim.requests().len(), requests, "a request was made");
    plan
}

fn twin_of(snapshot: &Arc<Snapshot>) -> Scenario {
    Scenario::twin(snapshot.clone(), NEW)
}

/// Each check with each status that it gives, and how often.
fn verdicts(plan: &Plan) -> Vec<(&str, Verdict)> {
    let mut verdicts: Vec<_> = plan.findings.iter().map(|it| (it.check.as_str(), it.status)).collect();
    verdicts.sort();
    verdicts
}
