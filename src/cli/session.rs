//! The setup shared by every command that changes a run: the store, signal handling, and the closing summary.

use ekslift_core::machine::Run;
use ekslift_core::status::Status;
use ekslift_model::clock::Clock;
use ekslift_report::{PLAIN, Page, WARN};
use ekslift_runner::{Copier, Halts, MemoryJournal, Network, Session};
use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use super::exit::Outcome;
use super::terminal::{Terminal, show_outcome, whoami};
use super::{output, screen};
use crate::{CliError, Exit};

/// Whether this process runs under `nohup`. Reading a signal's disposition takes unsafe code, but a child inherits an
/// ignored signal, and so survives it.
fn is_hangup_ignored() -> bool {
    std::process::Command::new("/bin/sh")
        .args(["-c", "kill -HUP $$"])
        .output()
        .is_ok_and(|it| it.status.success())
}

/// Ctrl-C, SIGTERM and SIGHUP halt the run. A second Ctrl-C exits at once.
fn halt_on_signals(halts: Halts, ekslift: String) -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = (!is_hangup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?;
    tokio::spawn(async move {
        let reason = tokio::select! {
            _ = interrupt.recv() => "Ctrl-C",
            _ = terminate.recv() => "SIGTERM",
            Some(()) = async { hangup.as_mut()?.recv().await } => "SIGHUP, or its terminal closed",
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
pub async fn in_session<T>(
    context: &Context,
    network: Network,
    yes: bool,
    work: impl AsyncFnOnce(&mut Session) -> Result<T, ekslift_runner::Error>,
) -> Result<T, CliError> {
    let mut store = context.state_dir.open()?;
    context.live.iter().try_for_each(|(_, access)| context.state_dir.keep_api_server(access))?;
    let copy = |bucket| {
        Copier::start(context.state_dir.clone(), bucket, context.playbook.timing.poll * 2, Clock::system())
    };
    let copier = context.bucket().await?.map(copy);
    for repair in store.repairs() {
        output::progress(Page::default().put(WARN, "repaired").line(PLAIN, format_args!(": {repair}")));
    }
    let (halts, mut terminal) = (Halts::in_directory(context.state_dir.clone()), Terminal::new(context, yes));
    halt_on_signals(halts.clone(), context.ekslift.clone())?;
    let mut session =
        Session::new(&context.playbook, &context.versions, network, &mut store, &mut terminal, halts);
    session.share_waivers(context.state_dir.waivers().unwrap_or_default());
    session.copy_with(copier.as_ref());
    let ended = Box::pin(work(&mut session)).await;
    // Release the state directory first, so that the next command can start while the last notifications go out.
    drop(session);
    drop(store);
    terminal.close(ended.as_ref().err()).await;
    if let Some(copier) = copier
        && let Some(why) = copier.finish().await
    {
        let ekslift = &context.ekslift;
        output::note(format_args!(
            "the state store's copy is behind ({why}); `{ekslift} history` here brings it up to date"
        ));
    }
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

/// Does `work` on the cluster alone, beside whichever runner has the state directory.
pub async fn in_side_session<T>(
    context: &Context,
    work: impl AsyncFnOnce(&mut Session) -> Result<T, ekslift_runner::Error>,
) -> Result<T, CliError> {
    let (mut journal, mut terminal) = (MemoryJournal::default(), Terminal::new(context, false));
    let network = context.network().await?;
    let mut session = Session::new(
        &context.playbook,
        &context.versions,
        network,
        &mut journal,
        &mut terminal,
        Halts::default(),
    );
    let ended = Box::pin(work(&mut session)).await;
    drop(session);
    terminal.close(ended.as_ref().err()).await;
    Ok(ended?)
}

/// Says how a command has left the run, and last of all what to do next.
pub fn conclude(context: &Context, run: &Run) -> Outcome {
    let closed_at = if run.is_closed() { run.lifecycle.closed_at() } else { None };
    show_outcome(context, &Status::of(run, closed_at.unwrap_or(Clock::system().now())));
    Ok(Exit::of_run(run))
}
