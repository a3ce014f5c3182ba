//! The setup shared by every command that changes a run: the store, signal handling, and the closing summary.

use std::io::IsTerminal;

use ekslift_core::machine::Run;
use ekslift_core::status::Status;
use ekslift_model::clock::Clock;
use ekslift_report::{PLAIN, Page, WARN};
use ekslift_runner::{Halts, Network, Session};
use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use super::exit::Outcome;
use super::terminal::{Terminal, show_outcome, whoami};
use super::{output, screen};
use crate::{CliError, Exit};

/// Ctrl-C, SIGTERM and the terminal's closing halt the run. A second Ctrl-C exits at once.
fn halt_on_signals(halts: Halts, ekslift: String) -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Under `nohup`, stderr is not a terminal, and SIGHUP has to stay ignored.
    let mut hangup = std::io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
    tokio::spawn(async move {
        let reason = tokio::select! {
            _ = interrupt.recv() => "Ctrl-C",
            _ = terminate.recv() => "SIGTERM",
            Some(()) = async { hangup.as_mut()?.recv().await } => "its terminal closed",
        };
        halts.signal(&whoami(), reason);
        screen::show_halting();
        output::progress(
            Page::default()
                .end()
                .line(WARN, "Halting. Ctrl-C again exits at once, perhaps before the fence is back."),
        );
        interrupt.recv().await;
        screen::close(None);
        output::progress(Page::default().end());
        output::next(format_args!("`{ekslift} halt --reason TEXT` makes sure of the fence"));
        std::process::exit(128 + SignalKind::interrupt().as_raw_value());
    });
    Ok(())
}

/// Opens the store and does `work` in a session, with progress on the terminal.
pub async fn in_session(
    context: &Context,
    network: Network,
    yes: bool,
    work: impl AsyncFnOnce(&mut Session) -> Result<Run, ekslift_runner::Error>,
) -> Result<Run, CliError> {
    let mut store = context.state_dir.open()?;
    for repair in store.repairs() {
        output::progress(Page::default().put(WARN, "repaired").line(PLAIN, format_args!(": {repair}")));
    }
    let (halts, mut terminal) = (Halts::in_directory(context.state_dir.clone()), Terminal::new(context, yes));
    halt_on_signals(halts.clone(), context.ekslift.clone())?;
    let mut session =
        Session::new(&context.playbook, &context.versions, network, &mut store, &mut terminal, halts);
    let ended = work(&mut session).await;
    // Release the state directory first, so that the next command can start while the last notifications go out.
    drop(session);
    drop(store);
    terminal.close(ended.as_ref().err()).await;
    // After an error no outcome is printed, so say here which changes the user's own code has yet to get.
    if ended.is_err()
        && let Some(status) = context.state_dir.status::<Status>().unwrap_or_default()
    {
        let mut page = Page::default();
        ekslift_report::pending_code_changes(&mut page, &status);
        output::progress(&page);
    }
    Ok(ended?)
}

/// Says how a command has left the run, and last of all what to do next.
pub fn conclude(context: &Context, run: &Run) -> Outcome {
    let closed_at = if run.is_closed() { run.lifecycle.closed_at() } else { None };
    show_outcome(context, &Status::of(run, closed_at.unwrap_or(Clock::system().now())));
    Ok(Exit::of_run(run))
}
