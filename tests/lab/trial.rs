//! One cluster on a real control plane: built, snapshotted, rehearsed, and then really upgraded.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use serde_json::{Value, json};

use crate::control_plane::ControlPlane;
use crate::onlooker::{
    all, text, {self},
};
use crate::recording::{Recorded, Recording};
use crate::served::{see_out, serve};
use crate::support::{Ran, Served, eventually};

/// The real controllers do not speed up, so each of their delays counts this many times over.
const USUAL_SPEED: u32 = 30;

/// The simulated world's timings, in the words of `rehearse --assume`. A drain is as short as it can be.
const ASSUMED: [&str; 6] = [
    "control-plane-update=1m",
    "addon-update=10s",
    "node-boot=30s",
    "drain=10s",
    "pod-start=4s",
    "pod-stop=2s",
];

pub struct Case {
    /// Of its manifests, in `clusters/`.
    pub name: &'static str,
    /// How many empty nodes the pool `general` starts with. Karpenter adds what the manifests need beyond them.
    pub nodes: usize,
    /// Karpenter runs on a managed group that is rolled too, and not on a self-managed node.
    pub managed_group: bool,
    /// `kubectl` commands, each run once the cluster is at rest. `NODE` stands for the first node of the pool.
    pub then: &'static [&'static str],
    /// The checks whose findings are waived, so that the run meets what they warn of.
    pub waived: &'static [&'static str],
    /// The cause of the stall that is planted.
    pub stall: Option<&'static str>,
    /// The workloads whose outage is planted.
    pub outages: &'static [&'static str],
}

impl Case {
    pub const fn named(name: &'static str) -> Self {
        Self { name, nodes: 3, managed_group: false, then: &[], waived: &[], stall: None, outages: &[] }
    }

    /// Prints one line of the table.
    pub fn try_out(&self) {
        let speed = std::env::var("EKSLIFT_LAB_SPEED").map_or(USUAL_SPEED, |speed| speed.parse().unwrap());
        let (plane, served) = self.build(speed);
        let (snapshot, playbook) = (served.path("cluster.snapshot"), served.path("playbook.yaml"));

        fs::write(&playbook, self.playbook(1)).unwrap();
        Ran::of(served.command(&["snapshot", "--out"]).arg(&snapshot)).exits(0);
        let mut rehearse = served.command(&["rehearse", "--output", "json", "--snapshot"]);
        let rehearsed = Ran::of(rehearse.arg(&snapshot).args(ASSUMED.iter().flat_map(|it| ["--assume", it])));
        assert!(matches!(rehearsed.code, Some(0 | 3)), "{}", rehearsed.stderr);

        fs::write(&playbook, self.playbook(speed)).unwrap();
        let (recording, started) = (Recording::start(&plane), Instant::now());
        let events = see_out(served.spawn(&["run", "--yes", "--output", "json"])).json_lines();
        let seconds = (started.elapsed() * speed).as_secs();
        let status = served.ekslift(&["status", "--output", "json"]).json();
        let real = Real { recorded: recording.end(), status, events, seconds };
        self.compare(&rehearsed.json(), &real);
        assert_eq!(served.breaches(), "");
    }

    fn build(&self, speed: u32) -> (ControlPlane, Served) {
        let plane = ControlPlane::start();
        let hosts = match self.managed_group {
            true => json!({"name": "system", "nodes": 2}),
            false => json!({"name": "system", "kind": "self-managed", "nodes": 1}),
        };
        let scenario = json!({
            "pools": [{"name": "general", "nodes": self.nodes, "consolidate_after": "never"}],
            "hosts": [hosts],
            "workloads": [],
            "timings": {"control_plane_update": "1m", "addon_update": "10s"},
        });
        let served = serve(&scenario, &["--kubeconfig", &plane.kubeconfig(), "--speed", &speed.to_string()]);

        let manifests = format!("{}/tests/lab/clusters/{}.yaml", env!("CARGO_MANIFEST_DIR"), self.name);
        Ran::of(plane.kubectl("apply --filename").arg(manifests)).exits(0);
        await_rest(&plane);
        let node = plane.list("nodeclaims")[0]["status"]["nodeName"].clone();
        for command in self.then {
            Ran::of(&mut plane.kubectl(&command.replace("NODE", text(&node)))).exits(0);
            await_rest(&plane);
        }
        (plane, served)
    }

