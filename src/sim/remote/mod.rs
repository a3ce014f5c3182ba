//! The real Kubernetes side: the same actors, on somebody's API server and its controllers.
//!
//! ```text
//! client -> proxy -> API server -> mirror -> actors -> API server
//! ```
//!
//! The [`Sim`] underneath has no actors of its own, and its objects are the mirror. So its AWS side and
//! its rule watcher work as they do on the built-in side.

mod error;
mod heartbeat;
mod mirror;
mod proxy;
mod server;
mod set_up;
mod stage;

use std::path::Path;
use std::sync::Arc;

use ekslift_model::Minor;
use ekslift_model::clock::Clock;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::error::RemoteError;
use self::mirror::Mirror;
use self::server::ApiServer;
use super::{Fault, Kind, Sim};
use crate::engine::Engine;
use crate::scenario::Scenario;

/// A simulated cluster whose Kubernetes side is a real API server. Clones share one cluster.
#[derive(Clone)]
pub struct Remote {
    pub sim: Sim,
    server: ApiServer,
    mirror: Arc<Mirror>,
    clock: Clock,
    /// The version that the API server is said to have. Clients' watches end when it changes.
    version: watch::Sender<Minor>,
}

impl Remote {
    /// Returns once the scenario's cluster is up and healthy. It then lives for as long as `tasks` do.
    pub async fn start(
        kubeconfig: &Path,
        scenario: &Scenario,
        clock: Clock,
        tasks: &mut JoinSet<()>,
    ) -> Result<Self, RemoteError> {
        let needs_our_server =
            |fault: &Fault| matches!(fault, Fault::Watches { .. } | Fault::TaintAdded | Fault::TaintRemoved);
        if scenario.faults.iter().any(needs_our_server) {
            return Err(RemoteError::Fault);
        }
        let server = ApiServer::on_loopback(kubeconfig, clock.clone()).await?;
        server.check_is_vacant().await?;

        let sim = Sim::around(Engine::empty(scenario, clock.now()), clock.clone());
        let mirror = Arc::new(Mirror::new(sim.clone(), clock.clone()));
        for &kind in Kind::ALL {
            tasks.spawn(mirror.clone().follow(server.changes(kind), kind));
        }
        let remote =
            Self { sim, server, mirror, clock, version: watch::Sender::new(scenario.cluster.version) };
        tasks.spawn(remote.clone().renew_node_leases());
        remote.set_up().await?;
        tasks.spawn(remote.clone().run_actors());
        Ok(remote)
    }
}
