//! `ekslift guard`

use std::fs::File;
use std::io;
use std::io::Read;
use std::path::{Path, PathBuf};

use ekslift_core::checks;
use ekslift_model::clock::Clock;
use ekslift_model::upgrade::Phase;
use ekslift_model::{ClusterName, Minor};
use ekslift_playbook::{HopPlaybook, Playbook};
use ekslift_report::{BOLD, PLAIN};
use ekslift_terraform::{Intent, MOST_PLAN_BYTES, Plan};
use serde_json::json;
use strum::VariantArray;

use super::context::Globals;
use super::exit::Outcome;
use super::flags::one_of;
use super::output;
use crate::{CliError, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// The output of `terraform show -json PLAN`, or - for stdin
    #[arg(value_name = "PLAN_JSON")]
    plan: PathBuf,
    /// The phase that the plan is for
    #[arg(long, value_name = "PHASE", ignore_case = true, value_parser = one_of(Phase::VARIANTS))]
    phase: Phase,
    /// The cluster's name [default: the playbook's]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The target of the upgrade or its hop, in a rollback too [default: the playbook's]
    #[arg(long, value_name = "MINOR")]
    to: Option<Minor>,
}

pub fn run(globals: &Globals, args: &Args) -> Outcome {
    let playbook = playbook(globals, args)?;
    let plan = read(&args.plan)?;
    let now = Clock::system().now();
    let waive = |finding| checks::waive(finding, &playbook.waivers, now);
    let findings = ekslift_terraform::guard(&plan, &Intent::phase(&playbook, args.phase), &waive);
    let (cluster, from, to) = (&playbook.cluster, playbook.from, playbook.to);
    let document =
        json!({ "cluster": cluster.name, "from": from, "to": to, "phase": args.phase, "findings": findings });
    globals.output.print(&document, |page| {
        ekslift_report::every_finding(page, &findings);
        page.end().put(BOLD, format_args!("{}, {from} to {to}, {}", cluster.name, args.phase));
        page.line(PLAIN, format_args!(": {}", ekslift_report::tally(&findings)));
    });
    let exit = Exit::of_findings(&findings);
    if exit == Exit::Blocked {
        output::next(
            "do not apply this plan; follow each fix, plan again, and give this command the new plan",
        );
    }
    Ok(exit)
}

/// The playbook on disk if it is for the upgrade that the flags name, or else a minimal one with no pins or waivers.
fn playbook(globals: &Globals, args: &Args) -> Result<HopPlaybook, CliError> {
    let written = globals.has_playbook().then(|| globals.load_playbook()).transpose()?.map(|it| it.playbook);
    let name = args
        .cluster
        .as_deref()
        .map(ClusterName::new)
        .or_else(|| Some(written.as_ref()?.cluster.name.clone()));
    let (Some(name), Some(to)) = (name, args.to.or_else(|| Some(written.as_ref()?.to))) else {
        let message = "there is no playbook to name the cluster and the target";
        return Err(CliError::new(Exit::BadInput, message, "give `--cluster NAME` and `--to MINOR`"));
    };
    match written {
        Some(playbook) if playbook.cluster.name == name && playbook.may_hop_to(to) => {
            return Ok(playbook.hop_to(to));
        }
        Some(Playbook { settings, to, .. }) => output::note(format_args!(
            "{} takes {} to {to}, so its pins and waivers do not count here",
            globals.playbook.display(),
            settings.cluster.name
        )),
        None => {}
    }
    Ok(Playbook::minimal(name, to).first_hop())
}

fn read(path: &Path) -> Result<Plan, CliError> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "stdin".into() } else { path.to_string_lossy() };
    let mut bytes = Vec::new();
    let mut fill = |source: &mut dyn Read| source.take(MOST_PLAN_BYTES as u64 + 1).read_to_end(&mut bytes);
    let filled =
        if is_stdin { fill(&mut io::stdin()) } else { File::open(path).and_then(|mut file| fill(&mut file)) };
    filled.map_err(|cause| {
        CliError::new(
            Exit::BadInput,
            format!("cannot read {name}: {cause}"),
            "name the output of `terraform show -json PLAN`",
        )
    })?;
    Plan::parse(&bytes)
        .map_err(|error| CliError::new(Exit::BadInput, format!("{name}: {}", error.message), error.fix))
}
