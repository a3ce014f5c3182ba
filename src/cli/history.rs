//! `ekslift history`

use ekslift_report::PLAIN;
use serde_json::json;

use super::context::Globals;
use super::exit::Outcome;
use crate::Exit;

pub fn run(globals: &Globals) -> Outcome {
    let context = globals.context()?;
    let alive = context.state_dir.runner_alive();
    let mut runs = Vec::new();
    for id in context.state_dir.runs()? {
        runs.push(ekslift_runner::replayed_status(&context.state_dir, &id)?.with_runner(alive));
    }
    context.format.print(&json!({ "runs": runs }), |page| match runs.as_slice() {
        [] => {
            _ = page.line(PLAIN, format_args!("No runs are kept in {}.", context.state_dir.path().display()))
        }
        runs => ekslift_report::history(page, runs),
    });
    Ok(Exit::Done)
}
