//! `ekslift history`

use serde_json::json;

use super::context::Globals;
use super::exit::{Exit, Outcome};
use crate::machine::Run;
use crate::report::{self, PLAIN};
use crate::runner::Status;

pub fn run(globals: &Globals) -> Outcome {
    let context = globals.context()?;
    let alive = context.folder.runner_alive();
    let mut runs = Vec::new();
    for id in context.folder.runs()? {
        let records = context.records(&id)?;
        let run = Run::replay(&records)?;
        runs.push(Status::of(&run, records.last().map_or(run.started_at, |last| last.at)).with_runner(alive));
    }
    context.format.print(&json!({ "runs": runs }), |page| match runs.as_slice() {
        [] => _ = page.line(PLAIN, format_args!("No runs are kept in {}.", context.folder.path().display())),
        runs => report::history(page, runs),
    });
    Ok(Exit::Done)
}
