//! `ekslift waive`

use ekslift_adapters::store::StateDir;
use ekslift_core::checks;
use ekslift_model::Minor;
use ekslift_model::clock::Clock;
use ekslift_model::upgrade::{Expiry, Fix, Waiver};
use ekslift_playbook::{Invalid, Playbook};
use ekslift_report::{BOLD, PLAIN};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::context::{Context, Globals};
use super::exit::Outcome;
use super::output;
use super::terminal::whoami;
use crate::{CliError, Exit};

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
    /// Waive it only on the hop that ends at this minor [default: on every hop]
    #[arg(long, value_name = "MINOR")]
    hop: Option<Minor>,
    /// Take the waiver back
    #[arg(long, conflicts_with_all = ["reason", "expires", "by"])]
    withdraw: bool,
}

/// A waiver recorded by `ekslift waive`, with its target minor: what is safe for one upgrade may not be for the next.
#[derive(Serialize, Deserialize)]
struct Given {
    to: Minor,
    /// Whether the waiver is only for the hop that ends at `to`, and not for every hop of a playbook with that target.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    one_hop: bool,
    waiver: Waiver,
}

impl Given {
    fn key(&self) -> String {
        format!("{} {}{}", self.to, if self.one_hop { "hop " } else { "" }, self.waiver.finding())
    }
}

/// Adds the waivers that this command has recorded for the playbook's target, and for the minors on its way.
pub fn add_given(state_dir: &StateDir, playbook: &mut Playbook) -> Result<(), CliError> {
    for Given { to, one_hop, waiver } in state_dir.waivers::<Given>()? {
        if to == playbook.to && !one_hop {
            playbook.waivers.push(waiver);
        } else if to <= playbook.to {
            playbook.hops.entry(to).or_default().waivers.push(waiver);
        }
    }
    Ok(())
}

pub fn run(globals: &Globals, args: Args) -> Outcome {
    let (check, object) = ekslift_playbook::waived_finding(&args.finding, &checks::ids())
        .map_err(|invalid| refusal("the finding", &args.finding, invalid))?;
    let context = globals.context()?;
    let playbook = &context.playbook;
    if let Some(hop) = args.hop.filter(|hop| !playbook.may_hop_to(*hop)) {
        let hint = "name a hop by its target, as " + Fix::ekslift("plan") + " does";
        return Err(CliError::new(Exit::BadInput, format!("no hop of this playbook ends at {hop}"), hint));
    }
    let (to, one_hop) = (args.hop.unwrap_or(playbook.to), args.hop.is_some());
    let Some(reason) = args.reason else { return withdraw(&context, &format!("{check}:{object}"), args.hop) };
    if reason.trim().is_empty() {
        return Err(CliError::new(Exit::BadInput, "`--reason` is empty", "say why the finding is safe"));
    }
    let now = Clock::system().now();
    let expiry = |text: &str| {
        ekslift_playbook::expiry(text, now).map_err(|invalid| refusal("`--expires`", text, invalid))
    };
    let expires: Option<Expiry> = args.expires.as_deref().map(expiry).transpose()?;
    let by = args.by.filter(|by| !by.trim().is_empty()).unwrap_or_else(whoami);
    let waiver = Waiver { check, object, reason: reason.trim().into(), by: Some(by), expires };

    let given = Given { to, one_hop, waiver };
    context.state_dir.keep_waiver(&given.key(), &given)?;
    context.format.print(&given, |page| {
        page.put(BOLD, given.waiver.finding()).line(PLAIN, format_args!(" is {}", given.waiver.record()));
        if one_hop {
            page.line(PLAIN, format_args!("It counts on the hop to {to} alone."));
        } else if playbook.whole_upgrade().hops() > 1 {
            page.line(
                PLAIN,
                format_args!("It counts on every hop up to {to}; `--hop MINOR` gives one for a single hop."),
            );
        }
    });
    advise(&context);
    Ok(Exit::Done)
}

/// Removes the recorded waivers of a finding: the one for `hop`, or with no `hop` those for any of the playbook's.
fn withdraw(context: &Context, finding: &str, hop: Option<Minor>) -> Outcome {
    let mut given = context.state_dir.waivers::<Given>()?;
    let counts = |it: &Given| match hop {
        Some(hop) => it.to == hop && (it.one_hop || hop != context.playbook.to),
        None => context.playbook.may_hop_to(it.to),
    };
    given.retain(|it| it.waiver.finding() == finding && counts(it));
    if given.is_empty() {
        let message = format!("`ekslift waive` has recorded no waiver of {finding}");
        return Err(CliError::new(Exit::BadInput, message, "if it is in the playbook, remove it there"));
    }
    given.iter().try_for_each(|it| context.state_dir.remove_waiver(&it.key()))?;
    context.format.print(&json!({ "withdrawn": finding }), |page| {
        page.put(BOLD, finding).line(PLAIN, " is no longer waived");
    });
    advise(context);
    Ok(Exit::Done)
}

fn advise(context: &Context) {
    let ekslift = &context.ekslift;
    output::next(match context.state_dir.runner_alive() {
        true => format!(
            "a runner is alive and keeps the waivers that it began with; halt it, then `{ekslift} resume`"
        ),
        false => format!("`{ekslift} check` shows what is left; `{ekslift} resume` continues an open run"),
    });
}

fn refusal(what: &str, text: &str, Invalid { problem, suggestion }: Invalid) -> CliError {
    CliError::new(Exit::BadInput, format!("{what} is `{text}`, which {problem}"), suggestion)
}
