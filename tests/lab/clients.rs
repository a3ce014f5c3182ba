//! The AWS CLI and kubectl, pointed at the simulator.

use std::fs;
use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::control_plane::ControlPlane;
use crate::onlooker::text;
use crate::programs::installed;
use crate::served::{read, run};
use crate::support::{Ran, Served, eventually};

#[test]
fn the_aws_cli_describes_the_cluster_and_its_addons() {
    let served = Served::start(&[]);
    let cluster = read(&served, "aws eks describe-cluster --name demo --query cluster");
    assert_eq!([&cluster["version"], &cluster["status"]], ["1.34", "ACTIVE"]);
    let kubeconfig = fs::read_to_string(served.path("kubeconfig")).unwrap();
    assert!(kubeconfig.contains(&format!("server: {}\n", text(&cluster["endpoint"]))));

    let addons = read(&served, "aws eks list-addons --cluster-name demo --query sort(addons)");
    assert_eq!(addons, json!(["coredns", "kube-proxy", "vpc-cni"]));
    let coredns =
        read(&served, "aws eks describe-addon --cluster-name demo --addon-name coredns --query addon");
    assert_eq!([&coredns["addonVersion"], &coredns["status"]], ["v1.12.3-eksbuild.1", "ACTIVE"]);

    let missing = run(&served, "aws eks describe-cluster --name other");
    missing.exits(254).says("ResourceNotFoundException");
}

#[test]
fn kubectl_works_on_the_built_in_side() {
    work_with_kubectl(&Served::start(&[]));
}

#[test]
fn kubectl_works_alike_on_the_real_side() {
    let plane = ControlPlane::start();
    work_with_kubectl(&Served::start(&["--kubeconfig", &plane.kubeconfig()]));
}

#[test]
fn the_rule_watcher_sees_writes_to_the_real_side() {
    let plane = ControlPlane::start();
    let served = Served::start(&["--kubeconfig", &plane.kubeconfig()]);
    let node = plane.list("nodes")[0]["metadata"]["name"].clone();
    let node = text(&node);
    for arguments in [
        "label nodepool general team=web",
        "delete pdb api-pdb --dry-run=server",
        &format!("taint node {node} theirs:PreferNoSchedule"),
    ] {
        // kubectl tells servers the name that it was started by, and the watcher excuses `kubectl`.
        Ran::of(served.program(installed("kubectl")).arg0("runner").args(arguments.split_whitespace()))
            .exits(0);
    }
    assert_eq!(
        served.breaches(),
        format!("not ours: the NodePool general was written\nnot ours: the taint theirs was put on {node}\n")
    );
}

fn work_with_kubectl(served: &Served) {
    let count = |what: &str| read(served, &format!("kubectl get {what}"))["items"].as_array().unwrap().len();
    assert_eq!(["nodes", "nodeclaims", "pods --selector app=api"].map(count), [8, 6, 3]);
    run(served, "kubectl version").exits(0).says("Server Version: v1.34.3-eks-");
    run(served, "kubectl get --raw /api --token forged").exits(1).says("You must be logged in");

    run(served, "kubectl create configmap note --from-literal colour=red").exits(0);
    run(served, r#"kubectl patch configmap note --patch {"data":{"size":"9"}}"#).exits(0);
    assert_eq!(read(served, "kubectl get configmap note")["data"], json!({"colour": "red", "size": "9"}));
    run(served, "kubectl delete configmap note").exits(0);
    run(served, "kubectl get configmap note").exits(1).says("NotFound");

    // The cluster is full, so Karpenter must launch a node for this.
    run(served, "kubectl scale deployment web --replicas 10").exits(0);
    let ready = || read(served, "kubectl get deployment web")["status"]["readyReplicas"] == 10;
    eventually("the tenth pod", || ready().then_some(()));
    assert_eq!(count("nodeclaims"), 7);
    run(served, "kubectl logs --namespace kube-system --selector app.kubernetes.io/name=karpenter")
        .exits(0)
        .says("launched nodeclaim");

    let writes = served.writes();
    let calls: Vec<_> = writes.iter().map(|write| text(&write["call"])).collect();
    assert_eq!(
        calls,
        ["create configmaps", "patch configmaps", "delete configmaps", "patch deployments/scale"]
    );
}
