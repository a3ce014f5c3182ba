//! A simulated cluster on loopback, for any client: AWS over plain HTTP, Kubernetes over HTTPS.

mod folder;
mod listener;

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use tokio::task::JoinSet;

use self::folder::Folder;
use self::listener::Listener;
use super::builtin::STATIC_TOKEN;
use super::{Scenario, Sim};
use crate::clock::Clock;

/// At this speed the `runbook` upgrade takes about half a minute.
const DEFAULT_SPEED: f64 = 80.0;
const SPEEDS: RangeInclusive<f64> = 0.1..=10_000.0;

pub struct ServeOptions {
    /// Where the files for clients go. It is created if need be.
    pub dir: PathBuf,
    /// How many times faster than life. Timestamps stay real; it is the durations that shrink.
    pub speed: Option<f64>,
}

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
}

/// Serving stops when this is dropped.
pub struct Served {
    /// The file of `export` lines that points a shell at the cluster.
    pub env: PathBuf,
    pub playbook: PathBuf,
    _tasks: JoinSet<()>,
}

/// Returns once the cluster is up and its files are written.
pub async fn serve(scenario: Scenario, options: ServeOptions) -> Result<Served, ServeError> {
    let speed = options.speed.unwrap_or(DEFAULT_SPEED);
    if !SPEEDS.contains(&speed) {
        return Err(ServeError::Speed(speed));
    }
    scenario.check().map_err(ServeError::Scenario)?;
    let scenario = scenario.at_speed(speed);
    let folder = Arc::new(Folder::create(&options.dir)?);
    let (aws, kubernetes) = (Listener::bind().await?, Listener::bind().await?);
    let (aws_url, server) = (format!("http://{}", aws.address), format!("https://{}", kubernetes.address));

    let clock = Clock::system();
    let sim = Sim::new(&scenario, clock.clone());
    let (authority, tls) = sim.with(|engine, _| {
        engine.world.endpoint.clone_from(&server);
        engine.world.authority.for_loopback().map_err(ServeError::Certificate)
    })?;
    let keep_records = {
        let (sim, folder) = (sim.clone(), folder.clone());
        move || sim.with(|engine, _| folder.append_records(&mut engine.world))
    };

    // A request is on record before its client has the answer.
    let mut tasks = JoinSet::new();
    let (served, record) = (sim.clone(), keep_records.clone());
    tasks.spawn(aws.serve(None, move |request| {
        let response = served.aws(request);
        record();
        response.map(|response| response.map(Full::new))
    }));
    let (served, record) = (sim.clone(), keep_records.clone());
    tasks.spawn(kubernetes.serve(Some(tls), move |request| {
        let response = served.kubernetes(request);
        record();
        response
    }));
    tasks.spawn(async move {
        loop {
            clock.sleep(Duration::from_millis(100)).await;
            keep_records();
        }
    });
    tasks.spawn(sim.clone().run());

    let kubeconfig = folder.write_kubeconfig(&scenario.cluster, &server, &authority, STATIC_TOKEN)?;
    let playbook = folder.write("playbook.yaml", &sim.playbook())?;
    let env = folder.write_env(&scenario.cluster, &aws_url, &kubeconfig)?;
    Ok(Served { env, playbook, _tasks: tasks })
}
