//! `ekslift permissions`

use ekslift_core::checks::access::Level;
use ekslift_report::{BOLD, PLAIN, Page, Policies};
use serde_json::{Value, json};

use super::context::Globals;
use super::exit::Outcome;
use super::flags::one_of;
use super::output;
use crate::Exit;

const LEVELS: &[Level] = &[Level::ReadOnly, Level::Full];

#[derive(clap::Args)]
pub struct Args {
    /// Print only this policy, ready for `aws iam create-policy` or `kubectl apply`
    #[arg(value_enum, ignore_case = true)]
    policy: Option<Policy>,
    /// read-only is enough for check, plan, status and verify [default: both, or full for one policy]
    #[arg(long, ignore_case = true, value_parser = one_of(LEVELS))]
    level: Option<Level>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Policy {
    Iam,
    Rbac,
}

pub fn run(globals: &Globals, Args { policy, level }: Args) -> Outcome {
    let loaded = globals.load_playbook()?;
    let of = |level| ekslift_report::policies(&loaded.playbook, &loaded.versions, level);
    let alone = || of(level.unwrap_or(Level::Full));
    match policy {
        Some(Policy::Iam) => output::Format::Json.print(&alone().iam, |_| ()),
        Some(Policy::Rbac) => {
            let objects = alone().rbac;
            let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
            globals.output.print(&list, |page| verbatim(page, &yaml(&objects)));
        }
        None => {
            let levels = || LEVELS.iter().copied().filter(|it| level.is_none_or(|wanted| wanted == *it));
            let document: std::collections::BTreeMap<_, _> =
                levels().map(|level| (level.into_str().replace('-', "_"), of(level))).collect();
            globals.output.print(&document, |page| levels().for_each(|level| both(page, level, &of(level))));
            let group = ekslift_report::role_name(level.unwrap_or(Level::Full));
            output::next(format_args!(
                "add `iam` or `rbac` for one policy alone; the identity's EKS access entry needs the Kubernetes group {group}"
            ));
        }
    }
    Ok(Exit::Done)
}

fn both(page: &mut Page, level: Level, Policies { iam, rbac }: &Policies) {
    page.line(BOLD, format_args!("# IAM, {level}"));
    verbatim(page, &serde_json::to_string_pretty(iam).unwrap_or_default());
    page.end().line(BOLD, format_args!("# RBAC, {level}"));
    verbatim(page, &yaml(rbac));
    page.end();
}

fn yaml(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap_or_default()))
        .collect()
}

fn verbatim(page: &mut Page, text: &str) {
    text.lines().for_each(|line| _ = page.line(PLAIN, line));
}
