//! The guard's verdict on plans that were made elsewhere.

use std::fs;
use std::path::PathBuf;

use crate::programs::installed;
use crate::support::{EKSLIFT, Ran, isolated, plan_fixture};

const ADDONS: &[&str] = &["addon-compat", "addon-update"];
const PHASES: &[&str] = &["control-plane", "addon-compat", "addon-update", "node-groups"];

/// A file in `TERRAFORM_PLANS`, the phases in which it passes, and what the guard says of it in the
/// control plane's. Each takes the cluster `lab` from 1.34.
const THEIRS: [(&str, &[&str], &str); 6] = [
    ("a-version-only", &["control-plane"], "from 1.34 to 1.35"),
    ("a-version-only.tofu", &["control-plane"], "from 1.34 to 1.35"),
    ("b-replace", &[], "ignore_changes = [access_config[0].bootstrap_cluster_creator_admin_permissions]"),
    ("c-unrelated", &[], "aws_iam_role.cluster: the plan changes `max_session_duration`"),
    ("d-addons-only", ADDONS, "3 block"),
    ("e-noop", PHASES, "changes nothing"),
];

const OURS: [(&str, &[&str], &str); 6] = [
    ("control-plane", &["control-plane"], "from 1.34 to 1.35"),
    ("control-plane-tofu", &["control-plane"], "from 1.34 to 1.35"),
    ("delete-first", &[], "ignore_changes"),
    ("riders", &[], "`max_session_duration`"),
    ("addons", &["addon-update"], "2 block"),
    ("unchanged", PHASES, "changes nothing"),
];

#[test]
fn the_guard_gives_each_plan_its_verdict() {
    let folder = std::env::var_os("TERRAFORM_PLANS").filter(|path| !path.is_empty()).map(PathBuf::from);
    let (cluster, cases) = if folder.is_some() { ("lab", THEIRS) } else { ("prod", OURS) };
    let home = tempfile::tempdir().unwrap();
    for (name, passes_in, words) in cases {
        let theirs = |folder: &PathBuf| fs::read_to_string(folder.join(format!("{name}.json"))).unwrap();
        fs::write(home.path().join(name), folder.as_ref().map_or_else(|| plan_fixture(name), theirs))
            .unwrap();
        for phase in PHASES {
            let args = ["guard", name, "--phase", phase, "--cluster", cluster, "--to", "1.35"];
            let ran = Ran::of(isolated(EKSLIFT, home.path()).args(args))
                .exits(if passes_in.contains(phase) { 0 } else { 3 });
            if *phase == "control-plane" {
                ran.says(words);
            }
        }
    }
}

#[test]
fn the_manuals_pipeline_refuses_a_pending_change_and_passes_once_it_is_applied() {
    let page = include_str!("../../docs/guard.md");
    let script = page.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("main.tf"), "resource \"terraform_data\" \"stray\" {}\n").unwrap();
    let programs = [installed("terraform"), EKSLIFT.into()];
    let path = std::env::join_paths(programs.iter().filter_map(|program| program.parent())).unwrap();
    let bash = |script: &str| {
        Ran::of(isolated("/bin/bash", home.path()).env("PATH", &path).args(["-eo", "pipefail", "-c", script]))
    };
    bash(script).exits(3).says("terraform_data.stray: the plan creates it");
    bash("ekslift guard upgrade.plan --phase verify --cluster prod-1 --to 1.35").exits(2).says("binary plan");
    bash("terraform apply upgrade.plan").exits(0);
    bash("ekslift guard terraform.tfstate --phase verify --cluster prod-1 --to 1.35")
        .exits(2)
        .says("state file");
    bash(script).exits(0);
}
