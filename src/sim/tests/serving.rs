//! The simulator on loopback, reached by a real client.

use std::fs;

use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, DeleteParams, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use crate::scenario::Scenario;
use crate::serve::serve;
use crate::{ServeError, ServeOptions};

#[tokio::test]
async fn a_served_cluster_answers_over_tls_and_keeps_its_records() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().join("it's here");
    let served =
        serve(Scenario::default(), ServeOptions { dir: dir.clone(), speed: Some(60.0), kubeconfig: None })
            .await
            .unwrap();
    assert!(fs::read_to_string(&served.env).unwrap().ends_with("/it'\\''s here/kubeconfig'\n"));
    let playbook = fs::read_to_string(&served.playbook).unwrap();
    assert!(playbook.contains("stall: 10s") && playbook.contains("soak: 2s"), "{playbook}");

    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let kubeconfig = Kubeconfig::read_from(dir.join("kubeconfig")).unwrap();
    let mut config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    let nodes = Api::<Node>::all(config.try_into().unwrap());
    let listed = nodes.list(&ListParams::default().labels("karpenter.sh/nodepool")).await.unwrap().items;
    assert_eq!((listed.len(), dir.join("breaches.txt").exists()), (6, false));
    nodes.delete(listed[0].metadata.name.as_ref().unwrap(), &DeleteParams::default()).await.unwrap();

    let requests = fs::read_to_string(dir.join("requests.jsonl")).unwrap();
    let requests: Vec<Value> = requests.lines().map(|line| line.parse().unwrap()).collect();
    let summary = |request: &Value| {
        ["service", "method", "status", "write"].map(|key| request[key].to_string()).join(" ")
    };
    assert!(
        requests
            .iter()
            .map(summary)
            .eq([r#""kubernetes" "GET" 200 false"#, r#""kubernetes" "DELETE" 200 true"#])
    );
    assert!(fs::read_to_string(dir.join("breaches.txt")).unwrap().starts_with("forced: the node"));
}

#[tokio::test]
async fn a_speed_or_size_out_of_range_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let options = |speed| ServeOptions { dir: folder.path().into(), speed, kubeconfig: None };
    for speed in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert!(matches!(serve(Scenario::default(), options(Some(speed))).await, Err(ServeError::Speed(_))));
    }
    let mut huge = Scenario::default();
    huge.resize(Some(usize::MAX), None);
    assert!(matches!(serve(huge, options(None)).await, Err(ServeError::Scenario(_))));
}
