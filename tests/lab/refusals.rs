//! The clusters that `sim serve --kubeconfig` will not touch.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use crate::control_plane::{ControlPlane, kubeconfig_for};
use crate::support::{EKSLIFT, Ran, isolated};

#[track_caller]
fn refused(home: &Path, kubeconfig: &str) -> Ran {
    let arguments = ["sim", "serve", "--dir", ".", "--kubeconfig", kubeconfig];
    let ran = Ran::of(isolated(EKSLIFT, home).args(arguments)).exits(2);
    assert!(!home.join("env").exists());
    ran
}

#[test]
fn a_cluster_without_the_crds_or_with_nodes_is_left_alone() {
    let (plane, home) = (ControlPlane::api_server_alone(), TempDir::new().unwrap());
    refused(home.path(), &plane.kubeconfig())
        .says("lacks Karpenter's CRDs (nodeclaims, nodepools, ec2nodeclasses)");

    plane.install_crds();
    let node = home.path().join("node.json");
    fs::write(&node, json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "theirs"}}).to_string())
        .unwrap();
    Ran::of(plane.kubectl("create --filename").arg(node)).exits(0);
    refused(home.path(), &plane.kubeconfig()).says("has nodes of its own, such as \"theirs\"");
    assert_eq!(plane.list("nodes,nodepools,ec2nodeclasses,deployments").len(), 1);
}

#[test]
fn a_server_that_is_not_on_loopback_gets_no_connection() {
    let (listener, home) = (TcpListener::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
    listener.set_nonblocking(true).unwrap();
    // This is no loopback address, and yet on Linux a connection to it would come to our listener.
    let server = format!("https://0.0.0.0:{}", listener.local_addr().unwrap().port());
    let cluster = json!({"server": server, "insecure-skip-tls-verify": true});
    fs::write(home.path().join("theirs"), kubeconfig_for(cluster, "dummy")).unwrap();

    refused(home.path(), "theirs").says("\"0.0.0.0\", which is not on loopback");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_kubeconfig_that_is_missing_or_would_be_overwritten_is_refused() {
    let home = TempDir::new().unwrap();
    refused(home.path(), "missing").says("cannot use the kubeconfig \"missing\"");

    fs::write(home.path().join("kubeconfig"), "theirs").unwrap();
    refused(home.path(), "kubeconfig").says("choose another --dir");
    assert_eq!(fs::read_to_string(home.path().join("kubeconfig")).unwrap(), "theirs");
}
