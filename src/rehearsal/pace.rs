//! How long the twin's updates, boots and drains take, and who says so.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Timing;
use super::course::between;
use crate::machine::{Event, Evidence, Record};
use crate::model::*;
use crate::plan::estimate;

spelled! {
    #[derive(PartialOrd, Ord)]
    pub enum Paced {
        ControlPlaneUpdate = "control-plane-update",
        AddonUpdate = "addon-update",
        /// From an instance's launch to its Node.
        NodeBoot = "node-boot",
        /// The least time from a node's first eviction until its instance is gone.
        Drain = "drain",
        /// From when a pod has a node until it is Ready.
        PodStart = "pod-start",
        PodStop = "pod-stop",
    }
}

impl Paced {
    pub const ALL: [Self; 6] = [
        Self::ControlPlaneUpdate,
        Self::AddonUpdate,
        Self::NodeBoot,
        Self::Drain,
        Self::PodStart,
        Self::PodStop,
    ];

    /// A boot and a drain, with Karpenter's own waits, add up to the round that `plan` reckons with.
    fn typical(self) -> Duration {
        match self {
            Self::ControlPlaneUpdate => estimate::CONTROL_PLANE_UPDATE,
            Self::AddonUpdate => estimate::ADDON_UPDATE,
            Self::NodeBoot => Duration::from_mins(1),
            Self::Drain => Duration::from_secs(90),
            Self::PodStart => Duration::from_secs(20),
            Self::PodStop => Duration::from_secs(5),
        }
    }
}

/// Anything longer is a slip of the hand or of a clock, and would only keep the rehearsal polling.
pub const LONGEST_TIMING: Duration = Duration::from_hours(6);

/// The first source to give a figure keeps it.
#[derive(Default)]
pub struct Pace(BTreeMap<Paced, Timing>);

/// All that is needed of a node or a claim in the evidence.
#[derive(Deserialize)]
struct Birth {
    provider_id: Option<String>,
    born: Option<Timestamp>,
}

impl Pace {
    pub fn assume(&mut self, name: Paced, time: Duration, source: &str) {
        self.0.entry(name).or_insert_with(|| Timing { name, time, source: source.into() });
    }

    pub fn of(&self, name: Paced) -> Timing {
        let typical = || Timing { name, time: name.typical(), source: "default".into() };
        self.0.get(&name).cloned().unwrap_or_else(typical)
    }

    /// Takes the median of whatever a real run has timed. `false` if that is nothing.
    pub fn learn(
        &mut self,
        records: &[Record],
        read: impl Fn(&Digest) -> Option<Vec<u8>>,
        source: &str,
    ) -> bool {
        let mut samples = timed(records);
        samples.extend(boots(records, read).unwrap_or_default().into_iter().map(|it| (Paced::NodeBoot, it)));
        samples.retain(|(_, time)| *time <= LONGEST_TIMING);
        samples.sort();
        for alike in samples.chunk_by(|one, other| one.0 == other.0) {
            let (name, time) = alike[alike.len() / 2];
            self.assume(name, time, source);
        }
        !samples.is_empty()
    }
}

/// Only what one runner watched from its start to its end.
fn timed(records: &[Record]) -> Vec<(Paced, Duration)> {
    let (mut samples, mut update, mut drain, mut is_lone_node) = (Vec::new(), None, None, false);
    for Record { at, event } in records {
        match event {
            Event::UpdateAccepted { adopted, .. } => update = (!adopted).then_some(*at),
            Event::UpdateSucceeded { change } => {
                let name = match change {
                    EksChange::ControlPlane { from, to } if from < to => Some(Paced::ControlPlaneUpdate),
                    EksChange::Addon { .. } => Some(Paced::AddonUpdate),
                    _ => None,
                };
                samples.extend(name.zip(update.take().map(|since| between(since, *at))));
            }
            // In a larger wave the journal does not tell one drain from the next.
            Event::WaveReleased { wave, .. } => (drain, is_lone_node) = (None, wave.nodes.len() == 1),
            Event::WaveAdvanced { work_left: 0, .. } => {
                samples.extend(drain.take().map(|since| (Paced::Drain, between(since, *at))))
            }
            Event::WaveAdvanced { .. } if is_lone_node => drain = drain.or(Some(*at)),
            Event::Stopping { .. }
            | Event::NodesDeferred { .. }
            | Event::RunResumed { .. }
            | Event::TakenOver(_)
            | Event::ClockJumped { .. } => (update, drain, is_lone_node) = (None, None, false),
            _ => {}
        }
    }
    samples
}

/// From each new claim's creation to its node's, as the rotation's checkpoint has them.
fn boots(records: &[Record], read: impl Fn(&Digest) -> Option<Vec<u8>>) -> Option<Vec<Duration>> {
    let evidence = records.iter().rev().find_map(|record| match &record.event {
        Event::PhaseCompleted { phase: Phase::KarpenterDrift, evidence, .. } => Some(evidence),
        _ => None,
    })?;
    let births = |file: &str| -> Option<BTreeMap<String, Timestamp>> {
        let Evidence { digest, .. } = evidence.iter().find(|item| item.name.ends_with(file))?;
        let all: BTreeMap<String, Birth> = serde_json::from_slice(&read(digest)?).ok()?;
        Some(all.into_values().filter_map(|it| it.provider_id.zip(it.born)).collect())
    };
    let (claims, nodes, start) = (births("/nodeclaims.json")?, births("/nodes.json")?, records.first()?.at);
    let new = claims.iter().filter(|(_, born)| **born >= start);
    Some(new.filter_map(|(id, born)| Some(between(*born, *nodes.get(id)?))).collect())
}
