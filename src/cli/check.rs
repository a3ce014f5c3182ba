//! `ekslift check`

use serde_json::json;

use super::context::{Context, Globals};
use super::exit::{Exit, Outcome};
use super::output;
use crate::checks;
use crate::machine::Run;
use crate::model::Finding;
use crate::report::{self, BOLD, PLAIN};

pub async fn run(globals: &Globals) -> Outcome {
    let context = globals.strict_context()?;
    let findings = context.judge(Run::bequest, |subject| checks::review(checks::PREFLIGHT, subject)).await?;
    print_findings(&context, &findings);
    Ok(verdict(&context, &findings, "check"))
}

/// The exit code for these findings. If they hold the run, the last line says to give `command` again.
pub fn verdict(context: &Context, findings: &[Finding], command: &str) -> Exit {
    let exit = Exit::of_findings(findings);
    if exit == Exit::Blocked {
        let ekslift = &context.ekslift;
        output::next(format_args!(
            "follow each fix, or add a waiver to the playbook; then `{ekslift} {command}`"
        ));
    }
    exit
}

pub fn print_findings(context: &Context, findings: &[Finding]) {
    let playbook = &context.playbook;
    let document = json!({ "cluster": playbook.cluster.name, "from": playbook.from, "to": playbook.to, "findings": findings });
    context.format.print(&document, |page| {
        report::findings(page, "", findings, true);
        page.end().put(BOLD, format_args!("{}, {} to {}", playbook.cluster.name, playbook.from, playbook.to));
        page.line(PLAIN, format_args!(": {}", report::tally(findings)));
    });
}
