//! `ekslift waive`

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::context::{Context, Globals};
use super::exit::{Exit, Fault, Outcome};
use super::output;
use super::terminal::whoami;
use crate::checks;
use crate::clock::Clock;
use crate::model::{Expiry, Minor, Waiver};
use crate::playbook::{self, Invalid};
use crate::report::{BOLD, PLAIN};
use crate::store::Folder;

#[derive(clap::Args)]
pub struct Args {
    /// The finding, as `check` shows it. The object may have * and ?
    #[arg(value_name = "CHECK:OBJECT")]
    finding: String,
    /// Why it is safe
    #[arg(long, value_name = "TEXT", required_unless_present = "withdraw")]
    reason: Option<String>,
    /// A duration such as 12h, or the last day such as 2027-01-31 [default: never]
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
    /// Who accepts it [default: you]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Take the waiver back
    #[arg(long, conflicts_with_all = ["reason", "expires", "by"])]
    withdraw: bool,
}

/// What is safe on the way to one minor says nothing of the next.
#[derive(Serialize, Deserialize)]
struct Given {
    to: Minor,
    waiver: Waiver,
}

/// The waivers that this command has recorded for an upgrade to `to`.
pub fn given(folder: &Folder, to: Minor) -> Result<Vec<Waiver>, Fault> {
    Ok(folder
        .waivers::<Given>()?
        .into_iter()
        .filter(|given| given.to == to)
        .map(|given| given.waiver)
        .collect())
}

pub fn run(globals: &Globals, args: Args) -> Outcome {
    let (check, object) = playbook::waived_finding(&args.finding, &checks::ids())
        .map_err(|invalid| refusal("the finding", &args.finding, invalid))?;
    let context = globals.context()?;
    let Some(reason) = args.reason else { return withdraw(&context, &format!("{check}:{object}")) };
    if reason.trim().is_empty() {
        return Err(Fault::new(Exit::BadInput, "`--reason` is empty", "say why the finding is safe"));
    }
    let now = Clock::system().now();
    let expiry =
        |text: &str| playbook::expiry(text, now).map_err(|invalid| refusal("`--expires`", text, invalid));
    let expires: Option<Expiry> = args.expires.as_deref().map(expiry).transpose()?;
    let by = args.by.filter(|by| !by.trim().is_empty()).unwrap_or_else(whoami);
    let waiver = Waiver { check, object, reason: reason.trim().into(), by: Some(by), expires };

    let given = Given { to: context.playbook.to, waiver };
    context.folder.keep_waiver(&key(&context, &given.waiver.finding()), &given)?;
    context.format.print(&given, |page| {
        page.put(BOLD, given.waiver.finding()).line(PLAIN, format_args!(" is {}", given.waiver.record()));
    });
    advise(&context);
    Ok(Exit::Done)
}

fn withdraw(context: &Context, finding: &str) -> Outcome {
    if !given(&context.folder, context.playbook.to)?.iter().any(|waiver| waiver.finding() == finding) {
        let message = format!("`ekslift waive` has recorded no waiver of {finding}");
        return Err(Fault::new(Exit::BadInput, message, "if it is in the playbook, remove it there"));
    }
    context.folder.remove_waiver(&key(context, finding))?;
    context.format.print(&json!({ "withdrawn": finding }), |page| {
        page.put(BOLD, finding).line(PLAIN, " is no longer waived");
    });
    advise(context);
    Ok(Exit::Done)
}

fn key(context: &Context, finding: &str) -> String {
    format!("{} {finding}", context.playbook.to)
}

fn advise(context: &Context) {
    let ekslift = &context.ekslift;
    output::next(match context.folder.runner_alive() {
        true => format!(
            "a runner is alive and keeps the waivers that it began with; halt it, then `{ekslift} resume`"
        ),
        false => format!("`{ekslift} check` shows what is left; `{ekslift} resume` continues an open run"),
    });
}

fn refusal(what: &str, text: &str, Invalid { problem, suggestion }: Invalid) -> Fault {
    Fault::new(Exit::BadInput, format!("{what} is `{text}`, which {problem}"), suggestion)
}
