//! `ekslift history`

use serde_json::json;

use super::context::Globals;
use super::exit::{Exit, Outcome};
use super::status::replayed;
use crate::report::{self, PLAIN};

pub fn run(globals: &Globals) -> Outcome {
    let context = globals.context()?;
    let alive = context.folder.runner_alive();
    let mut runs = Vec::new();
    for id in context.folder.runs()? {
        runs.push(replayed(&context, &id)?.with_runner(alive));
    }
    context.format.print(&json!({ "runs": runs }), |page| match runs.as_slice() {
        [] => _ = page.line(PLAIN, format_args!("No runs are kept in {}.", context.folder.path().display())),
        runs => report::history(page, runs),
    });
    Ok(Exit::Done)
}
