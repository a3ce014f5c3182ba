//! The binary, with its state on a disk that really fills.

use std::fs::{
    File, {self},
};
use std::io::{ErrorKind, Write};
use std::path::Path;

use tempfile::TempDir;

use crate::onlooker::text;
use crate::programs::small_disk;
use crate::support::{Running, Served, eventually};

fn fill(ballast: &Path) {
    let mut file = File::options().create(true).append(true).open(ballast).unwrap();
    let error = std::iter::repeat_with(|| file.write_all(&[1; 4096])).find_map(Result::err).unwrap();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
}

#[test]
fn a_run_whose_disk_fills_says_so_and_can_be_resumed() {
    let (served, disk) = (Served::start(&["--scenario", "runbook"]), TempDir::new_in(small_disk()).unwrap());
    let ekslift = |arguments: &[&str]| {
        Running::spawn(served.command(arguments).env("EKSLIFT_STATE_DIR", disk.path().join("state")))
    };
    let ballast = disk.path().join("ballast");

    let mut run = ekslift(&["run", "--yes"]);
    let is_control_plane_upgraded =
        || served.writes().iter().any(|write| write["call"] == "UpdateClusterVersion");
    eventually("the control plane's update", || {
        (is_control_plane_upgraded() || run.has_ended()).then_some(())
    });
    // Replacing a file frees the old one's space, so the disk is kept full.
    eventually("the run to end", || {
        fill(&ballast);
        run.has_ended().then_some(())
    });
    run.finish().exits(1).says("no space is left on the disk").says("resume");

    fs::remove_file(ballast).unwrap();
    ekslift(&["resume", "--yes"]).finish().exits(0);
    ekslift(&["verify"]).finish().exits(0);

    let writes = served.writes();
    let updates = writes.iter().filter(|write| write["service"] == "eks");
    let updates: Vec<_> = updates
        .map(|write| {
            (
                text(&write["call"]),
                text(write["body"].get("addonVersion").unwrap_or(&write["body"]["version"])),
            )
        })
        .collect();
    let expected = [
        ("UpdateAddon", "v1.13.2-eksbuild.4"),
        ("UpdateClusterVersion", "1.35"),
        ("UpdateAddon", "v1.14.3-eksbuild.9"),
        ("UpdateAddon", "v1.35.0-eksbuild.2"),
        ("UpdateAddon", "v1.21.1-eksbuild.1"),
        ("UpdateNodegroupVersion", "1.35"),
    ];
    assert_eq!(updates, expected);
    assert_eq!(served.breaches(), "");
}
