//! Each shell block of the README and the manual that gives `ekslift` a command, run by bash as it is written.

use std::fs;
use std::path::{Path, PathBuf};

use crate::programs;
use crate::support::{EKSLIFT, Ran, Served, isolated};

/// With no terminal, a run pauses at its first question. Any other failure ends the script.
const PREAMBLE: &str = r#"
trap 'code=$?; [[ $code = 5 && $BASH_COMMAND =~ ekslift.*\ (run|resume) ]] || { echo "failed: $BASH_COMMAND"; exit $code; }' ERR
trap 'code=$?; for job in $(jobs -p); do kill $job; done; wait; exit $code' EXIT
set -o pipefail
"#;

fn script_of(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.filter(|block| block.lines().any(|line| line.starts_with("ekslift "))).collect()
}

#[test]
fn the_commands_in_the_manual_work() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.is_file()).chain([root.join("README.md")]);
    let scripts: Vec<_> =
        pages.map(|page| (script_of(&page), page)).filter(|(script, _)| !script.is_empty()).collect();
    assert!(scripts.len() >= 4, "{scripts:?}");

    let folder = |program: PathBuf| program.parent().unwrap().to_owned();
    let path =
        [folder(EKSLIFT.into()), folder(programs::installed("kubectl")), "/usr/bin".into(), "/bin".into()];
    let path = std::env::join_paths(path).unwrap();
    for (script, page) in scripts {
        println!("{}", page.display());
        let (home, served) = (tempfile::tempdir().unwrap(), (!script.contains("sim serve")).then(with_a_run));
        let mut bash =
            served.as_ref().map_or_else(|| isolated("bash", home.path()), |served| served.program("bash"));
        Ran::of(bash.env("PATH", &path).arg("-c").arg(format!("{PREAMBLE}{script}true"))).exits(0);
    }
}

/// For a page that takes a cluster for granted: `ekslift.yaml`, and a run that has passed its preflight.
fn with_a_run() -> Served {
    let served = Served::start(&[]);
    fs::copy(served.path("playbook.yaml"), served.path("ekslift.yaml")).unwrap();
    Ran::of(served.program(EKSLIFT).args(["run", "--until", "preflight"])).exits(0);
    served
}