    /// The same playbook for both, but for the speed of the clock.
    fn playbook(&self, speed: u32) -> String {
        let time = |seconds: u32| format!("{}ms", seconds * 1000 / speed);
        // Only where a stall is planted is this waited out. Elsewhere a slow machine must not pass for one.
        let stall = if self.stall.is_some() { 6 * 60 } else { 60 * 60 };
        let waivers =
            self.waived.iter().map(|check| json!({"finding": format!("{check}:*"), "reason": "to meet it"}));
        let playbook = json!({
            "format": 1,
            "cluster": {"name": "demo", "region": "eu-west-1"},
            "from": "1.34",
            "to": "1.35",
            "timing": {"poll": time(5), "steer": time(120), "stall": time(stall), "update": time(7200), "settle": time(10)},
            "nodes": {"soak": time(10)},
            "waivers": waivers.collect::<Vec<_>>(),
        });
        playbook.to_string()
    }

    fn compare(&self, predicted: &Value, real: &Real) {
        let told = format!("\npredicted: {predicted:#}\nreal: {:#}", real.status);
        let outcome = match text(&real.status["state"]) {
            "done" => "finishes",
            _ if real.status["phase"] == "preflight" => "blocked",
            _ => "stalls",
        };
        assert_eq!(predicted["outcome"], outcome, "{told}");
        assert_eq!(outcome, if self.stall.is_some() { "stalls" } else { "finishes" }, "{told}");

        // A rehearsal goes on past its first stop, and a run does not.
        let first = &predicted["stalls"][0];
        let is_at_first_stop =
            |stall: &&Value| ["phase", "wave", "reason"].iter().all(|key| stall[key] == first[key]);
        let blockers = culprits(all(&real.status["blockers"]).iter());
        assert_eq!(culprits(all(&predicted["stalls"]).iter().filter(is_at_first_stop)), blockers, "{told}");
        assert!(
            self.stall.is_none_or(|planted| blockers.iter().any(|(cause, _)| *cause == planted)),
            "{told}"
        );
        let outages: BTreeSet<_> =
            all(&predicted["outages"]).iter().map(|it| text(&it["workload"]).to_owned()).collect();
        assert_eq!(outages, real.recorded.outages, "{told}");
        assert!(outages.iter().eq(self.outages), "{outages:?} are not the outages that were planted");

        let objects: Vec<_> = blockers.iter().map(|(cause, object)| format!("{cause} {object}")).collect();
        print!("\n| {} | {outcome} | {} | {} | ", self.name, objects.join(", "), self.outages.join(", "));
        if self.stall.is_some() {
            return println!("| | |");
        }
        let waves = real.events.iter().filter(|event| event["event"] == "wave-released").count();
        let seconds = predicted["seconds"].as_f64().unwrap();
        println!(
            "{} / {waves} | {} / {} | {seconds:.0} s / {} s ({:+.0}%) |",
            all(&predicted["waves"]).len(),
            predicted["peaks"]["nodes"],
            real.recorded.extra_nodes,
            real.seconds,
            (seconds / real.seconds as f64 - 1.0) * 100.0,
        );
    }
}

struct Real {
    recorded: Recorded,
    status: Value,
    events: Vec<Value>,
    /// By the simulated world's clock.
    seconds: u64,
}

fn culprits<'a>(blockers: impl Iterator<Item = &'a Value>) -> BTreeSet<(&'a str, &'a str)> {
    blockers.map(|blocker| (text(&blocker["cause"]), text(&blocker["object"]))).collect()
}

/// Every pod and claim is up, and every controller has counted them.
fn await_rest(plane: &ControlPlane) {
    let is_at_rest = |object: &Value| {
        let (spec, status) = (&object["spec"], &object["status"]);
        let is_seen = status["observedGeneration"] == object["metadata"]["generation"];
        match text(&object["kind"]) {
            "Pod" | "NodeClaim" => onlooker::serves(object),
            "Job" => status["ready"] == 1,
            "DaemonSet" => is_seen && status["numberReady"] == status["desiredNumberScheduled"],
            "PodDisruptionBudget" => {
                is_seen && status["expectedPods"] != 0 && status["currentHealthy"] == status["expectedPods"]
            }
            _ => is_seen && status["readyReplicas"].as_u64().unwrap_or(0) == spec["replicas"],
        }
    };
    let kinds = "deployments,replicasets,statefulsets,daemonsets,jobs,pods,nodeclaims,poddisruptionbudgets";
    eventually("the cluster to come to rest", || plane.list(kinds).iter().all(is_at_rest).then_some(()));
}
