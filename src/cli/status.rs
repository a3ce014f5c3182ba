//! `ekslift status`

use std::time::Duration;

use serde_json::json;

use super::context::{Context, Globals};
use super::exit::{Exit, Fault, Outcome};
use super::output::{self, Format};
use super::terminal::show_next_moves;
use crate::clock::Clock;
use crate::machine::{HaltRequest, Run};
use crate::model::RunId;
use crate::report::{self, PLAIN};
use crate::runner::{State, Status};

/// How long the cluster may take to answer when this folder already has an answer.
const SECOND_OPINION: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Follow it in the live view, or line by line, until the run stops running
    #[arg(long)]
    watch: bool,
}

pub async fn run(globals: &Globals, Args { watch }: Args) -> Outcome {
    let context = globals.context()?;
    // Whoever reads the stream takes it a line at a time, even if it ends with its first.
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
        return super::watch::follow(&context, status).await;
    }
    if is_stream {
        output::json_line(&status);
    } else {
        context.format.print(&status, |page| report::status(page, &status, Clock::system().now()));
    }
    show_next_moves(&context, &status);
    Ok(Exit::Done)
}

/// The status, and any doubt about it. Only a live runner's word is final: otherwise someone else may have
/// taken its run over, or begun another.
pub async fn current(context: &Context) -> Result<Option<(Status, Option<String>)>, Fault> {
    let clock = Clock::system();
    let ask_cluster = async { Ok::<_, Fault>(context.observer().await?.handover().await?) };
    let here = match local_status(context)? {
        Some(here) if here.state == State::Running => return Ok(Some((here, None))),
        Some(here) => here,
        None => {
            return Ok(ask_cluster.await?.map(|held| (held.status(&context.playbook, clock.now()), None)));
        }
    };
    let caveat = match clock.within(SECOND_OPINION, ask_cluster).await {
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
        Ok(Err(fault)) => Some(unasked(fault.message)),
        Err(late) => Some(unasked(late.to_string())),
    };
    Ok(Some((here, caveat)))
}

fn unasked(why: String) -> String {
    format!("the cluster could not be asked, so this is only what the state folder knows: {why}")
}

/// From the status file, or from the journal if that file is damaged or behind. It never opens sled.
pub fn local_status(context: &Context) -> Result<Option<Status>, Fault> {
    // Asked first: a runner that exits between the two reads has written its last status by then.
    let alive = context.folder.runner_alive();
    let is_current = alive || context.folder.status_is_current();
    let status = match context.folder.status::<Status>() {
        Ok(Some(filed)) if is_current => Some(filed),
        // Only the file has the nodes' counts, so it is kept unless the last records have changed the gist.
        Ok(Some(filed)) => {
            let gist = |status: &Status| (status.run.clone(), status.state, status.phase);
            let replayed = last_replayed(context).unwrap_or_default();
            replayed.filter(|replayed| gist(replayed) != gist(&filed)).or(Some(filed))
        }
        _ => last_replayed(context)?,
    };
    let request = context.folder.halt_request::<HaltRequest>().unwrap_or_default();
    Ok(status.map(|status| {
        status.with_runner(alive || context.folder.runner_alive()).with_request(request.as_ref())
    }))
}

fn last_replayed(context: &Context) -> Result<Option<Status>, Fault> {
    context.folder.runs()?.last().map(|run| replayed(context, run).map(Status::onward)).transpose()
}

/// A run as its last record left it.
pub fn replayed(context: &Context, run: &RunId) -> Result<Status, Fault> {
    let records = context.records(run)?;
    let run = Run::replay(&records)?;
    Ok(Status::of(&run, records.last().map_or(run.started_at, |last| last.at)))
}
