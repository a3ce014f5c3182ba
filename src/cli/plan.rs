//! `ekslift plan`, and what `--dry-run` prints.

use serde_json::{Value, json};

use super::check::verdict;
use super::context::{Context, Globals};
use super::exit::{Exit, Fault, Outcome};
use super::output::{self, Format};
use crate::machine::Run;
use crate::notify;
use crate::plan::{self, Plan};
use crate::report::{self, BOLD, DIM, Page};

pub async fn run(globals: &Globals) -> Outcome {
    let context = globals.context()?;
    let plan = make(&context).await?;
    print(&context, &plan);
    context
        .playbook
        .notify
        .hooks
        .iter()
        .filter_map(|hook| notify::address(hook).err())
        .for_each(output::note);
    Ok(verdict(&context, &plan.findings, "plan"))
}

pub async fn make(context: &Context) -> Result<Plan, Fault> {
    let mut plan = context.judge(Run::bequest, plan::upgrade).await?;
    crate::checks::excuse_reader(&mut plan.findings);
    Ok(plan)
}

fn document(context: &Context, Plan { findings, steps, estimates }: &Plan) -> Value {
    let playbook = &context.playbook;
    json!({ "cluster": playbook.cluster.name, "from": playbook.from, "to": playbook.to, "findings": findings, "steps": steps, "estimates": estimates })
}

fn print(context: &Context, plan: &Plan) {
    let playbook = &context.playbook;
    context.format.print(&document(context, plan), |page| {
        page.line(BOLD, format_args!("{}: {} to {}", playbook.cluster.name, playbook.from, playbook.to))
            .end();
        report::plan(page, plan);
        if !playbook.bake.is_zero() && !plan.estimates.is_empty() {
            page.line(
                report::PLAIN,
                format_args!(
                    "On top of that, it bakes for {} after the add-ons.",
                    crate::model::span(playbook.bake)
                ),
            );
        }
    });
}

/// The commands that have a `--dry-run` print one event a line, so there the plan is one event.
pub fn print_dry_run(context: &Context, plan: &Plan, command: &str) -> Exit {
    if context.format == Format::Text {
        print(context, plan);
        output::progress(Page::default().end().line(DIM, "This was a dry run, and changed nothing."));
    } else {
        let mut event = document(context, plan);
        event["event"] = "planned".into();
        output::json_line(&event);
    }
    verdict(context, &plan.findings, &format!("{command} --dry-run"))
}
