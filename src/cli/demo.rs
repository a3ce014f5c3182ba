//! `ekslift demo`: the real runner, clients and store, against a simulated cluster in the same process.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ekslift_core::checks;
use ekslift_core::journal::Limits;
use ekslift_core::status::Status;
use ekslift_model::clock;
use ekslift_model::clock::Clock;
use ekslift_model::text::shell_word;
use ekslift_rehearsal::in_process;
use ekslift_report::{DIM, Document, Page};
use ekslift_runner::Directories;
use ekslift_sim::Sim;
use ekslift_sim::scenario::Scenario;

use super::context::{Context, Globals};
use super::evidence::Which;
use super::exit::Outcome;
use super::output;
use super::report::Destination;
use super::session::in_session;
use super::sim::ScenarioArg;
use crate::{CliError, Exit};

/// How many times faster than real time the demo runs.
#[derive(Clone, Copy)]
enum Speed {
    Times(u32),
    Max,
}

fn speed(text: &str) -> Result<Speed, &'static str> {
    match text.parse() {
        Ok(times @ 1..=10_000) => Ok(Speed::Times(times)),
        _ if text.eq_ignore_ascii_case("max") => Ok(Speed::Max),
        _ => Err("give a whole number from 1 to 10000, or `max`"),
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: ScenarioArg,
    /// Ask before each phase, as a real run does
    #[arg(long)]
    interactive: bool,
    /// Write the run's report to this .html or .md file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// How many times faster than life it runs, or `max`
    #[arg(long, value_name = "N", default_value = "120", value_parser = speed)]
    speed: Speed,
    /// Keep `playbook.yaml`, `state` and the simulator's `account.json` in this new or empty folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub async fn run(
    globals: &Globals,
    Args { scenario: ScenarioArg { scenario: name }, interactive, report: report_file, speed, dir }: Args,
) -> Outcome {
    let scenario = Scenario::load(&name)?;
    let destination = report_file.as_deref().map(|path| Destination::new(path, None)).transpose()?;
    dir.as_deref().map(create_empty_dir).transpose()?;
    let clock = Clock::starting_at(Clock::system().now());
    let sim = Sim::new(&scenario, clock.clone());
    tokio::spawn(sim.clone().run());
    let pace = match speed {
        Speed::Times(times) => {
            tokio::spawn(slow_to_watching_pace(clock.clone(), times));
            format!("at {times} times life's speed")
        }
        Speed::Max => "with every wait skipped".into(),
    };

    let loaded =
        ekslift_playbook::parse("the scenario's playbook", sim.playbook().as_bytes(), &checks::ids())?;
    let scratch = tempfile::tempdir()?;
    let home = dir.as_deref().unwrap_or(scratch.path());
    if dir.is_some() {
        sim.keep_time();
        fs::write(home.join("playbook.yaml"), sim.playbook())?;
    }
    let state_dir = Directories::in_root(&home.join("state"), &loaded.playbook.cluster).by_name();
    let context = Context::new(loaded.playbook, loaded.versions, state_dir, globals.output);
    let opening = format!("A simulated cluster, {pace}. Nothing leaves this process.");
    output::progress(Page::default().line(DIM, opening).end());

    let network = in_process::network(in_process::wires(&sim), &scenario.cluster.region, clock.clone());
    let run =
        in_session(&context, network, !interactive, async |session| session.start(Limits::default()).await)
            .await?;
    if dir.is_some() {
        let account = serde_json::to_string_pretty(&sim.account()).unwrap_or_default();
        fs::write(home.join("account.json"), account + "\n")?;
    }
    output::progress(Page::default().end());
    if context.format == output::Format::Text {
        let mut page = Page::default();
        ekslift_report::outcome(&mut page, &Status::of(&run, clock.now()));
        output::result(&page);
    }
    if let Some(destination) = destination {
        let (mut run_history, _) = Which::default().run_history(&context).await?;
        run_history.simulated = true;
        destination.write(&Document::of(&run_history))?;
    }
    output::next(format_args!(
        "`ekslift sim serve --dir practice --scenario {}` lets you drive it yourself",
        shell_word(&name)
    ));
    Ok(Exit::of_run(&run))
}

/// Creates `dir`, and refuses one that is not empty: a run kept there belongs to a cluster that no longer exists.
fn create_empty_dir(dir: &Path) -> Result<(), CliError> {
    let problem = match fs::create_dir_all(dir).and_then(|()| fs::read_dir(dir)).map(|mut files| files.next())
    {
        Ok(None) => return Ok(()),
        Ok(Some(_)) => "it is not empty".to_owned(),
        Err(error) => error.to_string(),
    };
    let message = format!("cannot keep the demo in {dir:?}: {problem}");
    Err(CliError::new(Exit::BadInput, message, "give `--dir` a new or empty folder"))
}

/// Slows the demo to `speed` times real time. The runtime skips every other wait, so only this task takes real
/// time, and a slow machine only makes the demo longer.
async fn slow_to_watching_pace(clock: Clock, speed: u32) {
    const STEP: Duration = Duration::from_secs(2);
    loop {
        clock.sleep(STEP).await;
        clock::block_for(STEP / speed);
    }
}
