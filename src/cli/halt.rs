//! `ekslift halt`: asks a live runner to halt, acts for one that has exited, and bypasses one that hangs.

use std::time::Duration;

use ekslift_core::journal::HaltRequest;
use ekslift_core::status::Status;
use ekslift_model::clock::Clock;
use ekslift_runner::{HaltReply, local_status, request_halt};

use super::context::{Context, Globals};
use super::exit::Outcome;
use super::locate::Ask;
use super::output::Format;
use super::session::{in_session, in_side_session};
use super::terminal::{show_outcome, whoami};
use super::{output, salvage};
use crate::{CliError, Exit};

/// How long a halt through the cluster may take. It leaves the whole command under a minute.
const LONGEST: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Args {
    /// Why, for the record and for whoever resumes
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: String,
}

pub async fn run(globals: &Globals, Args { reason }: Args) -> Outcome {
    let mut context = salvage::context(globals, Ask::IfInDoubt).await?;
    // Suppress the JSON event stream, so that the command prints one result however the halt is carried out.
    let format = std::mem::replace(&mut context.format, Format::Text);
    let here = local_status(&context.state_dir).unwrap_or_default().filter(|status| status.state.is_open());
    context.recall_api_server(here.is_some());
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
    let clock = Clock::system();
    let halt = in_side_session(context, async |session| session.halt_from_outside(&whoami(), reason).await);
    let halted = clock.within(LONGEST, halt).await.map_err(|late| {
        let hint = "try again; if EKS does not answer, halt from the machine that has the run, which does not need it";
        CliError::new(Exit::Unexpected, format!("the halt could not be confirmed: {late}"), hint)
    })?;
    Ok(Status::of(&halted?, clock.now()))
}

fn warn(why: &str) -> Option<Status> {
    output::note(format_args!("{why}, so halting through the cluster"));
    None
}
