//! `ekslift plan`, and what `--dry-run` prints.

use serde_json::{Value, json};

use super::context::{Context, Globals};
use super::exit::{Exit, Fault, Outcome};
use super::findings::verdict;
use super::output::{self, Format};
use crate::checks::Subject;
use crate::clock::Clock;
use crate::machine::Run;
use crate::model::{Minor, span};
use crate::notify;
use crate::plan::{self, Plan};
use crate::playbook::Playbook;
use crate::report::{self, BOLD, DIM, Page};

#[derive(clap::Args)]
pub struct Args {
    /// Save its exact versions and images, for `run --plan`. Only an earlier plan is replaced
    #[arg(long, value_name = "FILE", conflicts_with = "snapshot")]
    out: Option<std::path::PathBuf>,
    #[command(flatten)]
    from: super::offline::SnapshotArg,
}

pub async fn run(globals: &Globals, Args { out, from }: Args) -> Outcome {
    let context = from.context(globals)?;
    let hooks = &context.playbook.notify.hooks;
    let note_hooks = || hooks.iter().filter_map(|hook| notify::address(hook).err()).for_each(output::note);
    if let Some(out) = out {
        note_hooks();
        return super::saved_plan::save(&context, &out).await;
    }
    let planned = make(&context).await?;
    print(&context, &planned);
    note_hooks();
    Ok(verdict(&context, &planned.plan.findings, "plan"))
}

/// A plan, and the playbook narrowed to its first hop.
pub struct Planned {
    pub plan: Plan,
    pub playbook: Playbook,
}

impl Planned {
    pub fn of(mut plan: Plan, subject: &Subject) -> Self {
        crate::checks::excuse_reader(&mut plan.findings);
        Self { plan, playbook: subject.playbook.clone() }
    }
}

pub async fn make(context: &Context) -> Result<Planned, Fault> {
    context.judge(Run::bequest, |subject| Ok(Planned::of(plan::upgrade(subject)?, subject))).await
}

pub fn document(Planned { plan, playbook }: &Planned) -> Value {
    let (Plan { findings, steps, estimates }, way) = (plan, playbook.way_left());
    let hop = |to: Minor| {
        let ends = (playbook.whole_way().from < to.previous()).then_some(to.previous().previous());
        json!({ "from": to.previous(), "to": to, "seconds": plan.of_hop(to).seconds(), "ends_way_back_to": ends })
    };
    let hops: Vec<_> = way.targets().map(hop).collect();
    json!({ "cluster": playbook.cluster.name, "from": way.from, "to": way.to, "hops": hops, "findings": findings, "steps": steps, "estimates": estimates })
}

pub fn print(context: &Context, planned: &Planned) {
    let Planned { plan, playbook } = planned;
    context.format.print(&document(planned), |page| {
        let way = playbook.way_left();
        page.line(BOLD, format_args!("{}: {} to {}", playbook.cluster.name, way.from, way.to)).end();
        report::upgrade_plan(page, plan, playbook);
        if !playbook.bake.is_zero() && !plan.estimates.is_empty() {
            let (bake, each) = (span(playbook.bake), if way.hops() > 1 { " of each hop" } else { "" });
            page.line(
                report::PLAIN,
                format_args!("On top of that, it bakes for {bake} after the add-ons{each}."),
            );
        }
    });
}

/// The commands that have a `--dry-run` print one event a line, so there the plan is one event.
pub fn print_dry_run(context: &Context, planned: &Planned, command: &str) -> Exit {
    if context.format == Format::Text {
        print(context, planned);
        output::progress(Page::default().end().line(DIM, "This was a dry run, and changed nothing."));
    } else {
        let mut event = document(planned);
        event["event"] = "planned".into();
        event["time"] = json!(Clock::system().now());
        event["message"] = "this was a dry run, and changed nothing".into();
        (event["run"], event["phase"]) = (Value::Null, Value::Null);
        output::json_line(&event);
    }
    verdict(context, &planned.plan.findings, &format!("{command} --dry-run"))
}
