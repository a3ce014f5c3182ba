//! A live runner in a wave of a quarter of a served cluster: what waiting costs, and how soon the fence is back.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::table::{Figure, Table, Target, Unit, of};
use super::{Bench, Build, Size, measure};
use crate::onlooker::text;
use crate::programs::installed;
use crate::support::{Ran, Running, Served};

/// One whole round of the gates, at their default interval.
const WINDOW: Duration = Duration::from_secs(30);
const FENCE: &str = "karpenter.sh/do-not-disrupt";

struct Waiting {
    requests_a_second: f64,
    percent_of_a_core: f64,
    megabytes: f64,
}

struct Look {
    seconds: f64,
    requests: usize,
}

struct Stop {
    seconds: f64,
    nodes: usize,
}

pub fn waves(bench: &Bench, table: &mut Table) {
    let (small, size) = (bench.size(100), bench.size(1000));
    let (mut few, mut many, mut statuses, mut halts, mut failures) = (vec![], vec![], vec![], vec![], vec![]);
    let mut looks = Vec::new();
    for build in &bench.builds {
        // Only requests are counted in the small cluster, and it is gone before anything is timed.
        let (counted, mut stage) = thread::scope(|scope| {
            let counted = scope.spawn(|| Stage::open(bench, build, small)?.wait());
            let stage = Stage::open(bench, build, size).and_then(|mut stage| Ok((stage.wait()?, stage)));
            (counted.join().unwrap(), stage)
        });
        let mut with = |act: fn(&mut Stage) -> Result<Stop, String>| {
            act(&mut stage.as_mut().map_err(|why| why.clone())?.1)
        };
        halts.push(with(|stage| stage.halt()));
        failures.push(with(|stage| stage.fail_the_gate()));
        looks.push(stage.as_ref().map_err(String::clone).and_then(|(_, stage)| stage.look_from_elsewhere()));
        few.push(counted);
        statuses.push(stage.as_ref().map_err(String::clone).and_then(|(_, stage)| stage.status.clone()));
        many.push(stage.map(|(waiting, _)| waiting));
    }

    for (cause, stops) in [("`halt`", halts), ("a gate failing", failures)] {
        let (seconds, nodes) = (of(&stops, |stop| stop.seconds), of(&stops, |stop| stop.nodes as f64));
        table.row(format!("From {cause} to the fence, {size}"), Unit::Seconds, Target::Under(2.0), seconds);
        table.row("Nodes fenced in that time", Unit::Count, Target::None, nodes);
    }
    for (size, waits) in [(small, &few), (size, &many)] {
        let rates = of(waits, |waiting| waiting.requests_a_second);
        table.row(format!("Waiting in a wave, {size}: requests"), Unit::PerSecond, Target::Under(2.0), rates);
    }
    let (cpu, memory) = (of(&many, |it| it.percent_of_a_core), of(&many, |it| it.megabytes));
    table.row(format!("Waiting in a wave, {size}: share of a core"), Unit::Percent, Target::Under(2.0), cpu);
    table.row(format!("Waiting in a wave, {size}: peak memory"), Unit::Megabytes, Target::None, memory);
    table.row("`status` beside that runner", Unit::Milliseconds, Target::Under(20.0), statuses);
    let (seconds, requests) = (of(&looks, |it| it.seconds), of(&looks, |it| it.requests as f64));
    table.row(format!("`status` from another machine, {size}"), Unit::Seconds, Target::Under(1.0), seconds);
    table.row("Its requests to Kubernetes", Unit::Count, Target::AtMost(6.0), requests);
}

/// What the playbook's HTTP gate asks.
#[derive(Default)]
struct Shop {
    is_ill: AtomicBool,
    first_error: OnceLock<Timestamp>,
}

