//! `ekslift approve`

use ekslift_core::journal::{Grant, OpenQuestion};
use ekslift_core::status::State;
use ekslift_model::upgrade::Fix;
use ekslift_report::{GOOD, PLAIN, Page};
use serde_json::json;

use super::context::Globals;
use super::exit::Outcome;
use super::session::{in_session, in_side_session};
use super::terminal::{is_held_elsewhere, whoami};
use super::{output, prompt, status};
use crate::{CliError, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// Who approves [default: you]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    by: Option<String>,
    /// At a terminal, do not ask again
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(globals: &Globals, Args { by, yes }: Args) -> Outcome {
    let mut context = globals.context().await?;
    let status = status::current(&context).await?.map(|(status, _)| status);
    let Some((status, question)) = status.and_then(|status| Some((status.clone(), *status.question?))) else {
        let message = format!("no run of {} is waiting for an approval", context.playbook.cluster.name);
        let hint = Fix::ekslift("status")
            + " shows the run; until its first change, only a run with `--wait` or `approvals.ask` is seen from other machines";
        return Err(CliError::new(Exit::BadInput, message, hint));
    };
    let OpenQuestion { id, approval, text } = question;
    let mut page = Page::default();
    text.lines().for_each(|line| _ = page.line(PLAIN, line));
    output::progress(&page);
    if !yes
        && prompt::is_possible()
        && !prompt::confirms(&format!("Approve {approval} on {}?", status.cluster))
    {
        return Err(ekslift_runner::Error::NotApproved.into());
    }

    let by = by.map_or_else(whoami, |name| format!("{name} ({})", whoami()));
    let grant = Grant { question: id, by };
    let format = std::mem::take(&mut context.format);
    if context.cluster.open.is_some() || status.state == State::Running {
        in_side_session(&context, async |session| session.approve(&status.run, &grant).await).await?;
    } else {
        let network = context.network().await?;
        in_session(&context, network, false, async |session| session.approve(&status.run, &grant).await)
            .await?;
    }
    format.print(&json!({ "run": status.run, "approval": approval, "by": grant.by }), |page| {
        page.put(GOOD, "approved").line(PLAIN, format_args!(": {approval}, by {}", grant.by));
    });
    let ekslift = &context.ekslift;
    output::next(match status.state {
        State::Running => format!("its runner goes on by itself; `{ekslift} status --watch` follows it"),
        _ if is_held_elsewhere(&context, &status) => {
            format!(
                "the run goes on when its holder resumes it, or from here with `{ekslift} resume --take-over`"
            )
        }
        _ => format!("the run goes on at its next `{ekslift} resume`"),
    });
    Ok(Exit::Done)
}
