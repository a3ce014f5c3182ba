//! `report`, `evidence export` and `evidence verify`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::cluster::{Cluster, files_under, text};
use crate::support::{EKSLIFT, Ran, isolated};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli").join(name)
}

/// With no playbook, state or cluster.
fn alone(home: &Path, args: &[&str]) -> Ran {
    Ran::of(isolated(EKSLIFT, home).args(args))
}

fn on_stored_run(home: &Path, args: &[&str]) -> Ran {
    let stored =
        [("EKSLIFT_STATE_DIR", fixture("format-1")), ("EKSLIFT_PLAYBOOK", fixture("format-1/ekslift.yaml"))];
    Ran::of(isolated(EKSLIFT, home).envs(stored).args(args))
}

#[test]
fn a_report_takes_its_format_from_its_name_and_replaces_only_a_report() {
    let home = tempfile::tempdir().unwrap();
    let report = |args: &[&str]| on_stored_run(home.path(), &[&["report", "--out"], args].concat());
    let read = |name| fs::read_to_string(home.path().join(name)).unwrap();

    report(&["r.HTML"]).exits(0).says("(halted) to r.HTML");
    assert_eq!(report(&["r.md", "-o", "json"]).exits(0).json()["format"], "markdown");
    assert!(read("r.HTML").starts_with("<!DOCTYPE html>") && read("r.md").contains("**Halted.**"));
    assert_eq!(report(&["-"]).exits(0).stdout, read("r.md"));
    report(&["r.md", "--format", "html"]).exits(0);
    assert_eq!(read("r.md"), read("r.HTML"));

    fs::write(home.path().join("README.md"), "# Ours").unwrap();
    report(&["README.md"]).exits(2).says("is not a report from ekslift").advises("another name");
    assert_eq!(read("README.md"), "# Ours");
    report(&["r.pdf"]).exits(2).advises("print it to PDF");
    report(&["other.md", "--run", "absent"]).exits(2).advises("history`");
    assert_eq!(files_under(home.path()).len(), 3);
}

#[test]
fn a_bundle_is_exported_verified_and_reported_on() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let export = |out| on_stored_run(home, &["evidence", "export", "--out", out, "-o", "json"]);
    let exported = export("b.tar.gz").exits(0).advises("evidence verify b.tar.gz --digest sha256:").json();
    assert_eq!(export("b.tar.gz").exits(0).json(), exported);

    let verify = |args: &[&str]| alone(home, &[&["evidence", "verify"], args].concat());
    let digest = text(&exported["digest"]);
    verify(&["b.tar.gz"]).exits(0).says(digest).says("not signed");
    assert_eq!(
        verify(&["b.tar.gz", "--digest", &digest.to_uppercase(), "-o", "json"]).exits(0).json(),
        exported
    );
    verify(&["b.tar.gz", "--digest", &"0".repeat(64)]).exits(3).says("not the one given");
    verify(&["absent.tar.gz"]).exits(2).advises("evidence export --out FILE`");

    alone(home, &["report", "--bundle", "b.tar.gz", "--out", "r.html"]).exits(0);
    let from_folder = on_stored_run(home, &["report", "--out", "-", "--format", "html"]).stdout;
    assert!(fs::read_to_string(home.join("r.html")).unwrap() == from_folder);
    export("r.html").exits(2).says("is not an evidence bundle");

    let whole = fs::read(home.join("b.tar.gz")).unwrap();
    fs::write(home.join("cut.tar.gz"), &whole[..whole.len() / 2]).unwrap();
    assert_eq!(verify(&["cut.tar.gz", "-o", "json"]).exits(3).advises("do not rely").json()["intact"], false);
    alone(home, &["report", "--bundle", "cut.tar.gz", "--out", "r.md"]).exits(3).says("does not verify");
    assert_eq!(files_under(home).len(), 3, "something was unpacked");
}

#[test]
fn a_newer_format_is_refused_as_such_unless_the_digest_already_shows_a_change() {
    let home = tempfile::tempdir().unwrap();
    let file = fs::File::create(home.path().join("b.tar.gz")).unwrap();
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(file, Default::default()));
    let (mut header, manifest) = (tar::Header::new_gnu(), br#"{"format": 2}"#);
    header.set_size(manifest.len() as u64);
    archive.append_data(&mut header, "run/manifest.json", &manifest[..]).unwrap();
    archive.into_inner().unwrap().finish().unwrap();

    let verify = ["evidence", "verify", "b.tar.gz", "--digest", &"0".repeat(64)];
    alone(home.path(), &verify[..3]).exits(2).says("bundle format 2").advises("a newer one");
    alone(home.path(), &verify).exits(3).says("not the one given");
}

#[test]
fn a_run_is_reported_beside_its_runner_after_its_death_and_as_a_past_run() {
    let (cluster, runner) = Cluster::mid_wave();
    let report = |args: &[&str]| cluster.ekslift(&[&["report", "--out", "-"], args].concat()).exits(0);
    report(&[]).says("**Running.**").says("| under way |");
    cluster.ekslift(&["evidence", "export", "--out", "live.tar.gz"]).exits(0);
    runner.kill();
    report(&[]).says("**Interrupted.**");
    report(&["--bundle", "live.tar.gz"]).says("**Running.**");

    let first = cluster.status()["run"].clone();
    cluster.ekslift(&["abort", "--yes"]).exits(0);
    cluster.ekslift(&["run"]);
    assert!(!report(&[]).stdout.contains(text(&first)));
    report(&["--run", text(&first)]).says("**Aborted.**").says("closed at karpenter-drift");
}

#[test]
fn a_bundle_in_format_1_opens() {
    let home = tempfile::tempdir().unwrap();
    let bundle = fixture("bundle-format-1.tar.gz");
    let bundle = bundle.to_str().unwrap();
    let verified = alone(home.path(), &["evidence", "verify", bundle, "-o", "json"]).exits(0).json();
    assert_eq!([&verified["state"], &verified["lost"]], [&json!("rolled-back"), &json!([])]);
    let report = alone(home.path(), &["report", "--bundle", bundle, "--out", "-"]).exits(0);
    report
        .says("**Rolled back.**")
        .says("| 2 on 1.34 | 2 on 1.34 (")
        .says("CHG-42")
        .says("we fail over by hand");
}
