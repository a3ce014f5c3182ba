//! What the drivers print, as far as that needs no Terraform.

use crate::cluster::{Cluster, items};

#[test]
fn a_terraform_that_is_not_installed_blocks_the_check() {
    let cluster = Cluster::small();
    cluster.edit_playbook(|text| text + "driver: terraform\nterraform: {dir: ., program: ./no-terraform}\n");
    cluster.ekslift(&["check"]).exits(3).says("`terraform.program`").says("`terraform.values.cluster`");
    assert!(cluster.writes().is_empty());
}

#[test]
fn an_exit_after_the_control_plane_upgrade_says_what_to_change_in_the_code() {
    let cluster = Cluster::small();
    let section = "terraform: {dir: ., values: {cluster: {file: prod.tfvars, key: version}}}\n";
    cluster.edit_playbook(|text| text + section);
    let change = "the cluster: change version from 1.34 to 1.35 (`version` in prod.tfvars)";
    cluster.ekslift(&["run", "--yes", "--until", "control-plane"]).exits(0).says(change);
    cluster.ekslift(&["status"]).exits(0).says(change);
    cluster.ekslift(&["run"]).exits(2).says(change);
    let last = cluster.ekslift(&["abort", "--yes", "-o", "json"]).exits(0).json_lines().pop().unwrap();
    assert!(items(&last["values_to_change"]).iter().any(|it| it["kind"] == "cluster" && it["to"] == "1.35"));
}
