//! A simulated EKS cluster with Karpenter, which speaks the wire protocols of AWS and Kubernetes.
//!
//! ```text
//! let sim = Sim::new(&Scenario::load("runbook")?, clock);   // up and healthy at once
//! tokio::spawn(sim.clone().run());                          // time moves it on
//! sim.aws(request)?;  sim.kubernetes(request)?;             // what the clients' transports call
//! sim.playbook();                                           // YAML that upgrades this cluster
//! ```
//!
//! Tests shape a cluster through the public fields of [`Scenario`] (see `scenario/`), break it with a
//! [`Fault`], and look at it or meddle with it through the methods in `handles.rs`.
//!
//! | Part | Job |
//! |---|---|
//! | `scenario`, `seed`, `manifests` | What the cluster starts as, and the objects that follow from that |
//! | `twin` | A real cluster's snapshot as the start, in place of those |
//! | `world`, `eks`, `groups`, `amis`, `fleet` | All state outside the Kubernetes API |
//! | `objects` | Kubernetes objects with typed views, and the writes that actors ask for |
//! | `placement` | Where pods may go, for the scheduler and for Karpenter |
//! | `actors` | EKS, its add-on manager and group roller, Fargate, kubelets and Karpenter, for either Kubernetes side |
//! | `aws` | The AWS endpoint |
//! | `builtin`, `engine` | The built-in API server and controllers, and the loop over all actors |
//! | `remote` | A real API server and its controllers, in place of those |
//! | `serve` | The same on loopback, with the files that clients need |
//! | `coaching`, `remedy` | For a rehearsal: measuring the world, and clearing what holds a run up |
//! | `watcher`, `actors/witness` | Judge clients against the safety rules, and against the harm that a fault has done |
//! | `account`, `critical_path` | What became of an upgrade, and how long it had to take |

mod account;
mod actors;
mod amis;
mod aws;
mod builtin;
mod critical_path;
mod eks;
mod engine;
mod faults;
mod fleet;
mod groups;
mod handles;
mod history;
pub(crate) mod manifests;
mod objects;
mod placement;
mod query;
mod remedies;
mod remedy;
mod remote;
pub mod scenario;
mod seed;
mod serve;
#[cfg(test)]
mod tests;
mod tls;
mod twin;
mod watcher;
mod world;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use ekslift_model::clock::Clock;
use jiff::Timestamp;
use tokio::sync::Notify;

pub use self::builtin::Body;
pub use self::eks::{UpdateGoal, UpdateStatus};
use self::engine::Engine;
pub use self::faults::{AmiFailure, Cause, Fault, PodFailure, WatchFailure};
pub use self::handles::NodeState;
pub use self::history::{Change, Reason, Request};
pub use self::manifests::controlled_pod;
pub use self::objects::Kind;
pub use self::objects::keys::UNREADY_FOR;
pub use self::remedy::Remedy;
use self::scenario::Scenario;
pub use self::serve::{ServeError, ServeOptions, serve};
pub use self::tls::Authority;

/// The error for a lost connection. The request may or may not have had its effect.
#[derive(Debug, thiserror::Error)]
#[error("connection reset by peer")]
pub struct Dropped;

/// A handle on one simulated cluster. Clones share it.
#[derive(Clone)]
pub struct Sim(Arc<Shared>);

struct Shared {
    engine: Mutex<Engine>,
    clock: Clock,
    /// Tells `run` that its next wake has moved.
    rescheduled: Notify,
}

impl Sim {
    pub fn new(scenario: &Scenario, clock: Clock) -> Self {
        Self::around(Engine::new(scenario, clock.now()), clock)
    }

    fn around(engine: Engine, clock: Clock) -> Self {
        Self(Arc::new(Shared { engine: Mutex::new(engine), clock, rescheduled: Notify::new() }))
    }

    /// Advances the simulation with the clock. It never returns, so spawn it.
    pub async fn run(self) {
        /// Bounds how late the loop notices that the wall clock has jumped.
        const LONGEST_SLEEP: Duration = Duration::from_mins(1);
        loop {
            let wait = self.with(|engine, now| Some(engine.next_wake()?.duration_since(now).unsigned_abs()));
            let _ = self
                .0
                .clock
                .within(wait.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP), self.0.rescheduled.notified())
                .await;
        }
    }

    /// Answers a request to any AWS service. Only its method, path, query, headers and body count.
    pub fn aws(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, Dropped> {
        self.with(|engine, now| {
            let before = engine.world.changes;
            let response = aws::handle(&mut engine.world, &engine.cluster.objects, &request, now);
            if engine.world.changes != before {
                engine.settle(now);
            }
            response
        })
    }

    /// Answers a request to the API server, which needs an `Authorization: Bearer` header. A watch's
    /// body streams until its `timeoutSeconds`, with a bookmark each minute if it asked for them.
    pub fn kubernetes(&self, request: http::Request<Bytes>) -> Result<http::Response<Body>, Dropped> {
        self.with(|engine, now| {
            let response = builtin::handle(&mut engine.cluster, &mut engine.world, &request, now);
            if request.method() == http::Method::GET {
                engine.mind_watches()
            } else {
                engine.settle(now)
            }
            response
        })
    }

    /// The YAML of a playbook that takes this cluster to the scenario's target. `nodes:` is its last
    /// block, so lines such as `"  waves: [1]\n"` or further top-level keys can be appended.
    pub fn playbook(&self) -> String {
        self.with(|Engine { world, .. }, _| world.scenario.playbook_text(&world.images))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Engine, Timestamp) -> T) -> T {
        let mut engine = self.0.engine.lock().unwrap_or_else(PoisonError::into_inner);
        let (now, planned) = (self.0.clock.now(), engine.next_wake());
        engine.catch_up(now);
        let result = work(&mut engine, now);
        if engine.next_wake() != planned {
            self.0.rescheduled.notify_one();
        }
        result
    }
}