impl Shop {
    fn serve(self: Arc<Self>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let mut status = "200 OK";
                if self.is_ill.load(Ordering::Relaxed) {
                    self.first_error.get_or_init(Timestamp::now);
                    status = "503 Service Unavailable";
                }
                let _ =
                    stream.write_all(format!("HTTP/1.0 {status}\r\ncontent-length: 0\r\n\r\n").as_bytes());
            }
        });
        url
    }
}

struct Stage<'a> {
    runner: Option<Running>,
    served: Served,
    shop: Arc<Shop>,
    build: &'a Build,
    limit: Duration,
    status: Figure,
}

impl<'a> Stage<'a> {
    /// Hurries through the phases before the nodes, and then resumes with the default poll.
    fn open(bench: &Bench, build: &'a Build, size: Size) -> Result<Self, String> {
        let mut scenario = size.scenario();
        // Karpenter keeps taking nodes, and yet most of a wave has not started when it is stopped.
        scenario["pools"][0]["budgets"] = json!([{"nodes": "1%"}]);
        scenario["playbook"] = json!({"soak": "0s", "settle": "0s", "poll": "200ms"});
        scenario["timings"] = json!({
            "control_plane_update": "1s", "addon_update": "500ms", "status_lag": "0s", "version_poll": "1s",
            "class_poll": "1s", "pod_start": "200ms", "pod_stop": "100ms", "boot": "5s", "disruption_poll": "2s",
            "shortest_drain": "1s", "instance_stop": "1s",
        });
        let (served, shop) = (bench.serve(&scenario), Arc::<Shop>::default());
        let gate = json!({"name": "shop", "url": shop.clone().serve(), "tolerance": 0, "interval": "2s"});
        served.edit_playbook(|text| format!("{text}  waves: [1, 25%]\ngates: {}\n", json!({"http": [gate]})));
        measure::once(&mut build.on(&served, &["run", "--yes", "--until", "addon-update"]), 0, bench.limit)?;
        served.edit_playbook(|text| text.replace("poll: 200ms, ", ""));

        let status = Err("not measured".into());
        let mut stage = Self { runner: None, served, shop, build, limit: bench.limit, status };
        stage.resume_into_a_wave()?;
        Ok(stage)
    }

    fn resume_into_a_wave(&mut self) -> Result<(), String> {
        let mut runner =
            Running::spawn(&mut self.build.on(&self.served, &["resume", "--yes", "--clear-halt"]));
        let began = Instant::now();
        loop {
            thread::sleep(Duration::from_millis(500));
            if runner.has_ended() {
                return Err(measure::failure(&runner.finish()));
            }
            if began.elapsed() > self.limit {
                return Err(format!("no wave in {} s", self.limit.as_secs()));
            }
            let status = Ran::of(&mut self.build.on(&self.served, &["status", "--output", "json"])).json();
            let (wave, is_waiting) =
                (&status["wave"], status["state"] == "running" && !status["waiting"].is_null());
            let released = wave["nodes"].as_u64().unwrap_or_default() as usize;
            if is_waiting && wave["canary"] == false && self.open_nodes() * 2 >= released {
                self.runner = Some(runner);
                return Ok(());
            }
        }
    }

    /// Karpenter's old nodes that it may still take, as the cluster has them.
    fn open_nodes(&self) -> usize {
        let list = Ran::of(self.served.program(installed("kubectl")).args(["get", "--raw", "/api/v1/nodes"]));
        let is_open = |node: &&Value| {
            let (metadata, taints) = (&node["metadata"], node["spec"]["taints"].to_string());
            text(&node["status"]["nodeInfo"]["kubeletVersion"]).starts_with("v1.34.")
                && metadata["labels"]["karpenter.sh/nodepool"].is_string()
                && metadata["annotations"][FENCE] != "true"
                && metadata["deletionTimestamp"].is_null()
                && !taints.contains("karpenter.sh/disrupted")
        };
        list.exits(0).json()["items"].as_array().unwrap().iter().filter(is_open).count()
    }

