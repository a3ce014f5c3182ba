//! How long the twin's updates, boots and drains take, and where each figure comes from.

use std::collections::BTreeMap;
use std::time::Duration;

use ekslift_model::Digest;
use ekslift_model::upgrade::{EksChange, Phase};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Timing;
use super::course::between;
use crate::journal::{Event, Evidence, Record};
use crate::plan::estimate;

/// An operation whose duration a rehearsal can be given, such as a node's boot or drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum TimedOperation {
    ControlPlaneUpdate,
    AddonUpdate,
    /// From an instance's launch to its Node.
    NodeBoot,
    /// The least time from a node's first eviction until its instance is gone.
    Drain,
    /// From when a pod has a node until it is Ready.
    PodStart,
    PodStop,
}

impl TimedOperation {
    /// The default duration. A boot, a drain and Karpenter's own waits add up to `WavePace::TYPICAL.round`.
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

/// The longest timing accepted. Anything longer is a typo or a clock error, and would only keep the rehearsal polling.
pub const LONGEST_TIMING: Duration = Duration::from_hours(6);

/// The duration that the twin uses for each operation. The first source to give a figure wins.
#[derive(Default)]
pub struct TwinTimings(BTreeMap<TimedOperation, Timing>);

/// The fields of a Node or NodeClaim in the evidence that are needed to time a boot.
#[derive(Deserialize)]
struct Birth {
    provider_id: Option<String>,
    born: Option<Timestamp>,
}

impl TwinTimings {
    pub fn assume(&mut self, name: TimedOperation, time: Duration, source: &str) {
        self.0.entry(name).or_insert_with(|| Timing { name, time, source: source.into() });
    }

    pub fn of(&self, name: TimedOperation) -> Timing {
        let typical = || Timing { name, time: name.typical(), source: "default".into() };
        self.0.get(&name).cloned().unwrap_or_else(typical)
    }

    /// Takes the median of each operation that a real run has timed. Returns `false` if it timed none.
    pub fn learn(
        &mut self,
        records: &[Record],
        read: impl Fn(&Digest) -> Option<Vec<u8>>,
        source: &str,
    ) -> bool {
        let mut samples = timed(records);
        samples.extend(
            boots(records, read).unwrap_or_default().into_iter().map(|it| (TimedOperation::NodeBoot, it)),
        );
        samples.retain(|(_, time)| *time <= LONGEST_TIMING);
        samples.sort();
        for alike in samples.chunk_by(|one, other| one.0 == other.0) {
            let (name, time) = alike[alike.len() / 2];
            self.assume(name, time, source);
        }
        !samples.is_empty()
    }
}

/// The durations of the updates and drains that one runner watched from start to end, with no interruption.
fn timed(records: &[Record]) -> Vec<(TimedOperation, Duration)> {
    let (mut samples, mut update, mut drain, mut is_lone_node) = (Vec::new(), None, None, false);
    for Record { at, event } in records {
        match event {
            Event::UpdateAccepted { adopted, .. } => update = (!adopted).then_some(*at),
            Event::UpdateSucceeded { change } => {
                let name = match change {
                    EksChange::ControlPlane { from, to } if from < to => {
                        Some(TimedOperation::ControlPlaneUpdate)
                    }
                    EksChange::Addon { .. } => Some(TimedOperation::AddonUpdate),
                    _ => None,
                };
                samples.extend(name.zip(update.take().map(|since| between(since, *at))));
            }
            // Time drains only in waves of one node. In a larger wave the journal does not tell one drain from
            // the next.
            Event::WaveReleased { wave, .. } => (drain, is_lone_node) = (None, wave.nodes.len() == 1),
            Event::WaveAdvanced { work_left: 0, .. } => {
                samples.extend(drain.take().map(|since| (TimedOperation::Drain, between(since, *at))))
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

/// The time from each new NodeClaim's creation to its Node's, from the evidence kept when the drift phase ended.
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
