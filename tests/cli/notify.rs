//! Notifications, to hooks on loopback that answer well, badly or never.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::cluster::{Cluster, SMALL_UPDATES, files_under, items, text};
use crate::support::{Ran, Running, eventually};

const SECRET: &str = "planted-hook-secret";
const MARKUP: &str = "<!channel> *now* & $(id) <https://example.com|here>";

struct Hook {
    url: String,
    bodies: Arc<Mutex<Vec<Value>>>,
}

impl Hook {
    /// It gives these statuses in turn, and the last for ever. With none, it never answers.
    fn answering(statuses: &'static [u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/{SECRET}?key={SECRET}", listener.local_addr().unwrap());
        let bodies = Arc::<Mutex<Vec<_>>>::default();
        let hook = Self { url: url.clone(), bodies: bodies.clone() };
        std::thread::spawn(move || {
            let mut open = Vec::new();
            for (turn, stream) in listener.incoming().enumerate() {
                let mut stream = BufReader::new(stream.unwrap());
                let head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let length =
                    head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
                let mut body = vec![0; length.unwrap_or(0)];
                let _ = stream.read_exact(&mut body);
                bodies.lock().unwrap().extend(serde_json::from_slice::<Value>(&body).ok());
                if let Some(status) = statuses.get(turn).or(statuses.last()) {
                    let reply = format!(
                        "HTTP/1.1 {status} X\r\nlocation: {url}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
                    );
                    let _ = stream.get_mut().write_all(reply.as_bytes());
                }
                open.push(stream);
            }
        });
        hook
    }

    fn bodies(&self) -> Vec<Value> {
        self.bodies.lock().unwrap().clone()
    }
}

#[test]
fn each_piece_of_news_is_sent_once_as_text_and_no_url_is_kept() {
    let cluster = Cluster::small();
    cluster.edit_playbook(|text| {
        text + &format!(
            "ticket: '{MARKUP}'\nnotify:\n  slack: {{url_env: SLACK, when: [halt]}}\n  webhook:\n    - {{url_env: ALL, when: [approval, pause, halt, stall, finish]}}\n    \
             - {{url_env: MOVED, when: finish}}\n    - {{url_env: UNSET}}\n    - {{url_env: GARBLED}}\n    - {{url_env: xoxb_pasted}}\n"
        )
    });
    let [slack, all, moved] = [&[503, 200][..], &[200], &[307]].map(Hook::answering);
    let garbled = format!("hooks.example.com/{SECRET}");
    let mut printed = String::new();
    let mut ekslift = |args: &[&str], code| {
        let variables =
            [("SLACK", &slack.url), ("ALL", &all.url), ("MOVED", &moved.url), ("GARBLED", &garbled)];
        let mut command = cluster.command(args);
        let ran = Ran::of(
            command.envs(variables).envs([("EKSLIFT_LOG", "trace"), ("EKSLIFT_OPERATOR", "on-call")]),
        );
        printed += &format!("{}{}", ran.stdout, ran.stderr);
        ran.exits(code)
    };
    ekslift(&["plan"], 0).says("UNSET is not set").says("xoxb... is not set");
    ekslift(&["run"], 5).says("UNSET is not set").says("GARBLED holds no HTTP URL").advises("--yes");
    ekslift(&["resume"], 5);
    ekslift(&["resume", "--yes", "--until", "control-plane"], 0).says("approved by on-call (");
    ekslift(&["halt", "--reason", &format!("{MARKUP}\x1b[2J\n")], 0);
    ekslift(&["resume", "--yes"], 4);
    ekslift(&["resume", "--yes", "--clear-halt"], 0).says("the URL in MOVED failed: HTTP 307");
    cluster.assert_upgraded(&SMALL_UPDATES);

    let told = all.bodies();
    assert_eq!(
        Vec::from_iter(told.iter().map(|body| text(&body["event"]))),
        ["approval", "pause", "halt", "finish"]
    );
    assert_eq!([&told[0]["ticket"], &told[0]["phase"], &told[3]["state"]], [MARKUP, "control-plane", "done"]);
    assert!(text(&told[2]["next"]).contains("--clear-halt"));
    assert_eq!(moved.bodies().len(), 1);

    let [refused, message] = &slack.bodies()[..] else { panic!("{:#?}", slack.bodies()) };
    assert_eq!(refused, message);
    assert!(
        text(&message["text"])
            .ends_with("&lt;!channel&gt; *now* &amp; $(id) &lt;https://example.com|here&gt;\\u{1b}[2J\\n")
    );
    assert!(message["mrkdwn"] == false && !message.to_string().contains('<'), "{message}");
    for block in items(&message["blocks"]) {
        assert_eq!(block.get("text").unwrap_or(&block["elements"][0])["type"], "plain_text");
    }

    assert!(!printed.contains('\x1b'));
    let files = files_under(&cluster.path("state")).into_iter().chain([cluster.path("requests.jsonl")]);
    let stored = files.map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned());
    for content in stored.chain([printed, format!("{told:?}{message}")]) {
        assert!(!content.contains(SECRET), "{content}");
    }
}

