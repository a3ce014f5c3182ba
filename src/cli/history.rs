//! `ekslift history`

use ekslift_core::journal::Record;
use ekslift_core::machine::Run;
use ekslift_core::status::Status;
use ekslift_report::PLAIN;
use serde_json::json;

use super::archive;
use super::context::Globals;
use super::exit::Outcome;
use crate::Exit;

#[derive(clap::Args)]
pub struct Args {
    /// Read this state folder alone, and not the playbook's `state_store`
    #[arg(long)]
    local: bool,
}

pub async fn run(globals: &Globals, Args { local }: Args) -> Outcome {
    let context = archive::context(globals, local).await?;
    let archive = archive::open(&context).await?;
    let mut runs = Vec::new();
    for id in archive.runs()? {
        let records: Vec<Record> = archive.chain(&id).await?.records()?;
        let run = Run::replay(&records)?;
        let status = Status::of(&run, records.last().map_or(run.started_at, |last| last.at));
        runs.push(status.with_runner(archive::has_runner(&context, &run).await));
    }
    context.format.print(&json!({ "runs": runs }), |page| match runs.as_slice() {
        [] => {
            _ = page.line(PLAIN, format_args!("No runs are kept in {}.", context.state_dir.path().display()))
        }
        runs => ekslift_report::history(page, runs),
    });
    Ok(Exit::Done)
}
