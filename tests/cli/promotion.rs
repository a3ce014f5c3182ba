//! A saved plan on staging, and its run promoted to production.

use std::fs;

use serde_json::json;

use crate::cluster::{Cluster, SMALL_UPDATES, text};

#[test]
fn staging_runs_its_saved_plan_and_production_is_pinned_to_what_that_proved() {
    let staging = Cluster::small();
    let [plan, bundle] =
        ["saved.plan", "staging.tar.gz"].map(|name| staging.path(name).display().to_string());
    staging.ekslift(&["run", "--plan", &plan]).exits(2).advises("plan --out");
    staging.ekslift(&["plan", "--out", &plan]).exits(0).says("al2023@v20261201").advises("run --plan");
    staging.ekslift(&["run", "--yes", "--plan", &plan]).exits(0);
    staging.assert_upgraded(&SMALL_UPDATES);
    staging.ekslift(&["run", "--dry-run", "--plan", &plan]).exits(3).says("the cluster now has 1.35");
    staging.ekslift(&["evidence", "export", "--out", &bundle]).exits(0);
    staging.ekslift(&["promote", &bundle]).exits(3).says("this same cluster");

    let prod = Cluster::small_with(&json!({"cluster": {"name": "prod", "region": "us-east-2"}}));
    prod.ekslift(&["run", "--yes", "--plan", &plan]).exits(3).says("the plan is for");
    prod.edit_playbook(|text| format!("{text}requires: [{{evidence: '{bundle}', min_age: 72h}}] # policy\n"));
    let unsaved = prod.path("blocked.plan");
    prod.ekslift(&["plan", "--out", unsaved.to_str().unwrap()]).exits(3).says("it is old enough at");
    assert!(!unsaved.exists());

    let playbook = || fs::read_to_string(prod.path("playbook.yaml")).unwrap();
    let before = playbook();
    let pin = "  kube-proxy: {version: v1.35.0-eksbuild.2}";
    prod.ekslift(&["promote", &bundle])
        .exits(0)
        .says(&format!("+{pin}"))
        .says("us-east-2")
        .advises("--write");
    prod.ekslift(&["promote", &bundle, "--write", "--digest", &"0".repeat(64)]).exits(3);
    prod.ekslift(&["promote", &plan]).exits(3).advises("with the other cluster's playbook");
    assert_eq!(playbook(), before);

    let folder = staging.state_dir();
    let promoted =
        prod.ekslift(&["promote", folder.to_str().unwrap(), "--write", "-o", "json"]).exits(0).json();
    assert_eq!(promoted["pins"][1], json!({"kind": "class", "name": "al2023", "alias": "al2023@v20261201"}));
    assert!(promoted["written"] == true && text(&promoted["diff"]).contains(pin), "{promoted}");
    assert!(playbook().contains(pin) && playbook().contains("# policy"));
    prod.ekslift(&["promote", &bundle]).exits(0).says("has these pins already");
    assert_eq!(prod.writes().len(), 0);

    fs::write(&plan, fs::read_to_string(&plan).unwrap().replace("v1.35.0", "v1.35.3")).unwrap();
    staging.ekslift(&["run", "--plan", &plan]).exits(2).says("edited or damaged");
}
