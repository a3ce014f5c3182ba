//! A simulated cluster on loopback, for any client: AWS over plain HTTP, Kubernetes over HTTPS.

mod listener;
mod serve_dir;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use ekslift_model::clock::Clock;
use http_body_util::Full;
use tokio::task::JoinSet;

use self::listener::Listener;
use self::serve_dir::ServeDir;
use super::Sim;
use crate::builtin::STATIC_TOKEN;
use crate::remote::{Remote, RemoteError};
use crate::scenario::Scenario;

/// At this speed the `runbook` upgrade takes about half a minute.
const DEFAULT_SPEED: f64 = 80.0;
/// Real controllers do not speed up, and their delays must stay well inside the playbook's timeouts.
const DEFAULT_SPEED_ON_REAL_SERVER: f64 = 40.0;
/// A real Karpenter polls in real time, and nodes must not come and go between two of its looks.
const DEFAULT_SPEED_WITH_REAL_KARPENTER: f64 = 10.0;
const SPEEDS: RangeInclusive<f64> = 0.1..=10_000.0;

/// The options for serving a simulated cluster on loopback.
pub struct ServeOptions {
    /// Where the files for clients go. It is created if need be.
    pub dir: PathBuf,
    /// How many times faster than real time. Timestamps stay real, and only the durations shrink.
    pub speed: Option<f64>,
    /// A real API server on loopback, to use in place of the built-in one.
    pub kubeconfig: Option<PathBuf>,
}

/// An error from starting to serve a simulated cluster.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("the speed must be from {least} to {most}, not {0}", least = SPEEDS.start(), most = SPEEDS.end())]
    Speed(f64),
    #[error("the scenario cannot be served: {0}")]
    Scenario(String),
    #[error("cannot write {path:?}; choose a folder that you can write to")]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot listen on loopback")]
    Listen(#[source] io::Error),
    #[error("cannot make the API server's certificate")]
    Certificate(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Remote(#[from] RemoteError),
}

/// A simulated cluster that is being served on loopback. Serving stops when this is dropped.
pub struct Served {
    /// The file of `export` lines that points a shell at the cluster.
    pub env: PathBuf,
    pub playbook: PathBuf,
    _tasks: JoinSet<()>,
}

/// Returns once the cluster is up and its files are written.
pub async fn serve(scenario: Scenario, options: ServeOptions) -> Result<Served, ServeError> {
    let usual_speed = match options.kubeconfig {
        Some(_) if scenario.real_karpenter => DEFAULT_SPEED_WITH_REAL_KARPENTER,
        Some(_) => DEFAULT_SPEED_ON_REAL_SERVER,
        None => DEFAULT_SPEED,
    };
    let speed = options.speed.unwrap_or(usual_speed);
    if !SPEEDS.contains(&speed) {
        return Err(ServeError::Speed(speed));
    }
    scenario.check().map_err(ServeError::Scenario)?;
    let scenario = scenario.at_speed(speed);
    let dir = Arc::new(ServeDir::create(&options.dir)?);
    let (aws, kubernetes) = (Listener::bind().await?, Listener::bind().await?);
    let (aws_url, server) = (format!("http://{}", aws.address), format!("https://{}", kubernetes.address));

    let clock = Clock::system();
    let mut tasks = JoinSet::new();
    let remote = match &options.kubeconfig {
        Some(path) if dir.would_overwrite(path) => Err(RemoteError::KubeconfigInTheWay(path.clone()))?,
        Some(path) => Some(Remote::start(path, &scenario, clock.clone(), &mut tasks).await?),
        None => None,
    };
    let sim = remote.as_ref().map_or_else(|| Sim::new(&scenario, clock.clone()), |remote| remote.sim.clone());
    let (authority, tls) = sim.with(|engine, _| {
        engine.world.endpoint.clone_from(&server);
        engine.world.authority.for_loopback().map_err(ServeError::Certificate)
    })?;
    let keep_records = {
        let (sim, dir) = (sim.clone(), dir.clone());
        move || sim.with(|engine, _| dir.append_records(&mut engine.world))
    };

    // A request is on record before its client has the answer.
    let (served, record) = (sim.clone(), keep_records.clone());
    tasks.spawn(aws.serve(None, move |request| {
        let response = served.aws(request);
        record();
        future::ready(response.map(|response| response.map(Full::new)))
    }));
    let (served, record) = (sim.clone(), keep_records.clone());
    tasks.spawn(kubernetes.serve(Some(tls), move |request| {
        let (served, remote, record) = (served.clone(), remote.clone(), record.clone());
        async move {
            let response = match remote {
                Some(remote) => remote.kubernetes(request).await,
                None => served.kubernetes(request),
            };
            record();
            response
        }
    }));
    tasks.spawn(async move {
        loop {
            clock.sleep(Duration::from_millis(100)).await;
            keep_records();
        }
    });
    tasks.spawn(sim.clone().run());

    let kubeconfig = dir.write_kubeconfig(&scenario.cluster, &server, &authority, STATIC_TOKEN)?;
    let playbook = dir.write("playbook.yaml", &sim.playbook())?;
    let env = dir.write_env(&scenario, &aws_url, &kubeconfig)?;
    Ok(Served { env, playbook, _tasks: tasks })
}
