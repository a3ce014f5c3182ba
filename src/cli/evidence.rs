//! `ekslift evidence`

use std::io::IsTerminal;

use serde_json::json;

use super::context::{Context, Globals};
use super::exit::{Exit, Fault, Outcome};
use super::{bundle, output};
use crate::machine::{Evidence, Record, Run};
use crate::model::RunId;
use crate::report::{Dossier, PLAIN, Page};
use crate::store::{Chain, Folder};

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
    fn replay(&self, context: &Context) -> Result<Run, Fault> {
        Ok(Run::replay(&context.records(&chosen(&context.folder, self)?)?)?)
    }

    /// The journal is read once, so that beside a live runner the two still agree.
    pub fn dossier(&self, context: &Context) -> Result<(Dossier, Chain), Fault> {
        self.dossier_in(&context.folder)
    }

    pub fn dossier_in(&self, folder: &Folder) -> Result<(Dossier, Chain), Fault> {
        let id = chosen(folder, self)?;
        // Asked first: a runner that exits meanwhile has written its last record by then.
        let was_alive = folder.runner_alive();
        let chain = folder.chain(&id)?;
        let alive = (was_alive || folder.runner_alive()) && folder.runs()?.last() == Some(&id);
        let read = |digest: &_| folder.evidence(digest).inspect_err(|error| output::note(error)).ok();
        let mut dossier = Dossier::of(chain.records()?, alive, read)?;
        dossier.head = chain.head();
        // A later journal that cannot be read must not keep anyone from this one.
        let later = folder.runs()?.into_iter().skip_while(|it| *it != id).skip(1);
        let mut later = later.filter_map(|it| Run::replay(&folder.records::<Record>(&it).ok()?).ok());
        dossier.undone_by = later.find(|it| it.undoes(&dossier.run)).map(|it| it.id);
        Ok((dossier, chain))
    }
}

fn chosen(folder: &Folder, which: &Which) -> Result<RunId, Fault> {
    let found =
        folder.runs()?.into_iter().rfind(|id| which.run.as_deref().is_none_or(|wanted| wanted == &**id));
    found.ok_or_else(|| {
        let folder = folder.path().display();
        let (message, hint) = match &which.run {
            Some(wanted) => {
                (format!("{folder} has no run {wanted}"), "`ekslift history` lists those that it has")
            }
            None => (
                format!("no runs are kept in {folder}"),
                "evidence stays where the run was made; check `--state-dir`",
            ),
        };
        Fault::new(Exit::BadInput, message, hint)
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

fn show(context: &Context, run: &Run, name: &str) -> Result<(), Fault> {
    let Some(item) = run.evidence.iter().rfind(|item| item.name.ends_with(name) && !name.is_empty()) else {
        let message = format!("run {} has no evidence named {name}", run.id);
        return Err(Fault::new(Exit::BadInput, message, "`ekslift evidence list` shows the names"));
    };
    let content = context.folder.evidence(&item.digest)?;
    if !std::io::stdout().is_terminal() {
        output::bytes(&content);
        return Ok(());
    }
    // A log can hold anything, and a terminal would obey it.
    let mut page = Page::default();
    for line in String::from_utf8_lossy(&content).lines() {
        page.line(PLAIN, line);
    }
    output::bytes(page.as_str().as_bytes());
    Ok(())
}