    fn requests_since(&self, since: Timestamp) -> impl Iterator<Item = (Timestamp, Value)> + use<> {
        let timed = |request: Value| (text(&request["time"]).parse().unwrap(), request);
        self.served.requests().into_iter().map(timed).filter(move |(time, _)| *time >= since)
    }

    fn wait(&mut self) -> Result<Waiting, String> {
        let runner = self.runner.as_ref().unwrap();
        let (since, cpu) = (Timestamp::now(), measure::cpu_seconds(runner));
        thread::sleep(WINDOW);
        let (cpu, until) = (measure::cpu_seconds(runner) - cpu, Timestamp::now());
        let megabytes = measure::peak_megabytes(runner).ok_or("the runner ended")?;
        let requests = self.requests_since(since).filter(|(time, _)| *time < until).count();
        let seconds = until.duration_since(since).as_secs_f64();
        Ok(Waiting {
            requests_a_second: requests as f64 / seconds,
            percent_of_a_core: 100.0 * cpu / seconds,
            megabytes,
        })
    }

    fn halt(&mut self) -> Result<Stop, String> {
        let status = measure::typical(9, &mut self.build.on(&self.served, &["status"]), 0, self.limit);
        self.status = status.map(|cost| cost.wall * 1000.0);
        // What is left of this wave is less than a whole one.
        self.interrupt()?;
        self.resume_into_a_wave()?;
        let asked = Timestamp::now();
        self.interrupt()?;
        self.fenced_since(asked)
    }

    /// Of a halted run, which costs most: with no runner to vouch for the fence, `status` reads the nodes.
    fn look_from_elsewhere(&self) -> Result<Look, String> {
        let mut status = self.build.on(&self.served, &["status"]);
        status.env("EKSLIFT_STATE_DIR", self.served.path("elsewhere"));
        let since = Timestamp::now();
        measure::once(&mut status, 0, self.limit)?;
        let requests = self.requests_since(since).filter(|(_, it)| it["service"] == "kubernetes").count();
        Ok(Look { seconds: measure::typical(9, &mut status, 0, self.limit)?.wall, requests })
    }

    fn interrupt(&mut self) -> Result<(), String> {
        measure::once(&mut self.build.on(&self.served, &["halt", "--reason", "benchmark"]), 0, self.limit)?;
        self.see_it_halt()
    }

    fn fail_the_gate(&mut self) -> Result<Stop, String> {
        self.resume_into_a_wave()?;
        self.shop.is_ill.store(true, Ordering::Relaxed);
        self.see_it_halt()?;
        self.fenced_since(*self.shop.first_error.get().ok_or("it halted for another reason")?)
    }

    fn see_it_halt(&mut self) -> Result<(), String> {
        let (mut runner, began) = (self.runner.take().unwrap(), Instant::now());
        while !runner.has_ended() {
            if began.elapsed() > self.limit {
                return Err(measure::too_slow(self.limit));
            }
            thread::sleep(Duration::from_millis(50));
        }
        let ran = runner.finish();
        if ran.code == Some(4) { Ok(()) } else { Err(measure::failure(&ran)) }
    }

    /// By the server's own log: until the last released node had its annotation again.
    fn fenced_since(&self, since: Timestamp) -> Result<Stop, String> {
        let (mut released, mut fenced) = (BTreeSet::new(), Vec::new());
        for (time, request) in self.requests_since(Timestamp::MIN).filter(|(_, it)| it["status"] == 200) {
            let node = text(&request["path"]).to_owned();
            match request["body"]["metadata"]["annotations"].get(FENCE) {
                Some(Value::Null) => drop(released.insert(node)),
                Some(_) => fenced.extend((released.remove(&node) && time >= since).then_some(time)),
                None => {}
            }
        }
        let last = fenced.iter().max().ok_or("no node was fenced")?;
        match self.open_nodes() {
            0 => Ok(Stop { seconds: last.duration_since(since).as_secs_f64(), nodes: fenced.len() }),
            open => Err(format!("left {open} nodes open")),
        }
    }
}