#[test]
fn a_resume_that_cannot_begin_says_so() {
    let (cluster, hook) = (Cluster::small(), Hook::answering(&[200]));
    cluster.ekslift(&["run"]).exits(5);
    cluster.edit_playbook(|text| text + "notify: {webhook: {url_env: HOOK}}\n");
    let mut resume = cluster.command(&["resume", "--yes"]);
    Ran::of(resume.env("HOOK", &hook.url).env_remove("AWS_ACCESS_KEY_ID")).exits(6);
    let [told] = &hook.bodies()[..] else { panic!("{:?}", hook.bodies()) };
    assert_eq!([&told["event"], &told["state"]], ["halt", "paused"]);
}

#[test]
fn a_hook_that_hangs_or_is_down_does_not_affect_the_run() {
    let cluster = Cluster::small();
    cluster.edit_playbook(|text| text + "notify: {slack: {url_env: HANGS}, webhook: {url_env: DOWN}}\n");
    let (hangs, down) = (Hook::answering(&[]), Hook::answering(&[500]));
    let mut run = cluster.command(&["run", "--yes"]);
    let ran = Ran::of(run.envs([("HANGS", &hangs.url), ("DOWN", &down.url)])).exits(0);
    let ran = ran.says("the URL in HANGS failed: no answer").says("the URL in DOWN failed");
    assert!(!ran.stderr.contains(SECRET) && !ran.stderr.contains("0 nodes to go"));
    assert_eq!(hangs.bodies().len(), 1);
    cluster.assert_upgraded(&SMALL_UPDATES);
}

#[test]
fn a_hook_hears_of_the_start_each_phase_and_the_end_of_an_incident() {
    let (cluster, all, pulse) =
        (Cluster::with_closed_budget(), Hook::answering(&[200]), Hook::answering(&[200]));
    cluster.edit_playbook(|text| text + "notify: {webhook: {url_env: ALL}, heartbeat: {url_env: PULSE}}\n");
    let spawn = |args: &[&str]| {
        Running::spawn(cluster.command(args).envs([("ALL", &all.url), ("PULSE", &pulse.url)]))
    };
    let mut runner = spawn(&["run", "--yes"]);
    cluster.await_open_wave(&mut runner);
    let beats = pulse.bodies().len();
    eventually("two more heartbeats", || (pulse.bodies().len() > beats + 1).then_some(()));
    cluster.ekslift(&["halt", "--reason", "a test"]).exits(0);
    runner.finish().exits(4);
    cluster.open_budget();
    spawn(&["resume", "--yes", "--clear-halt"]).finish().exits(0);

    let told = all.bodies();
    let gist = |body: &Value| format!("{} {}", text(&body["event"]), text(&body["phase"]));
    let expected = "start preflight, phase preflight, phase control-plane, phase addon-update, halt karpenter-drift, \
                    resolved karpenter-drift, phase karpenter-drift, phase verify, finish verify";
    assert_eq!(Vec::from_iter(told.iter().map(gist)).join(", "), expected);
    assert!(told[4]["key"] == told[5]["key"] && told[4]["key"] != told[3]["key"]);
    assert_eq!([&told[0]["account"], &told[0]["region"]], ["111122223333", "eu-west-1"]);
    assert!(pulse.bodies().iter().all(|body| body["event"] == "heartbeat"));
}
