//! `ekslift evidence`

use std::io::IsTerminal;

use ekslift_adapters::store::StateDir;
use ekslift_core::history::RunHistory;
use ekslift_core::journal::{Evidence, Record};
use ekslift_core::machine::Run;
use ekslift_model::RunId;
use ekslift_model::journal::Chain;
use ekslift_model::upgrade::Fix;
use ekslift_report::{PLAIN, Page};
use serde_json::json;

use super::context::{Context, Globals};
use super::exit::Outcome;
use super::{bundle, output};
use crate::{CliError, Exit};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what a run has kept
    List(Which),
    /// Print one item
    Show {
        /// A name from `evidence list`, or the end of one for the newest that matches
        name: String,
        #[command(flatten)]
        which: Which,
    },
    /// Write a run's journal, evidence and report as one .tar.gz, and print its digest
    Export(bundle::ExportArgs),
    /// Check that nothing in a bundle has been changed, removed or added
    Verify(bundle::VerifyArgs),
}

#[derive(Default, clap::Args)]
pub struct Which {
    /// A run from `history` [default: the last]
    #[arg(long, value_name = "ID")]
    pub run: Option<String>,
}

pub fn run(globals: &Globals, command: Command) -> Outcome {
    match command {
        Command::List(which) => {
            let context = globals.context()?;
            list(&context, &which.replay(&context)?)
        }
        Command::Show { name, which } => {
            let context = globals.context()?;
            show(&context, &which.replay(&context)?, &name)?
        }
        Command::Export(args) => return bundle::export(globals, args),
        Command::Verify(args) => return bundle::verify(globals, args),
    }
    Ok(Exit::Done)
}

impl Which {
    fn replay(&self, context: &Context) -> Result<Run, CliError> {
        Ok(Run::replay(&context.records(&chosen(&context.state_dir, self)?)?)?)
    }

    /// The chosen run's history and hash chain. Both come from one read of the journal, so they agree even
    /// while a runner is appending to it.
    pub fn run_history(&self, context: &Context) -> Result<(RunHistory, Chain), CliError> {
        self.run_history_in(&context.state_dir)
    }

    pub fn run_history_in(&self, state_dir: &StateDir) -> Result<(RunHistory, Chain), CliError> {
        let id = chosen(state_dir, self)?;
        // Check for a runner before reading the journal: one that exits in between has written its last record.
        let was_alive = state_dir.runner_alive();
        let chain = state_dir.chain(&id)?;
        let alive = (was_alive || state_dir.runner_alive()) && state_dir.runs()?.last() == Some(&id);
        let read = |digest: &_| state_dir.evidence(digest).inspect_err(|error| output::note(error)).ok();
        let mut run_history = RunHistory::of(chain.records()?, alive, read)?;
        run_history.head = chain.head();
        // Skip later runs whose journals cannot be read, so that they do not make this run unreadable too.
        let later = state_dir.runs()?.into_iter().skip_while(|it| *it != id).skip(1);
        let mut later = later.filter_map(|it| Run::replay(&state_dir.records::<Record>(&it).ok()?).ok());
        run_history.undone_by = later.find(|it| it.undoes(&run_history.run)).map(|it| it.id);
        Ok((run_history, chain))
    }
}

fn chosen(state_dir: &StateDir, which: &Which) -> Result<RunId, CliError> {
    let found =
        state_dir.runs()?.into_iter().rfind(|id| which.run.as_deref().is_none_or(|wanted| wanted == &**id));
    found.ok_or_else(|| {
        let state_dir = state_dir.path().display();
        let (message, hint) = match &which.run {
            Some(wanted) => (
                format!("{state_dir} has no run {wanted}"),
                Fix::ekslift("history") + " lists those that it has",
            ),
            None => (
                format!("no runs are kept in {state_dir}"),
                "evidence stays where the run was made; check `--state-dir`".into(),
            ),
        };
        CliError::new(Exit::BadInput, message, hint)
    })
}

fn list(context: &Context, run: &Run) {
    let entry = |item: &Evidence| json!({ "name": item.name, "bytes": item.bytes, "sha256": item.digest });
    let document = json!({ "run": run.id, "evidence": run.evidence.iter().map(entry).collect::<Vec<_>>() });
    context.format.print(&document, |page| {
        let rows = run
            .evidence
            .iter()
            .map(|item| [item.name.clone(), item.bytes.to_string(), format!("{:.12}", item.digest)]);
        page.table("", ["NAME", "BYTES", "SHA-256"], rows);
    });
}

fn show(context: &Context, run: &Run, name: &str) -> Result<(), CliError> {
    let Some(item) = run.evidence.iter().rfind(|item| item.name.ends_with(name) && !name.is_empty()) else {
        let message = format!("run {} has no evidence named {name}", run.id);
        return Err(CliError::new(
            Exit::BadInput,
            message,
            Fix::ekslift("evidence list") + " shows the names",
        ));
    };
    let content = context.state_dir.evidence(&item.digest)?;
    if !std::io::stdout().is_terminal() {
        output::bytes(&content);
        return Ok(());
    }
    // Evidence such as a pod log can hold escape sequences, so sanitise it before it reaches a terminal.
    let mut page = Page::default();
    for line in String::from_utf8_lossy(&content).lines() {
        page.line(PLAIN, line);
    }
    output::bytes(page.as_str().as_bytes());
    Ok(())
}
