//! The benchmark, which `tests/lab/run bench` runs. It judges no timing. See docs/performance.md.
#![allow(clippy::disallowed_methods, reason = "it measures real time")]

mod built_in;
mod detour;
mod dressing;
mod loading;
mod measure;
mod real_server;
mod scenario;
mod table;
mod upgrades;
mod waves;

use std::ffi::OsStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use self::scenario::Size;
use self::table::Table;
use crate::support::{EKSLIFT, Served};

type Part = fn(&Bench, &mut Table);

const PARTS: [(&str, Part); 6] = [
    ("check", real_server::check),
    ("growth", built_in::growth),
    ("upgrade", upgrades::pace_and_store),
    ("waves", waves::waves),
    ("rehearse", built_in::rehearse),
    ("largest", upgrades::largest),
];

struct Build {
    name: String,
    program: PathBuf,
}

struct Bench {
    /// The last one is judged, and serves the simulated clusters.
    builds: Vec<Build>,
    shrink: usize,
    /// For one measurement.
    limit: Duration,
    dir: PathBuf,
}

fn setting(name: &str) -> Option<String> {
    env::var(format!("EKSLIFT_BENCH_{name}")).ok().filter(|value| !value.is_empty())
}

fn number(name: &str, default: u32) -> u32 {
    let read = |text: String| text.parse().ok().filter(|number| *number > 0);
    let number = setting(name).map_or(Some(default), read);
    number.unwrap_or_else(|| panic!("EKSLIFT_BENCH_{name} must be a whole number, 1 or more"))
}

impl Bench {
    fn from_env() -> Self {
        let build = |entry: &str| {
            let (name, path) = entry.split_once('=').unwrap_or((entry, entry));
            let program =
                fs::canonicalize(path).unwrap_or_else(|error| panic!("cannot use {path:?}: {error}"));
            Build { name: name.into(), program }
        };
        let builds = setting("BUILDS").unwrap_or(format!("ekslift={EKSLIFT}"));
        let dir = setting("DIR").map_or(Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench"), PathBuf::from);
        fs::create_dir_all(&dir).unwrap();
        Self {
            builds: builds.split(',').map(build).collect(),
            shrink: number("SHRINK", 1) as usize,
            limit: Duration::from_secs(number("LIMIT", 180).into()),
            dir: dir.canonicalize().unwrap(),
        }
    }

    fn size(&self, nodes: usize) -> Size {
        Size::of(nodes / self.shrink)
    }

    fn newest(&self) -> &Build {
        self.builds.last().unwrap()
    }

    fn each<T>(&self, work: impl FnMut(&Build) -> T) -> Vec<T> {
        self.builds.iter().map(work).collect()
    }

    /// At life's speed, so that the playbook has its default timings.
    fn serve(&self, scenario: &serde_json::Value) -> Served {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, scenario.to_string()).unwrap();
        Served::by(&self.newest().program, &["--speed", "1", "--scenario", file.path().to_str().unwrap()])
    }
}

impl Build {
    /// With the playbook and the state folder that are in `home`.
    fn command<A: AsRef<OsStr>>(&self, served: &Served, home: &Path, args: &[A]) -> Command {
        let mut command = served.program(&self.program);
        command
            .env("EKSLIFT_PLAYBOOK", home.join("playbook.yaml"))
            .env("EKSLIFT_STATE_DIR", home.join("state"));
        command.args(args);
        command
    }

    fn on(&self, served: &Served, args: &[&str]) -> Command {
        self.command(served, &served.path(""), args)
    }
}

#[test]
#[ignore = "the benchmark: run it with `tests/lab/run bench`"]
fn benchmark() {
    let (bench, names) = (Bench::from_env(), PARTS.map(|(name, _)| name));
    let asked = setting("PARTS").unwrap_or(names.join(" "));
    let asked: Vec<_> = asked.split_whitespace().collect();
    assert!(asked.iter().all(|name| names.contains(name)), "the parts are: {}", names.join(", "));

    let mut table = Table::new(bench.each(|build| build.name.clone()));
    let mut broken = Vec::new();
    for (name, part) in PARTS.into_iter().filter(|(name, _)| asked.contains(name)) {
        let began = Instant::now();
        eprintln!("\n{name}:");
        // The other parts' figures are still worth having.
        if catch_unwind(AssertUnwindSafe(|| part(&bench, &mut table))).is_err() {
            broken.push(name);
        }
        eprintln!("{name} took {:.0?}", began.elapsed());
        fs::write(bench.dir.join("table.md"), table.to_string()).unwrap();
    }
    println!("\n{table}\nThe table and the upgrades' folders are in {}", bench.dir.display());
    assert!(broken.is_empty(), "these parts broke off: {broken:?}");
}
