//! What one process costs, as Linux accounts for it.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::{Ran, Running};

/// `USER_HZ`, which is the same on every architecture that the lab's programs run on.
const TICKS_A_SECOND: f64 = 100.0;
/// A command that takes this long varies little, and is run only once.
const SLOW: f64 = 15.0;

pub struct Cost {
    /// In seconds, as is `cpu`.
    pub wall: f64,
    pub cpu: f64,
    pub megabytes: f64,
    pub ran: Ran,
}

/// The fields after the program's name, which may hold spaces.
fn stat(process: &Running) -> Vec<String> {
    let line = fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
    line.rsplit_once(')').unwrap().1.split_whitespace().map(String::from).collect()
}

/// User and system time, of all its threads.
pub fn cpu_seconds(process: &Running) -> f64 {
    stat(process)[11..=12].iter().map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
}

/// The kernel's own high-water mark. `None` once the process has given its memory back.
pub fn peak_megabytes(process: &Running) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn too_slow(limit: Duration) -> String {
    format!("did not finish in {} s", limit.as_secs())
}

/// What to put in the table for a process that ended wrongly. Its own words go to the log.
pub fn failure(ran: &Ran) -> String {
    if ["unexpected argument", "unrecognized subcommand"].iter().any(|words| ran.stderr.contains(words)) {
        return "n/a".into();
    }
    for output in [&ran.stdout, &ran.stderr] {
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(15)..].iter().for_each(|line| eprintln!("    {line:.300}"));
    }
    ran.code.map_or("killed".into(), |code| format!("exit {code}"))
}

/// Runs it to its end, which must be this exit code.
pub fn once(command: &mut Command, code: i32, limit: Duration) -> Result<Cost, String> {
    let (began, process, mut megabytes) = (Instant::now(), Running::spawn(command), 0.0);
    // Until it is reaped, an ended process keeps its times.
    while stat(&process)[0] != "Z" {
        if began.elapsed() > limit {
            return Err(too_slow(limit));
        }
        megabytes = peak_megabytes(&process).unwrap_or(megabytes);
        std::thread::sleep(
            (began.elapsed() / 200).clamp(Duration::from_micros(300), Duration::from_millis(10)),
        );
    }
    let (wall, cpu, ran) = (began.elapsed().as_secs_f64(), cpu_seconds(&process), process.finish());
    if ran.code == Some(code) { Ok(Cost { wall, cpu, megabytes, ran }) } else { Err(failure(&ran)) }
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The median of each figure over so many runs.
pub fn typical(runs: usize, command: &mut Command, code: i32, limit: Duration) -> Result<Cost, String> {
    let mut costs = vec![once(command, code, limit)?];
    while costs.len() < runs && costs[0].wall < SLOW {
        costs.push(once(command, code, limit)?);
    }
    let of = |pick: fn(&Cost) -> f64| median(costs.iter().map(pick).collect());
    let (wall, cpu, megabytes) = (of(|cost| cost.wall), of(|cost| cost.cpu), of(|cost| cost.megabytes));
    Ok(Cost { wall, cpu, megabytes, ran: costs.swap_remove(0).ran })
}
