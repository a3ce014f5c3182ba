//! `ekslift status`

use serde_json::json;

use super::context::{Context, Globals};
use super::exit::{Exit, Fault, Outcome};
use super::terminal::show_next_moves;
use crate::clock::Clock;
use crate::machine::HaltRequest;
use crate::report::{self, PLAIN};
use crate::runner::{State, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Print it again at each change, until the run stops running
    #[arg(long)]
    watch: bool,
}

pub async fn run(globals: &Globals, Args { watch }: Args) -> Outcome {
    let (context, clock) = (globals.context()?, Clock::system());
    let mut shown = None;
    loop {
        let Some(status) = current(&context).await? else {
            let cluster = &context.playbook.cluster.name;
            let document = json!({ "cluster": cluster, "state": null, "phase": null, "blockers": [] });
            context.format.print(&document, |page| {
                _ = page.line(PLAIN, format_args!("{cluster} has no run, here or in the cluster."))
            });
            return Ok(Exit::Done);
        };
        // The heartbeat alone is no change.
        let gist = Some(Status { updated_at: status.started_at, ..status.clone() });
        if gist != shown {
            context.format.print(&status, |page| {
                report::status(if shown.is_some() { page.end() } else { page }, &status, clock.now());
            });
            shown = gist;
        }
        if !watch || status.state != State::Running {
            show_next_moves(&context, &status);
            return Ok(Exit::Done);
        }
        clock.sleep(context.playbook.timing.poll).await;
    }
}

/// A run in this folder is answered for offline. Only with none is the cluster asked.
async fn current(context: &Context) -> Result<Option<Status>, Fault> {
    if let Some(status) = local_status(context)? {
        return Ok(Some(status));
    }
    let mut observer = context.observer().await?;
    Ok(observer.handover().await?.map(|held| held.status(&context.playbook, observer.clock().now())))
}

/// From the status file, or from the journal if that file is damaged. It never opens sled.
pub fn local_status(context: &Context) -> Result<Option<Status>, Fault> {
    // Asked first: a runner that exits between the two reads has written its last status by then.
    let alive = context.folder.runner_alive();
    let status = match context.folder.status::<Status>() {
        Ok(Some(status)) => Some(status),
        _ => context.last_run()?.map(|run| Status::of(&run, Clock::system().now())),
    };
    let request = context.folder.halt_request::<HaltRequest>().unwrap_or_default();
    Ok(status.map(|status| {
        status.with_runner(alive || context.folder.runner_alive()).with_request(request.as_ref())
    }))
}
