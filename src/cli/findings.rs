//! How the commands that judge a cluster print their findings, and exit.

use serde_json::json;

use super::context::Context;
use super::exit::Exit;
use super::output;
use crate::model::{Finding, Journey, shell_word};
use crate::report::{self, BOLD, DIM, PLAIN};

pub enum Listing {
    Whole,
    /// With the flag by which this command lists each finding.
    Summed {
        whole_by: &'static str,
    },
}

/// The exit code for these findings. If they hold the run, the last line says to give `command` again.
pub fn verdict(context: &Context, findings: &[Finding], command: &str) -> Exit {
    let ekslift = &context.ekslift;
    if let Some(Finding { check, object, hop, .. }) = findings.iter().find(|finding| finding.holds_run()) {
        let hop = hop.map(|to| format!(" --hop {to}")).unwrap_or_default();
        output::next(format_args!(
            "follow each fix, or accept a finding as in `{ekslift} waive {}{hop} --reason TEXT`; then `{ekslift} {command}`",
            shell_word(&format!("{check}:{object}"))
        ));
    }
    Exit::of_findings(findings)
}

pub fn print_findings(
    context: &Context,
    Journey { from, to }: Journey,
    findings: &[Finding],
    listing: Listing,
) {
    let playbook = &context.playbook;
    let document = json!({ "cluster": playbook.cluster.name, "from": from, "to": to, "findings": findings });
    context.format.print(&document, |page| {
        match listing {
            Listing::Whole => report::every_finding(page, findings),
            Listing::Summed { .. } => report::findings(page, "", findings, true),
        }
        if !page.as_str().is_empty() {
            page.end();
        }
        page.put(BOLD, format_args!("{}, {from} to {to}", playbook.cluster.name));
        page.put(PLAIN, format_args!(": {}", report::tally(findings)));
        if let Listing::Summed { whole_by } = listing
            && report::leaves_some_out(findings)
        {
            page.put(DIM, format_args!(" (`{whole_by}` lists each)"));
        }
        page.end();
    });
}
