//! What every command that writes goes through: the store, the signals, and how it left the run.

use std::io::IsTerminal;

use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use super::exit::{Exit, Fault, Outcome};
use super::terminal::{Terminal, show_outcome, whoami};
use super::{output, screen};
use crate::clock::Clock;
use crate::machine::Run;
use crate::report::{self, PLAIN, Page, WARN};
use crate::runner::{self, Halts, Network, Session, Status};

/// Ctrl-C, SIGTERM and the terminal's closing halt the run. A second Ctrl-C exits at once.
fn halt_on_signals(halts: Halts, ekslift: String) -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Under `nohup`, stderr is no terminal, and the hang-up has to stay ignored.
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
    work: impl AsyncFnOnce(&mut Session) -> Result<Run, runner::Error>,
) -> Result<Run, Fault> {
    let mut store = context.folder.open()?;
    for repair in store.repairs() {
        output::progress(Page::default().put(WARN, "repaired").line(PLAIN, format_args!(": {repair}")));
    }
    let (halts, mut terminal) = (Halts::in_folder(context.folder.clone()), Terminal::new(context, yes));
    halt_on_signals(halts.clone(), context.ekslift.clone())?;
    let mut session =
        Session::new(&context.playbook, &context.versions, network, &mut store, &mut terminal, halts);
    let ended = work(&mut session).await;
    // The folder is free for the next command while the last notifications go out.
    drop(session);
    drop(store);
    terminal.close(ended.as_ref().err()).await;
    // No outcome follows an error, and the code is no less behind for it.
    if let Some(status) = context.folder.status::<Status>().unwrap_or_default().filter(|_| ended.is_err()) {
        let mut page = Page::default();
        report::code_duties(&mut page, &status);
        output::progress(&page);
    }
    Ok(ended?)
}

/// Says how a command has left the run, and last of all what to do next.
pub fn conclude(context: &Context, run: &Run) -> Outcome {
    show_outcome(
        context,
        &Status::of(run, run.closed_at.filter(|_| run.is_closed()).unwrap_or(Clock::system().now())),
    );
    Ok(Exit::of_run(run))
}
