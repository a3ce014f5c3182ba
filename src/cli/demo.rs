//! `ekslift demo`: the real runner, clients and store, against a simulated cluster in the same process.

use std::path::PathBuf;
use std::time::Duration;

use super::context::{Context, Globals};
use super::evidence::Which;
use super::exit::{Exit, Outcome};
use super::report::Destination;
use super::sim::ScenarioArg;
use super::terminal::in_session;
use super::{in_process, output};
use crate::clock::{self, Clock};
use crate::machine::Limits;
use crate::model::shell_word;
use crate::report::{self, DIM, Page};
use crate::runner::Status;
use crate::sim::{Scenario, Sim};
use crate::store::Folder;
use crate::{checks, playbook};

const SPEED: u32 = 120;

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
}

pub async fn run(
    globals: &Globals,
    Args { scenario: ScenarioArg { scenario: name }, interactive, report: report_file }: Args,
) -> Outcome {
    let scenario = Scenario::load(&name)?;
    let destination = report_file.as_deref().map(Destination::of).transpose()?;
    let clock = Clock::starting_at(Clock::system().now());
    let sim = Sim::new(&scenario, clock.clone());
    tokio::spawn(sim.clone().run());
    tokio::spawn(slow_to_watching_pace(clock.clone()));

    let loaded = playbook::parse("the scenario's playbook", sim.playbook().as_bytes(), &checks::ids())?;
    let state = tempfile::tempdir()?;
    let context = Context {
        playbook: loaded.playbook,
        versions: loaded.versions,
        folder: Folder::new(state.path()),
        format: globals.output,
        ekslift: "ekslift".into(),
    };
    let opening = format!("A simulated cluster, at {SPEED} times life's speed. Nothing leaves this process.");
    output::progress(Page::default().line(DIM, opening).end());

    let network = in_process::network(in_process::wires(&sim), &scenario.cluster.region, clock.clone());
    let run =
        in_session(&context, network, !interactive, async |session| session.start(Limits::default()).await)
            .await?;
    output::progress(Page::default().end());
    if context.format == output::Format::Text {
        let mut page = Page::default();
        report::outcome(&mut page, &Status::of(&run, clock.now()));
        output::result(&page);
    }
    if let Some(destination) = destination {
        let (mut dossier, _) = Which::default().dossier(&context)?;
        dossier.simulated = true;
        destination.write(&dossier)?;
    }
    output::next(format_args!(
        "`ekslift sim serve --dir practice --scenario {}` lets you drive it yourself",
        shell_word(&name)
    ));
    Ok(Exit::of_run(&run))
}

/// The runtime skips every wait, so this alone takes real time. A slow machine only makes the demo longer.
async fn slow_to_watching_pace(clock: Clock) {
    const STEP: Duration = Duration::from_secs(2);
    loop {
        clock.sleep(STEP).await;
        clock::block_for(STEP / SPEED);
    }
}
