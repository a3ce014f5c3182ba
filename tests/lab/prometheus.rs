//! A real Prometheus, which scrapes a shop whose error rate rises while a node of the new minor is up.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::control_plane::free_addresses;
use crate::onlooker::text;
use crate::programs::installed;
use crate::served::{run, serve};
use crate::support::{Ran, Running, Served, eventually, isolated};

const ERROR_RATE: &str = r#"sum(rate(requests_total{code="500"}[1s])) / sum(rate(requests_total[1s]))"#;

/// It serves for as long as the tests do. Each scrape stands for a thousand requests.
fn shop(is_ill: Arc<AtomicBool>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut served, mut failed) = (0, 0);
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let errors = if is_ill.load(Ordering::Relaxed) { 50 } else { 1 };
            (served, failed) = (served + 1000 - errors, failed + errors);
            let body =
                format!("requests_total{{code=\"200\"}} {served}\nrequests_total{{code=\"500\"}} {failed}\n");
            let _ = write!(stream, "HTTP/1.0 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        }
    });
    address
}

struct Shop {
    _prometheus: Running,
    served: Served,
    is_ill: Arc<AtomicBool>,
}

impl Shop {
    fn open(on_failure: &str) -> Self {
        // The soak outlasts the test, so only the gate can end the canary.
        let playbook = json!({"soak": "100h", "stall": "10h", "update": "100h"});
        let served = serve(&json!({"playbook": playbook}), &["--speed", "150"]);

        let is_ill = Arc::<AtomicBool>::default();
        let job = json!({"job_name": "shop", "static_configs": [{"targets": [shop(is_ill.clone())]}]});
        let settings = json!({"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]});
        fs::write(served.path("prometheus.yml"), settings.to_string()).unwrap();
        let [address] = free_addresses();
        let prometheus = Running::spawn(
            isolated(installed("prometheus"), &served.path(""))
                .arg(format!("--web.listen-address={address}")),
        );
        let query =
            json!({"name": "error-rate", "query": ERROR_RATE, "max": 0.005, "max_ratio_to_baseline": 2});
        let gates = json!({"prometheus": {"url": format!("http://{address}"), "queries": [query]}});
        served.edit_playbook(|text| format!("{text}on_failure: {on_failure}\ngates: {gates}\n"));
        Self { _prometheus: prometheus, served, is_ill }
    }

    fn gate(&self, command: &str) -> Value {
        let findings = self.served.ekslift(&[command, "-o", "json"]).json()["findings"].take();
        findings.as_array().unwrap().iter().find(|finding| finding["object"] == "error-rate").unwrap().clone()
    }

    fn new_nodes(&self) -> usize {
        let listed =
            run(&self.served, "kubectl get nodes --selector=karpenter.sh/initialized --no-headers").exits(0);
        listed.stdout.matches(" v1.35.").count()
    }

    fn upgrade(&self) -> Ran {
        eventually("the first scrapes", || (self.gate("check")["status"] == "pass").then_some(()));
        let mut run = self.served.spawn(&["run", "--yes"]);
        run.reaches("the canary");
        eventually("the run to end", || {
            self.is_ill.store(self.new_nodes() > 0, Ordering::Relaxed);
            run.has_ended().then_some(())
        });
        let ran =
            run.finish().exits(4).says("halting: gate error-rate failed").says("the baseline was 0.001");
        assert!(!ran.stderr.split("rolling back").next().unwrap().contains("wave 2"), "{}", ran.stderr);
        assert_eq!(self.served.breaches(), "");
        ran
    }

    fn status(&self) -> Value {
        self.served.ekslift(&["status", "-o", "json"]).json()
    }
}

fn halts_at_the_canary() {
    let shop = Shop::open("halt");
    shop.upgrade();
    let status = shop.status();
    assert_eq!([&status["state"], &status["phase"]], ["halted", "karpenter-drift"]);
    assert_eq!((shop.new_nodes(), &status["blockers"][0]["object"]), (1, &json!("error-rate")));

    for (query, complaint) in [("sum(", "parse error"), ("no_such_metric", "no series"), ("0 / 0", "NaN")] {
        let (playbook, asked) = (shop.served.path("playbook.yaml"), json!(ERROR_RATE).to_string());
        let sound = fs::read_to_string(&playbook).unwrap();
        fs::write(&playbook, sound.replace(&asked, &json!(query).to_string())).unwrap();
        let finding = shop.gate("check");
        assert!(finding["status"] == "unknown" && text(&finding["message"]).contains(complaint), "{finding}");
        fs::write(&playbook, sound).unwrap();
    }
}

fn returns_by_itself() {
    let shop = Shop::open("rollback");
    shop.upgrade().says("rolling back");
    assert_eq!((shop.new_nodes(), &shop.status()["state"]), (0, &json!("rolled-back")));
    shop.is_ill.store(false, Ordering::Relaxed);
    eventually("the error rate to fall", || (shop.gate("verify")["status"] == "pass").then_some(()));
    shop.served.ekslift(&["verify"]).exits(0);
}

/// Side by side, since both mostly wait.
#[test]
fn an_error_rate_that_rises_with_the_canary_halts_the_run_or_rolls_it_back() {
    std::thread::scope(|scope| {
        scope.spawn(halts_at_the_canary);
        scope.spawn(returns_by_itself);
    });
}
