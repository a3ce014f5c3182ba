//! What a gate measured, and where that leaves it.

use serde::{Deserialize, Serialize};

use super::{Blocker, Digest, Failure, FailureKind, Gate, GateVerdict, Sample};

/// One measurement, not yet held to any limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// One for each series. All are finite.
    pub figures: Vec<Figure>,
    /// Why it is bad, whatever the figures.
    pub fault: Option<String>,
    /// What could not be measured.
    pub gap: Option<String>,
    /// Its fault or gap could come of this machine being offline.
    pub may_be_offline: bool,
    /// The run's own credentials need renewing.
    pub expired: Option<Failure>,
    /// The objects that a figure counts.
    pub culprits: Vec<Blocker>,
    /// A lower limit that follows from the cluster, for a gate whose settings give none.
    pub least: Option<f64>,
    /// The same measurement at the time of the baseline, for a gate that has none recorded.
    pub earlier: Option<Range>,
}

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

impl From<Failure> for Reading {
    fn from(failure: Failure) -> Self {
        let unknown = Self::unknown(match failure.kind {
            FailureKind::Denied => format!("this identity lacks `{}`", failure.call),
            _ => failure.to_string(),
        });
        let may_be_offline = failure.kind == FailureKind::Transient;
        Self {
            may_be_offline,
            expired: (failure.kind == FailureKind::Credentials).then_some(failure),
            ..unknown
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub lowest: f64,
    pub highest: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateBaseline {
    pub range: Range,
    /// What was measured. It says nothing of a query that has been edited since.
    pub of: Digest,
}

/// A gate as it stands now.
#[derive(Clone, Debug)]
pub struct Standing {
    pub gate: Gate,
    /// `None` until this process has sampled it.
    pub latest: Option<Sample>,
    pub currency: Currency,
    /// It has been unknown for more samples than its tolerance covers.
    pub blind: bool,
    /// What its samples so far make the baseline, once there are enough of them.
    pub baseline: Option<GateBaseline>,
    pub needs_baseline: bool,
    pub culprits: Vec<Blocker>,
    pub expired: Option<Failure>,
}

/// Whether the latest sample was taken for the step that the run is about to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Currency {
    Routine,
    Awaited,
    Fresh,
}

impl Standing {
    pub fn verdict(&self) -> Option<GateVerdict> {
        self.latest.as_ref().map(|sample| sample.verdict)
    }

    /// More samples would say nothing new.
    pub fn is_settled(&self) -> bool {
        self.blind || matches!(self.verdict(), Some(GateVerdict::Pass | GateVerdict::Fail))
    }
}
