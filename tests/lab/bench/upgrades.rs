//! Whole upgrades on the clock that skips, as the simulator accounts for them, and the store that one leaves.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::measure::{
    Cost, {self},
};
use super::table::{Table, Target, Unit, of};
use super::{Bench, Build, Size};
use crate::support::isolated;

/// The seconds for which, by default, a run watches the new control plane. It is a soak in all but name.
const SETTLE: f64 = 60.0;

struct Upgrade {
    cost: Cost,
    account: Value,
    home: PathBuf,
}

impl Upgrade {
    /// A figure of the account, by its JSON pointer. Work that never happened is not listed.
    fn figure(&self, pointer: &str) -> f64 {
        self.account.pointer(pointer).and_then(Value::as_f64).unwrap_or_default()
    }

    fn critical_path(&self) -> f64 {
        self.figure("/critical_path/seconds")
    }
}

fn upgrade(bench: &Bench, size: Size, limit: Duration) -> Vec<Result<Upgrade, String>> {
    let scenario = bench.dir.join(format!("{}.yaml", size.nodes));
    fs::write(&scenario, format!("{:#}\n", size.scenario())).unwrap();
    let one = |(column, build): (usize, &Build)| {
        let home = bench.dir.join(format!("upgrade-{}-build-{}", size.nodes, column + 1));
        if home.exists() {
            fs::remove_dir_all(&home).unwrap();
        }
        let mut demo = isolated(&build.program, &bench.dir);
        demo.args(["demo", "--speed", "max", "--scenario"]).arg(&scenario).arg("--dir").arg(&home);
        let cost = measure::once(&mut demo, 0, limit)?;
        let account: Value = serde_json::from_slice(&fs::read(home.join("account.json")).unwrap()).unwrap();
        match account["old_nodes"].as_u64().unwrap() {
            0 => Ok(Upgrade { cost, account, home }),
            left => Err(format!("left {left} old nodes")),
        }
    };
    bench.builds.iter().enumerate().map(one).collect()
}

fn pace(table: &mut Table, size: Size, upgrades: &[Result<Upgrade, String>]) {
    let mut row = |what: &str, unit, target, pick: fn(&Upgrade) -> f64| {
        table.row(format!("Upgrade of {size}: {what}"), unit, target, of(upgrades, pick));
    };
    row("critical path", Unit::Seconds, Target::None, Upgrade::critical_path);
    row("share of it in the tails of waves", Unit::Percent, Target::None, |it| {
        100.0 * it.figure("/critical_path/work_seconds/wave_tails") / it.critical_path()
    });
    row("simulated time over the critical path", Unit::Times, Target::AtMost(1.02), |it| {
        it.figure("/seconds") / it.critical_path()
    });
    row("the same without `timing.settle`", Unit::Times, Target::None, |it| {
        (it.figure("/seconds") - SETTLE) / it.critical_path()
    });
    row("rules broken", Unit::Count, Target::AtMost(0.0), |it| {
        it.account["breaches"].as_array().unwrap().len() as f64
    });
}

pub fn pace_and_store(bench: &Bench, table: &mut Table) {
    let (small, size) = (bench.size(100), bench.size(1000));
    pace(table, small, &upgrade(bench, small, bench.limit));
    let upgrades = upgrade(bench, size, bench.limit);
    pace(table, size, &upgrades);
    let megabytes = of(&upgrades, |upgrade| bytes_on_disk(&upgrade.home.join("state")) as f64 / 1e6);
    table.row(format!("Store after a run of {size}"), Unit::Megabytes, Target::Under(50.0), megabytes);

    // With no runner, `status` asks the cluster too. The one that was upgraded has gone, so a namesake answers.
    let served = bench.serve(&json!({}));
    let timed = |args: &[&str], code, runs| -> Vec<_> {
        let one = |(build, upgrade): (&Build, &Result<Upgrade, String>)| {
            let home = &upgrade.as_ref().map_err(String::clone)?.home;
            measure::typical(runs, &mut build.command(&served, home, args), code, bench.limit)
        };
        bench.builds.iter().zip(&upgrades).map(one).collect()
    };
    let status = of(&timed(&["status"], 0, 9), |cost| cost.wall * 1000.0);
    table.row("`status` after that run", Unit::Milliseconds, Target::Under(20.0), status);
    // `resume` opens the store and replays the run before it refuses, since this is another cluster.
    let opening = of(&timed(&["resume"], 2, 3), |cost| cost.wall);
    table.row("Opening that store", Unit::Seconds, Target::Under(1.0), opening);
}

pub fn largest(bench: &Bench, table: &mut Table) {
    let size = bench.size(5000);
    let upgrades = upgrade(bench, size, bench.limit * 20);
    pace(table, size, &upgrades);
    let mut row = |what: &str, unit, pick: fn(&Upgrade) -> f64| {
        table.row(format!("Upgrade of {size}: {what}"), unit, Target::None, of(&upgrades, pick));
    };
    row("pods at the end", Unit::Count, |it| it.figure("/pods"));
    row("wall time, simulator included", Unit::Seconds, |it| it.cost.wall);
    row("peak memory, simulator included", Unit::Megabytes, |it| it.cost.megabytes);
}

fn bytes_on_disk(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().map(|entry| bytes_on_disk(&entry.unwrap().path()));
    fs::metadata(path).unwrap().blocks() * 512 + inside.sum::<u64>()
}
