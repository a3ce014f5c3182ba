//! `ekslift halt`: through the runner if it answers, in its place if it has gone, and past it if it hangs.

use std::time::Duration;

use super::context::{Context, Globals};
use super::exit::{Exit, Fault, Outcome};
use super::output::{self, Format};
use super::session::in_session;
use super::status::local_status;
use super::terminal::{Terminal, show_outcome, whoami};
use crate::clock::Clock;
use crate::machine::{HaltRequest, Reason};
use crate::runner::{Halts, MemoryJournal, Session, Status};

/// A runner that is well has the fence back in a fraction of this.
const RUNNERS_TURN: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct Args {
    /// Why, for the record and for whoever resumes
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: String,
}

pub async fn run(globals: &Globals, Args { reason }: Args) -> Outcome {
    let mut context = globals.context()?;
    // One result, whichever way the halt goes, and no stream of events.
    let format = std::mem::replace(&mut context.format, Format::Text);
    let here = local_status(&context).unwrap_or_default().filter(|status| status.state.is_open());
    let halted_here = match here {
        Some(status) => {
            halt_here(&context, HaltRequest { run: status.run, by: whoami(), reason: reason.clone() }).await?
        }
        None => None,
    };
    let status = match halted_here {
        Some(status) => status,
        None => halt_from_outside(&context, &reason).await?,
    };
    context.format = format;
    if format == Format::Json {
        format.print(&status, |_| {});
    }
    show_outcome(&context, &status);
    Ok(if status.fence_unconfirmed.is_some() { Exit::Unexpected } else { Exit::Done })
}

/// `None` if the run has to be halted through the cluster after all.
async fn halt_here(context: &Context, request: HaltRequest) -> Result<Option<Status>, Fault> {
    let clock = Clock::system();
    if let Err(error) = context.folder.request_halt(&request) {
        return Ok(warn(&error.to_string()));
    }
    let taken = || context.folder.halt_request::<HaltRequest>().is_ok_and(|filed| filed.is_none());
    let is_halted = |status: &Status| status.reason == Some(Reason::Requested);
    while context.folder.runner_alive() {
        match local_status(context).unwrap_or_default() {
            Some(status) if is_halted(&status) && taken() => return Ok(Some(status)),
            // With no fence up there is nothing to do in its place, and it finds the request before any write.
            Some(status) if clock.elapsed() > RUNNERS_TURN * 5 && status.fenced_since.is_none() => {
                let message = "the runner does not answer; it has no fence up, and halts before it writes anything more";
                return Err(Fault::new(Exit::Held, message, "end its process, then `ekslift halt` again"));
            }
            Some(status) if status.fenced_since.is_none() => {}
            _ if clock.elapsed() > RUNNERS_TURN => return Ok(warn("the runner has not answered yet")),
            _ => {}
        }
        clock.sleep(GLANCE).await;
    }
    if let Some(status) =
        local_status(context).unwrap_or_default().filter(|status| taken() && is_halted(status))
    {
        return Ok(Some(status));
    }
    match in_session(context, context.network().await?, false, async |session| session.halt(&request).await)
        .await
    {
        Ok(run) => Ok(Some(Status::of(&run, clock.now()))),
        Err(fault) if matches!(fault.exit, Exit::Held | Exit::Unexpected) => Ok(warn(&fault.message)),
        Err(fault) => Err(fault),
    }
}

async fn halt_from_outside(context: &Context, reason: &str) -> Result<Status, Fault> {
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
    let halted = session.halt_from_outside(&whoami(), reason).await;
    drop(session);
    terminal.close(halted.as_ref().err()).await;
    Ok(Status::of(&halted?, Clock::system().now()))
}

fn warn(why: &str) -> Option<Status> {
    output::note(format_args!("{why}, so halting through the cluster"));
    None
}
