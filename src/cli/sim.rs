//! `ekslift sim serve`

use std::path::{Path, PathBuf};

use ekslift_adapters::snapshot;
use ekslift_model::text::shell_word;
use ekslift_report::{BOLD, PLAIN, Page};
use ekslift_sim::ServeOptions;
use ekslift_sim::scenario::Scenario;
use tokio::signal::unix::{SignalKind, signal};

use super::exit::Outcome;
use super::{offline, output};
use crate::{CliError, Exit};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve a simulated cluster on loopback until signalled
    Serve(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// Where to write `env`, `kubeconfig`, `playbook.yaml` and `requests.jsonl`
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    scenario: ScenarioArg,
    /// Serve the twin of the cluster in this file from `ekslift snapshot`, in place of a scenario
    #[arg(long, value_name = "FILE", conflicts_with_all = ["scenario", "nodes", "pods", "kubeconfig"])]
    snapshot: Option<PathBuf>,
    /// How many times faster than life it runs
    #[arg(long, value_name = "N", value_parser = speed)]
    speed: Option<f64>,
    /// Nodes in the first pool
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// Workload pods in all
    #[arg(long, value_name = "N")]
    pods: Option<usize>,
    /// Use this real cluster's API server. It must be on loopback, with Karpenter's CRDs and no nodes
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Leave the nodes to a real Karpenter controller, which you start with `env`
    #[arg(long, requires = "kubeconfig")]
    no_karpenter: bool,
}

#[derive(clap::Args)]
pub struct ScenarioArg {
    #[arg(long, default_value = "runbook", help = format!("A YAML file, or one of: {}", Scenario::BUILT_IN.join(", ")))]
    pub scenario: String,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.parse().map_err(|_| "expected a number, such as 80; only `demo` can skip its waits")
}

pub async fn run(Command::Serve(args): Command) -> Outcome {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = serve(args) => outcome,
        _ = interrupt.recv() => Ok(Exit::Done),
        _ = terminate.recv() => Ok(Exit::Done),
    }
}

fn twin(path: &Path) -> Result<Scenario, CliError> {
    let snapshot = snapshot::load(path)?;
    offline::introduce(&snapshot);
    snapshot.caveats().into_iter().for_each(output::note);
    let target = offline::default_target(&snapshot);
    Ok(Scenario::twin(snapshot.into(), target))
}

/// Serves the simulated cluster forever. Returns only if it fails to start.
async fn serve(
    Args { dir, scenario, snapshot, speed, nodes, pods, kubeconfig, no_karpenter }: Args,
) -> Outcome {
    let mut scenario = match snapshot {
        Some(path) => twin(&path)?,
        None => Scenario::load(&scenario.scenario)?,
    };
    scenario.resize(nodes, pods);
    scenario.real_karpenter = no_karpenter;
    let served = ekslift_sim::serve(scenario, ServeOptions { dir, speed, kubeconfig }).await?;

    let word = |path: &PathBuf| shell_word(&path.to_string_lossy());
    let mut page = Page::default();
    page.line(PLAIN, "Serving until Ctrl-C. In another terminal:").end();
    page.line(BOLD, format_args!("  . {}", word(&served.env)));
    if no_karpenter {
        page.line(PLAIN, "  # start Karpenter's controller with that environment, and wait for its nodes");
    }
    page.line(BOLD, format_args!("  ekslift -f {} run", word(&served.playbook)));
    output::progress(&page);
    std::future::pending().await
}
