//! A real Kubernetes control plane on free loopback ports, with no nodes.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::programs::installed;
use crate::support::{Ran, Running, eventually, isolated};

const TLS: &str = "--bind-address=127.0.0.1 --tls-cert-file=tls.crt --tls-private-key-file=tls.key";

/// Its programs are stopped when it is dropped.
pub struct ControlPlane {
    daemons: Vec<Running>,
    folder: TempDir,
}

impl ControlPlane {
    /// All four programs, and Karpenter's CRDs.
    pub fn start() -> Self {
        let mut plane = Self::api_server_alone();
        plane.install_crds();
        let common = format!("{TLS} --secure-port=0 --kubeconfig=kubeconfig --leader-elect=false");
        plane.spawn("kube-scheduler", &common);
        let manager = "--root-ca-file=ca.crt --service-account-private-key-file=sa.key \
                       --flex-volume-plugin-dir=flex --kube-api-qps=200 --kube-api-burst=400";
        plane.spawn("kube-controller-manager", &format!("{common} {manager}"));
        plane.wait_for("the controller manager", "get serviceaccount default");
        plane
    }

    pub fn api_server_alone() -> Self {
        Self::api_server_with("")
    }

    pub fn api_server_with(flags: &str) -> Self {
        let mut plane = Self { daemons: Vec::new(), folder: TempDir::new().unwrap() };
        let [client, peer, api] = free_addresses();
        write_credentials(plane.folder.path(), &api);
        let port = api.rsplit(':').next().unwrap();
        let etcd = format!(
            "--data-dir=etcd --unsafe-no-fsync --experimental-watch-progress-notify-interval=5s \
             --listen-client-urls=http://{client} --advertise-client-urls=http://{client} \
             --listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer} \
             --initial-cluster=default=http://{peer}"
        );
        let api_server = format!(
            "{TLS} --secure-port={port} --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --etcd-servers=http://{client} --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-cluster-ip-range=127.96.0.0/16 --service-account-issuer=https://{api} \
             --service-account-key-file=sa.pub --service-account-signing-key-file=sa.key \
             --disable-admission-plugins=ServiceAccount --allow-privileged=true {flags}"
        );
        plane.spawn("etcd", &etcd);
        plane.spawn("kube-apiserver", &api_server);
        plane.wait_for("the API server", "get --raw=/readyz");
        plane
    }

    /// Upstream's if `KARPENTER_CRDS` names their folder, else our own.
    pub fn install_crds(&self) {
        let ours = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/crds");
        let crds = std::env::var_os("KARPENTER_CRDS")
            .filter(|path| !path.is_empty())
            .map_or_else(ours, PathBuf::from);
        Ran::of(self.kubectl("apply --server-side --filename").arg(crds)).exits(0);
        Ran::of(&mut self.kubectl("wait --for=condition=Established --timeout=2m crd --all")).exits(0);
    }

    pub fn kubeconfig(&self) -> String {
        self.folder.path().join("kubeconfig").to_str().unwrap().into()
    }

    /// Goes straight to the real server, and not through the simulator.
    pub fn kubectl(&self, arguments: &str) -> Command {
        self.command("kubectl", arguments)
    }

    /// Every object of these kinds, such as `nodes,pods`.
    pub fn list(&self, kinds: &str) -> Vec<Value> {
        let list =
            Ran::of(&mut self.kubectl(&format!("get {kinds} --all-namespaces --output=json"))).exits(0);
        list.json()["items"].as_array().unwrap().clone()
    }

    /// The program dies with the thread that starts it, even if the tests are killed.
    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = isolated("setpriv", self.folder.path());
        command.args(["--pdeathsig", "KILL"]).arg(installed(program)).args(arguments.split_whitespace());
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    fn spawn(&mut self, program: &str, flags: &str) {
        // Memory for time: collecting garbage is much of what a busy API server does.
        let lazy_collector = [("GOGC", "400"), ("GOMEMLIMIT", "4GiB")];
        self.daemons.push(Running::spawn(self.command(program, flags).envs(lazy_collector)));
    }

    fn wait_for(&mut self, what: &str, probe: &str) {
        eventually(what, || {
            for daemon in &mut self.daemons {
                assert!(!daemon.has_ended(), "a server ended early:\n{}", daemon.stderr());
            }
            (Ran::of(&mut self.kubectl(probe)).code == Some(0)).then_some(())
        });
    }
}

pub fn free_addresses<const N: usize>() -> [String; N] {
    let sockets = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    sockets.map(|socket| socket.local_addr().unwrap().to_string())
}

pub fn kubeconfig_for(cluster: Value, token: &str) -> String {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    });
    kubeconfig.to_string()
}

fn write_credentials(folder: &Path, address: &str) {
    let [authority_key, serving_key, account_key] = [(); 3].map(|()| KeyPair::generate().unwrap());
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "lab");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, authority_key).unwrap();
    let serving =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&serving_key, &authority).unwrap();
    let token = uuid::Uuid::new_v4().to_string();
    let cluster = json!({"server": format!("https://{address}"), "certificate-authority": "ca.crt"});
    for (name, text) in [
        ("ca.crt", authority.pem()),
        ("tls.crt", serving.pem()),
        ("tls.key", serving_key.serialize_pem()),
        ("sa.key", account_key.serialize_pem()),
        ("sa.pub", account_key.public_key_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
        ("kubeconfig", kubeconfig_for(cluster, &token)),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
}
