//! Secrets are planted wherever a run could meet one, and then looked for in all that it leaves.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::cluster::{Cluster, files_under, text};
use crate::support::Ran;

/// Every secret holds this, and so does no other text.
const MARK: &str = "s3cr3tplanted";
/// How a cluster's signed token begins.
const BEARER_TOKEN: &str = "k8s-aws-v1.";

fn secret(place: &str) -> String {
    format!("{MARK}-{place}")
}

/// A smoke test's target, a Prometheus and a webhook in one. Under `/echo` it fails, and quotes the request.
#[derive(Clone, Default)]
struct Web {
    heads: Arc<Mutex<String>>,
    bodies: Arc<Mutex<Vec<u8>>>,
}

impl Web {
    fn serve(&self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, web) = (listener.local_addr().unwrap().to_string(), self.clone());
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = web.answer(&stream)));
        address
    }

    fn answer(&self, mut stream: &TcpStream) -> std::io::Result<()> {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while reader.read_line(&mut head)? > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        reader.take(length.unwrap_or(0)).read_to_end(&mut self.bodies.lock().unwrap())?;
        self.heads.lock().unwrap().push_str(&head);
        let (status, body) = match head.contains(" /echo") {
            true => (500, json!({"status": "error", "errorType": "internal", "error": head})),
            false => {
                (200, json!({"status": "success", "data": {"resultType": "scalar", "result": [0, "1"]}}))
            }
        };
        let body = body.to_string();
        write!(
            stream,
            "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    }
}

fn planted_cluster(web: &str) -> Cluster {
    let cluster = Cluster::small_with(&json!({
        "classes": [{"name": "al2023", "user_data": format!("#!/bin/bash\nexport TOKEN={}", secret("class"))}],
        "hosts": [{"name": "system", "nodes": 1, "launch_template": true, "user_data": secret("template")}],
        "addons": [{
            "name": "vpc-cni",
            "version": "v1.20.4-eksbuild.2",
            "configuration": json!({"env": {"API_KEY": secret("add-on")}}).to_string(),
        }],
        "workloads": [{"name": "api", "replicas": 2, "millicpu": 3000, "env": {"PASSWORD": secret("env")}}],
    }));
    let smoke_test = |name: &str, host: &str| {
        json!({
            "name": name,
            "url": format!("http://user:{}@{host}/{name}?key={}", secret("password"), secret("query")),
            "headers": {"x-api-key": secret("header")},
            "headers_env": {"cookie": "COOKIE"},
            "observe_only": name != "sound",
        })
    };
    let gates = json!({
        "http": [smoke_test("sound", web), smoke_test("echo", web), smoke_test("refused", "127.0.0.1:1")],
        "prometheus": {
            "url": format!("http://{web}/echo?tenant={}", secret("tenant")),
            "bearer_token_env": "PROMETHEUS_TOKEN",
            "queries": [{"name": "errors", "query": "errors", "observe_only": true}],
        },
    });
    let notify =
        json!({"slack": {"url_env": "SLACK"}, "webhook": [{"url_env": "ECHO"}, {"url_env": "REFUSED"}]});
    cluster.edit_playbook(|text| format!("{text}gates: {gates}\nnotify: {notify}\n"));
    cluster
}

#[test]
fn no_secret_reaches_a_store_a_log_a_message_a_report_or_a_bundle() {
    let web = Web::default();
    let address = web.serve();
    let cluster = planted_cluster(&address);
    let environment = [
        ("EKSLIFT_LOG", "trace".into()),
        ("AWS_SECRET_ACCESS_KEY", secret("aws-key")),
        ("AWS_SESSION_TOKEN", secret("aws-session")),
        ("COOKIE", secret("cookie")),
        ("PROMETHEUS_TOKEN", secret("bearer")),
        ("SLACK", format!("http://{address}/services/{}", secret("slack"))),
        ("ECHO", format!("http://{address}/echo/{}", secret("webhook"))),
        ("REFUSED", format!("http://user:{}@127.0.0.1:1/{}", secret("login"), secret("path"))),
    ];
    let mut places: Vec<(String, Vec<u8>)> = Vec::new();
    for (command, code) in [
        ("validate", 0),
        ("permissions", 0),
        ("init --cluster demo -f out/init.yaml", 0),
        ("plan -o json", 0),
        ("run --yes --until addon-update", 0),
        ("halt --reason drill", 0),
        ("status -o json", 0),
        ("resume --yes --clear-halt -o json", 0),
        ("verify", 0),
        ("report --out out/report.html", 0),
        ("report --out out/report.md", 0),
        ("evidence export --out out/bundle.tar.gz", 0),
    ] {
        fs::create_dir_all(cluster.path("out")).unwrap();
        let args: Vec<_> = command.split(' ').collect();
        let ran = Ran::of(cluster.command(&args).envs(environment.clone())).exits(code);
        places.push((command.into(), (ran.stdout + &ran.stderr).into()));
    }

    // The secrets were really in play, and so were the failures that might have quoted them.
    let heads = web.heads.lock().unwrap().clone();
    for place in ["query", "header", "cookie", "tenant", "bearer", "slack", "webhook"] {
        assert!(heads.contains(&secret(place)), "the {place} was never sent");
    }
    assert!(holds_secret(heads.lines().find(|line| line.contains("Basic ")).unwrap().as_bytes()));
    for kind in ["/api/v1/pods", "/apis/karpenter.k8s.aws/v1/ec2nodeclasses"] {
        assert!(json!(cluster.list(kind)).to_string().contains(MARK), "{kind}");
    }
    assert!(fs::read_to_string(cluster.path("out/report.md")).unwrap().contains("2 failing, 1 unknown"));

    for path in ["state", "out"].iter().flat_map(|folder| files_under(&cluster.path(folder))) {
        places.push((path.display().to_string(), fs::read(path).unwrap()));
    }
    places.push(("the notifications".into(), web.bodies.lock().unwrap().clone()));
    // All that was ever written to the cluster, Events and each version of the ConfigMap among it.
    for write in cluster.writes().iter().filter(|write| write["service"] == "kubernetes") {
        let packed = write["body"]["binaryData"].as_object().into_iter().flat_map(|keys| keys.values());
        for summary in packed.filter_map(|value| value.as_str()) {
            places.push(("the ConfigMap".into(), BASE64_STANDARD.decode(summary).unwrap()));
        }
        places.push((text(&write["path"]).into(), write["body"].to_string().into()));
    }
    for wanted in ["the ConfigMap", "sled/db", "journal.jsonl", "/events", "bundle.tar.gz"] {
        assert!(places.iter().any(|(place, _)| place.ends_with(wanted)), "{wanted} was not searched");
    }
    let leaks: Vec<_> =
        places.iter().filter(|(_, content)| holds_secret(content)).map(|(place, _)| place).collect();
    assert!(leaks.is_empty(), "secrets are in {leaks:#?}");
}

/// As it is, in base64 at any offset, or gzipped anywhere within, as evidence is in sled.
fn holds_secret(content: &[u8]) -> bool {
    let encoded = (0..3).map(|skipped| BASE64_STANDARD.encode(&MARK[skipped..skipped + 9]));
    let plain = String::from_utf8_lossy(content);
    let unpacked = |(start, _): (usize, _)| {
        let mut inner = Vec::new();
        let _ = flate2::read::GzDecoder::new(&content[start..]).read_to_end(&mut inner);
        inner
    };
    let mut gzipped =
        content.windows(3).enumerate().filter(|(_, bytes)| *bytes == [0x1f, 0x8b, 8]).map(unpacked);
    encoded.chain([MARK.into(), BEARER_TOKEN.into()]).any(|form| plain.contains(&form))
        || gzipped.any(|inner| holds_secret(&inner))
}
