//! `ekslift halt`: asks a live runner to halt, acts for one that has exited, and bypasses one that hangs.

use ekslift_core::journal::HaltRequest;
use ekslift_core::status::Status;
use ekslift_model::clock::Clock;
use ekslift_runner::{HaltReply, Halts, MemoryJournal, Session, local_status, request_halt};

use super::context::{Context, Globals};
use super::exit::Outcome;
use super::output;
use super::output::Format;
use super::session::in_session;
use super::terminal::{Terminal, show_outcome, whoami};
use crate::{CliError, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// Why, for the record and for whoever resumes
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: String,
}

pub async fn run(globals: &Globals, Args { reason }: Args) -> Outcome {
    let mut context = globals.context()?;
    // Suppress the JSON event stream, so that the command prints one result however the halt is carried out.
    let format = std::mem::replace(&mut context.format, Format::Text);
    let here = local_status(&context.state_dir).unwrap_or_default().filter(|status| status.state.is_open());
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

/// Halts the run through this machine's state directory. `None` if it has to be halted through the cluster instead.
async fn halt_here(context: &Context, request: HaltRequest) -> Result<Option<Status>, CliError> {
    let clock = Clock::system();
    match request_halt(&context.state_dir, &request, &clock).await? {
        HaltReply::Halted(status) => return Ok(Some(*status)),
        HaltReply::Unanswered(why) => return Ok(warn(&why)),
        HaltReply::NoRunner => {}
    }
    match in_session(context, context.network().await?, false, async |session| session.halt(&request).await)
        .await
    {
        Ok(run) => Ok(Some(Status::of(&run, clock.now()))),
        Err(error) if matches!(error.exit, Exit::Held | Exit::Unexpected) => Ok(warn(&error.message)),
        Err(error) => Err(error),
    }
}

async fn halt_from_outside(context: &Context, reason: &str) -> Result<Status, CliError> {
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
