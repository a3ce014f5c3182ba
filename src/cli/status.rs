//! `ekslift status`

use std::time::Duration;

use ekslift_core::status::{State, Status};
use ekslift_model::clock::Clock;
use ekslift_report::PLAIN;
use serde_json::json;

use super::context::{Context, Globals};
use super::exit::Outcome;
use super::output::Format;
use super::terminal::show_next_moves;
use super::{output, watch};
use crate::{CliError, Exit};

/// How long to wait for the cluster's record of the run, when the state directory already has a status.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Follow it in the live view, or line by line, until the run stops running
    #[arg(long)]
    watch: bool,
}

pub async fn run(globals: &Globals, Args { watch }: Args) -> Outcome {
    let context = globals.context()?;
    // `--watch -o json` prints one line for each status, even when there is only one.
    let is_stream = watch && context.format == Format::Json;
    let Some((status, caveat)) = current(&context).await? else {
        let cluster = &context.playbook.cluster.name;
        let document = json!({ "cluster": cluster, "state": null, "phase": null, "blockers": [] });
        if is_stream {
            output::json_line(&document);
        } else {
            context.format.print(&document, |page| {
                _ = page.line(PLAIN, format_args!("{cluster} has no run, here or in the cluster."))
            });
        }
        return Ok(Exit::Done);
    };
    caveat.into_iter().for_each(output::note);
    if watch && status.state == State::Running {
        return watch::follow(&context, status).await;
    }
    if is_stream {
        output::json_line(&status);
    } else {
        context.format.print(&status, |page| ekslift_report::status(page, &status, Clock::system().now()));
    }
    show_next_moves(&context, &status);
    Ok(Exit::Done)
}

/// The run's status, and a caveat if it may be out of date. The local status is final only while a runner is
/// alive here: otherwise someone else may have taken the run over, or begun another.
pub async fn current(context: &Context) -> Result<Option<(Status, Option<String>)>, CliError> {
    let clock = Clock::system();
    let ask_cluster = async { Ok::<_, CliError>(context.observer().await?.cluster_run_state().await?) };
    let here = match ekslift_runner::local_status(&context.state_dir)? {
        Some(here) if here.state == State::Running => return Ok(Some((here, None))),
        Some(here) => here,
        None => {
            return Ok(ask_cluster.await?.map(|held| (held.status(&context.playbook, clock.now()), None)));
        }
    };
    let caveat = match clock.within(CLUSTER_TIMEOUT, ask_cluster).await {
        Ok(Ok(Some(held))) => {
            let holder = context.last_run().unwrap_or_default().map(|run| run.holder);
            let theirs = held.lease.as_ref().filter(|lease| holder.is_some_and(|ours| ours != lease.holder));
            if let Some(lease) = theirs {
                let caveat = format!("{} holds the run, from another state folder", lease.holder);
                return Ok(Some((held.status(&context.playbook, clock.now()), Some(caveat))));
            }
            None
        }
        Ok(Ok(None)) => here.fenced_since.map(|_| {
            "the cluster has no record of this run; if someone took it over and closed it, the fence is gone".into()
        }),
        Ok(Err(error)) => Some(unreachable_caveat(error.message)),
        Err(late) => Some(unreachable_caveat(late.to_string())),
    };
    Ok(Some((here, caveat)))
}

fn unreachable_caveat(why: String) -> String {
    format!("the cluster could not be asked, so this is only what the state folder knows: {why}")
}
