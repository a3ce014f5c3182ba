//! A gate's raw measurements, its baseline and its current state.

use serde::{Deserialize, Serialize};

use super::{Blocker, Gate, GateVerdict, Sample};
use crate::{ApiError, ApiErrorKind, Digest};

/// One measurement by a gate, before it is compared with the gate's limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// One for each series. All are finite.
    pub figures: Vec<Figure>,
    /// An error that makes the reading bad, whatever the figures are.
    pub fault: Option<String>,
    /// What could not be measured.
    pub gap: Option<String>,
    /// Whether `fault` or `gap` could be caused by this machine being offline.
    pub may_be_offline: bool,
    /// The run's own credentials need renewing.
    pub expired: Option<ApiError>,
    /// The objects that a figure counts.
    pub culprits: Vec<Blocker>,
    /// A lower limit that follows from the cluster, for a gate whose settings give none.
    pub least: Option<f64>,
    /// The same measurement at the time of the baseline, for a gate that has none recorded.
    pub earlier: Option<Range>,
}

/// One number in a [`Reading`], such as the value of one Prometheus series.
#[derive(Clone, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    /// What it is the value of, where that needs saying.
    pub of: Option<String>,
}

impl Reading {
    pub fn of(value: f64) -> Self {
        Self { figures: vec![Figure { value, of: None }], ..Self::default() }
    }

    pub fn counting(culprits: Vec<Blocker>) -> Self {
        let counted = Self::of(culprits.len() as f64);
        Self { culprits, ..counted }
    }

    pub fn bad(fault: impl Into<String>) -> Self {
        Self { fault: Some(fault.into()), ..Self::default() }
    }

    pub fn unknown(gap: impl Into<String>) -> Self {
        Self { gap: Some(gap.into()), ..Self::default() }
    }

    pub fn perhaps_offline(self) -> Self {
        Self { may_be_offline: true, ..self }
    }

    pub fn range(&self) -> Option<Range> {
        let values = || self.figures.iter().map(|figure| figure.value);
        Some(Range { lowest: values().reduce(f64::min)?, highest: values().reduce(f64::max)? })
    }
}

impl From<ApiError> for Reading {
    fn from(failure: ApiError) -> Self {
        let unknown = Self::unknown(match failure.kind {
            ApiErrorKind::Denied => format!("this identity lacks `{}`", failure.call),
            _ => failure.to_string(),
        });
        let may_be_offline = failure.kind == ApiErrorKind::Transient;
        Self {
            may_be_offline,
            expired: (failure.kind == ApiErrorKind::Credentials).then_some(failure),
            ..unknown
        }
    }
}

impl From<ApiError> for Box<Reading> {
    fn from(failure: ApiError) -> Self {
        Box::new(failure.into())
    }
}

/// The lowest and the highest of a gate's measured values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub lowest: f64,
    pub highest: f64,
}

/// A gate's values before the upgrade, which its ratio limits are relative to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateBaseline {
    pub range: Range,
    /// A digest of the gate's query or probe. If that has been edited since, the baseline no longer applies.
    pub of: Digest,
}

/// The current state of a gate: its latest sample, its baseline and the objects at fault.
#[derive(Clone, Debug)]
pub struct GateState {
    pub gate: Gate,
    /// `None` until this process has sampled it.
    pub latest: Option<Sample>,
    pub currency: SampleFreshness,
    /// The gate has been unknown for more samples than its tolerance covers.
    pub blind: bool,
    /// The baseline computed from the samples so far, once there are enough of them.
    pub baseline: Option<GateBaseline>,
    pub needs_baseline: bool,
    pub culprits: Vec<Blocker>,
    pub expired: Option<ApiError>,
}

/// The freshness of a gate's latest sample: whether it was taken for the step that the run is about to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleFreshness {
    /// No sample has been requested for the step.
    Routine,
    /// A sample has been requested, and has not arrived.
    Awaited,
    /// The requested sample has arrived.
    Fresh,
}

impl GateState {
    pub fn verdict(&self) -> Option<GateVerdict> {
        self.latest.as_ref().map(|sample| sample.verdict)
    }

    /// Whether the gate has passed, failed or stayed unknown past its tolerance, so no more samples are needed.
    pub fn is_settled(&self) -> bool {
        self.blind || matches!(self.verdict(), Some(GateVerdict::Pass | GateVerdict::Fail))
    }
}
