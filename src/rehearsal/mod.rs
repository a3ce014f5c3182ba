//! Pure: what a rehearsal foresees, worked out from its journal and from what the twin measured.
//!
//! These types are the JSON of `ekslift rehearse`: add to them, but never rename. `cli/rehearse` plays the run.

mod course;
mod pace;
mod peaks;
mod stalls;
pub mod understudy;
mod window;

pub use course::Course;
pub use pace::{LONGEST_TIMING, Pace, Paced};
pub use peaks::Room;
pub use window::window;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use crate::machine::Reason;
use crate::model::*;

#[derive(Debug, Serialize)]
pub struct Rehearsal {
    pub cluster: ClusterName,
    pub from: Minor,
    pub to: Minor,
    pub snapshot_taken_at: Option<Timestamp>,
    /// What a real run would meet first.
    pub outcome: Foreseen,
    /// If not, the figures below end where the rehearsal did.
    pub finishes_once_cleared: bool,
    /// With no time spent stalled.
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub time: Duration,
    pub stalls: Vec<Stall>,
    pub outages: Vec<Outage>,
    pub phases: Vec<PhaseTime>,
    pub waves: Vec<WaveTime>,
    /// `None` with no `schedule`, or no end to fit into it.
    pub window: Option<Window>,
    pub peaks: Peaks,
    pub gates: Vec<RehearsedGate>,
    pub drills: Vec<Drill>,
    pub timings: Vec<Timing>,
    pub assumptions: Vec<String>,
    pub not_modelled: Vec<String>,
    pub findings: Vec<Finding>,
}

spelled! {
    pub enum Foreseen {
        Finishes = "finishes",
        /// By preflight, before anything changes.
        Blocked = "blocked",
        Stalls = "stalls",
    }

    pub enum GateStatus {
        Held = "held",
        Failed = "failed",
        NotRehearsed = "not-rehearsed",
    }

    pub enum LimitKind {
        Pool = "pool",
        Quota = "quota",
        Subnet = "subnet",
    }

    #[derive(PartialOrd, Ord)]
    pub enum Mishap {
        BadImage = "bad-image",
        AddonFails = "addon-fails",
        NoCapacity = "no-capacity",
        Crash = "crash",
    }

    pub enum DrillResult {
        RolledBack = "rolled-back",
        Resumed = "resumed",
        /// The way back does not finish by itself.
        Stuck = "stuck",
        /// The run ended, one way or another, without stopping for the fault.
        NotStruck = "not-struck",
    }
}

/// A point in the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    pub to: Minor,
    /// A phase, or `bake`.
    pub phase: &'static str,
    pub wave: Option<usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stall {
    #[serde(flatten)]
    pub point: Point,
    pub reason: Reason,
    /// `None` if the run stopped and named no object.
    pub cause: Option<Cause>,
    pub check: Option<String>,
    pub object: String,
    pub node: Option<NodeName>,
    pub message: String,
    pub fix: Option<String>,
    /// What was done in the twin to get past it.
    pub cleared_by: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Outage {
    pub workload: String,
    pub kind: String,
    #[serde(flatten)]
    pub point: Point,
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub time: Duration,
    pub recovered: bool,
    /// It lasts for as long as the stall does, so its time is only the least.
    pub during_stall: bool,
}

#[derive(Debug, Serialize)]
pub struct PhaseTime {
    pub to: Minor,
    pub phase: &'static str,
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub time: Duration,
    /// The part of it in which a pool's budget was closed.
    #[serde(rename = "budget_wait_seconds", serialize_with = "seconds")]
    pub budget_wait: Duration,
    pub skipped: bool,
}

#[derive(Debug, Serialize)]
pub struct WaveTime {
    pub to: Minor,
    pub number: usize,
    pub pool: PoolName,
    pub canary: bool,
    /// Less those that were put off to a later wave.
    pub nodes: usize,
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub time: Duration,
}

#[derive(Debug, Serialize)]
pub struct Window {
    /// It needs no pause.
    pub fits: bool,
    pub starts_at: Option<Timestamp>,
    pub ends_at: Option<Timestamp>,
    pub pauses: usize,
    pub message: String,
}

/// The most that is in use at once, over what was at the start.
#[derive(Debug, Serialize)]
pub struct Peaks {
    pub nodes: u64,
    pub vcpus: u64,
    /// `None` if the snapshot does not say what nodes hold.
    pub addresses: Option<u64>,
    pub limits: Vec<Limit>,
}

#[derive(Debug, Serialize)]
pub struct Limit {
    pub kind: LimitKind,
    /// A pool's name, a quota's code or a subnet's id.
    pub object: String,
    /// A quota's name, or a subnet's zone.
    pub detail: Option<String>,
    pub resource: String,
    pub needed: u64,
    /// What was free at the start, if that is known.
    pub room: Option<u64>,
    pub fits: Option<bool>,
}

#[derive(Debug, Serialize)]
pub struct RehearsedGate {
    pub name: GateName,
    pub kind: GateKind,
    pub status: GateStatus,
}

/// One fault, on a twin of its own: the halt, and the way back.
#[derive(Debug, Serialize)]
pub struct Drill {
    pub fault: Mishap,
    pub result: DrillResult,
    pub halt: Option<Halt>,
    /// The command that was practised.
    pub way_back: Option<String>,
    /// Of the way back, as are `phases` and `stalls`.
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub time: Duration,
    pub phases: Vec<PhaseTime>,
    pub stalls: Vec<Stall>,
    /// From the step that met the fault onwards.
    pub outages: Vec<Outage>,
}

#[derive(Debug, Serialize)]
pub struct Halt {
    #[serde(flatten)]
    pub point: Point,
    /// `None` for a crash.
    pub reason: Option<Reason>,
    pub message: String,
    pub blockers: Vec<Blocker>,
    /// Since its wave or update began.
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub time: Duration,
}

#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    pub name: Paced,
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub time: Duration,
    pub source: String,
}

impl Rehearsal {
    pub fn has_hops(&self) -> bool {
        self.from.next() != self.to
    }
}

impl Mishap {
    pub const ALL: &[Self] = &[Self::BadImage, Self::AddonFails, Self::NoCapacity, Self::Crash];
}

impl Foreseen {
    pub fn of(stalls: &[Stall], first_hop: Minor) -> Self {
        match stalls.first().map(|stall| stall.point) {
            None => Self::Finishes,
            Some(point) if point.phase == Phase::Preflight.as_str() && point.to == first_hop => Self::Blocked,
            Some(_) => Self::Stalls,
        }
    }
}

impl Peaks {
    pub fn exceeded(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(|limit| limit.fits == Some(false))
    }
}

fn seconds<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u64(time.as_secs_f64().round() as u64)
}
