//! `ekslift report`

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use ekslift_report::{Document, OPENINGS, PLAIN};
use serde_json::json;

use super::context::Globals;
use super::evidence::Which;
use super::exit::Outcome;
use super::outfile::{Kind, Outfile};
use super::{bundle, output};
use crate::{CliError, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it, or `-` for stdout. Only an earlier report is replaced
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// [default: by the extension of FILE, and markdown for stdout]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Form>,
    #[command(flatten)]
    which: Which,
    /// Report on the run in this evidence bundle, with no playbook or state folder
    #[arg(long, value_name = "FILE", conflicts_with = "run")]
    bundle: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    Html,
    #[value(alias = "md")]
    Markdown,
}

/// A report's format and output file, checked before any work is done.
pub struct Destination {
    form: Form,
    /// `None` for stdout.
    file: Option<Outfile>,
}

pub async fn run(globals: &Globals, Args { out, format, which, bundle }: Args) -> Outcome {
    let destination = Destination::new(&out, format)?;
    let run_history = match bundle {
        Some(path) => bundle::open(&path)?.run_history,
        None => which.run_history(&which.context(globals).await?).await?.0,
    };
    destination.write(&Document::of(&run_history))?;
    if destination.is_file() {
        let (run, state) = (&run_history.run.id, run_history.status.state);
        let document =
            json!({ "file": out.to_string_lossy(), "format": destination.form, "run": run, "state": state });
        globals.output.print(&document, |page| {
            page.line(PLAIN, format_args!("Wrote the report of run {run} ({state}) to {}.", out.display()));
        });
    }
    Ok(Exit::Done)
}

impl Destination {
    pub fn new(path: &Path, form: Option<Form>) -> Result<Self, CliError> {
        if path == Path::new("-") {
            return Ok(Self { form: form.unwrap_or(Form::Markdown), file: None });
        }
        let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
        let form = match (form, extension.as_deref()) {
            (Some(form), _) => form,
            (_, Some("html" | "htm") | None) => Form::Html,
            (_, Some("md" | "markdown")) => Form::Markdown,
            (_, Some(other)) => {
                let hint = match other {
                    "pdf" => "write an .html file, and print it to PDF from a browser",
                    _ => "end its name with .html or .md",
                };
                return Err(CliError::new(
                    Exit::BadInput,
                    format_args!("a report has no format for .{other}"),
                    hint,
                ));
            }
        };
        let opens = |opening: &[u8]| OPENINGS.iter().any(|ours| opening.starts_with(ours.as_bytes()));
        Ok(Self { form, file: Some(Outfile::claim(path, Kind { name: "a report", opens })?) })
    }

    pub fn is_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn write(&self, document: &Document) -> Result<(), CliError> {
        let text = match self.form {
            Form::Html => ekslift_report::html(document),
            Form::Markdown => ekslift_report::markdown(document),
        };
        match &self.file {
            Some(file) => file.write(text.as_bytes())?,
            None => output::bytes(text.as_bytes()),
        }
        Ok(())
    }
}
