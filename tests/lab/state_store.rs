//! `state_store` against a real S3 server, MinIO, which checks each signature and conditional write.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::programs::installed;
use crate::served::serve;
use crate::support::{Ran, Running, Served, eventually, isolated};

/// A simulated cluster, and an S3 server that takes the same keys.
struct Team {
    served: Served,
    address: String,
    minio: Option<Running>,
}

impl Team {
    fn new() -> Self {
        let ages = "100h";
        let scenario = json!({
            "pools": [{"nodes": 3}],
            "workloads": [{"name": "api", "replicas": 3, "millicpu": 3000}],
            "timings": {"command_timeout": ages, "registration_timeout": ages, "not_ready_toleration": ages},
            "playbook": {"steer": ages, "stall": ages, "update": ages},
        });
        let served = serve(&scenario, &["--speed", "500"]);
        served
            .edit_playbook(|text| text + "state_store: s3://upgrades/team/eks\napprovals: {ask: [canary]}\n");
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut team = Self { served, address, minio: None };
        team.start_store();
        eventually("the bucket", || (team.aws(&["s3", "mb", "s3://upgrades"]).code == Some(0)).then_some(()));
        team
    }

    fn start_store(&mut self) {
        let data = self.served.path("minio");
        fs::create_dir_all(&data).unwrap();
        let mut minio = isolated(installed("minio"), &data);
        minio.args(["server", "--quiet", "--address", &self.address, "disk"]).envs([
            ("MINIO_ROOT_USER", self.served.variable("AWS_ACCESS_KEY_ID")),
            ("MINIO_ROOT_PASSWORD", self.served.variable("AWS_SECRET_ACCESS_KEY")),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        self.minio = Some(Running::spawn(&mut minio));
        eventually("MinIO to listen", || TcpStream::connect(&self.address).ok());
    }

    fn aws(&self, args: &[&str]) -> Ran {
        Ran::of(
            self.served
                .program(installed("aws"))
                .args(args)
                .env("AWS_ENDPOINT_URL", format!("http://{}", self.address)),
        )
    }

    fn command(&self, machine: &str, line: &str) -> Command {
        let mut command = self.served.command(&line.split(' ').collect::<Vec<_>>());
        command.env("EKSLIFT_STATE_DIR", self.served.path(machine)).env("EKSLIFT_OPERATOR", machine);
        command.env("AWS_ENDPOINT_URL_S3", format!("http://{}", self.address));
        command
    }

    fn on(&self, machine: &str, line: &str) -> Ran {
        Ran::of(&mut self.command(machine, line))
    }
}

#[test]
fn three_machines_take_turns_and_a_fourth_exports_the_whole_run() {
    let mut team = Team::new();
    let mut first = Running::spawn(&mut team.command("first", "run --yes"));
    first.reaches("updating the control plane");
    first.kill();

    team.minio = None;
    team.on("second", "resume --take-over --yes").exits(5).says("the state store's copy is behind");
    team.on("fourth", "evidence export --out early.tar.gz").exits(1).advises("--local");
    team.on("second", "approve").exits(0);
    team.start_store();
    eventually("the second machine's copy to catch up", || {
        (team.on("second", "history").code == Some(0)).then_some(())
    });
    team.on("third", "resume --take-over --yes").exits(0);

    let history = team.on("fourth", "history -o json").exits(0).json();
    assert_eq!(
        (history["runs"].as_array().unwrap().len(), &history["runs"][0]["state"]),
        (1, &json!("done"))
    );
    assert_eq!(
        team.on("fourth", "evidence export --out run.tar.gz -o json").exits(0).json()["lost"],
        json!([])
    );
    team.on("fifth", "evidence verify run.tar.gz").exits(0).says("intact");

    let bundle = flate2::read::GzDecoder::new(fs::File::open(team.served.path("run.tar.gz")).unwrap());
    let mut bundle = tar::Archive::new(bundle);
    let mut files = bundle.entries().unwrap().map(Result::unwrap);
    let journal = files.find(|file| file.path().unwrap().ends_with("journal.jsonl")).unwrap();
    let lines: Vec<Value> =
        serde_json::Deserializer::from_reader(journal).into_iter().map(Result::unwrap).collect();
    let all = |pointer: &str| {
        let found = lines.iter().filter_map(|line| line.pointer(&format!("/entry/record/event/{pointer}")));
        found.map(|it| it.as_str().unwrap().split(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        all("phase-completed/phase"),
        "preflight addon-compat control-plane addon-update karpenter-drift node-groups verify"
    );
    assert_eq!(
        all("approved/approval/phase"),
        "addon-compat control-plane addon-update karpenter-drift node-groups"
    );
    assert_eq!(all("approved/by"), "first first second second second third");
    let report = team.on("fourth", "report --out -").exits(0);
    report.says("**Done.**").says("first (").says("second (").says("third (").says("coredns");
    assert_eq!(team.served.breaches(), "");
}

#[test]
fn a_store_that_hangs_holds_up_neither_a_halt_nor_a_rollback() {
    let team = Team::new();
    team.on("first", "run --yes").exits(5);
    let minio = team.minio.as_ref().unwrap();
    minio.signal(nix::sys::signal::SIGSTOP);
    team.on("first", "halt --reason test").exits(0).says("The fence is up");
    team.on("first", "rollback --yes").exits(0).says("the state store's copy is behind");
    minio.signal(nix::sys::signal::SIGCONT);
    team.on("first", "history").exits(0);
    team.on("second", "history").exits(0).says("rolled-back");
}
