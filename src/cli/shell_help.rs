//! `ekslift completions` and `ekslift man`

use std::path::PathBuf;

use clap_complete::Shell;
use ekslift_model::upgrade::Fix;

use super::exit::Outcome;
use super::output;
use crate::{CliError, Exit};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// [default: the one in $SHELL]
    #[arg(value_enum, ignore_case = true)]
    shell: Option<Shell>,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write a page for each command into this folder, in place of printing one page
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub fn completions(mut command: clap::Command, CompletionsArgs { shell }: CompletionsArgs) -> Outcome {
    let shell = shell.or_else(Shell::from_env).ok_or_else(|| {
        let hint = "name one, as in " + Fix::ekslift("completions bash");
        CliError::new(Exit::BadInput, "$SHELL names no known shell", hint)
    })?;
    // Straight to stdout, the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ekslift", &mut script);
    output::bytes(&script);
    Ok(Exit::Done)
}

pub fn man(command: clap::Command, ManArgs { dir }: ManArgs) -> Outcome {
    let Some(dir) = dir else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page)?;
        output::bytes(&page);
        return Ok(Exit::Done);
    };
    std::fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(command, &dir)).map_err(
        |error| {
            CliError::new(
                Exit::BadInput,
                format!("cannot write to {}: {error}", dir.display()),
                "name another `--dir`",
            )
        },
    )?;
    Ok(Exit::Done)
}
