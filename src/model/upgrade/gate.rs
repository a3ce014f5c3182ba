//! Gates and their samples, as the journal keeps them and as `status` shows them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::GateName;

/// How many values a trend keeps.
const TREND: usize = 30;

/// Where a gate gets its measurements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum GateKind {
    BuiltIn,
    Http,
    Prometheus,
    Cloudwatch,
    LoadBalancer,
    Command,
}

/// The outcome of one sample of a gate. Variants are ordered worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum GateVerdict {
    Fail,
    Unknown,
    /// A bad sample that the gate's tolerance still covers.
    Blip,
    Pass,
}

/// The unit of a gate's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Unit {
    Count,
    #[serde(rename = "ms")]
    #[strum(serialize = "ms")]
    Milliseconds,
    /// Whatever the operator's query measures.
    Number,
}

impl Unit {
    /// A value to three significant digits, or whole, with its unit: `0.00512`, `1204 ms`.
    pub fn show(self, value: f64) -> String {
        let value = if value.abs() >= 100.0 { value.round() } else { significant(value, 3) };
        let is_extreme = value != 0.0 && !(1e-6..1e12).contains(&value.abs());
        let number = if is_extreme { format!("{value:.2e}") } else { value.to_string() };
        if self == Self::Milliseconds { format!("{number} ms") } else { number }
    }
}

pub fn significant(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits.saturating_sub(1)).parse().unwrap_or(value)
}

/// A health check that is sampled throughout a run, with the limits that its samples must meet. Every number is finite.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub name: GateName,
    pub kind: GateKind,
    pub unit: Unit,
    /// The limits in force, with any ratio to the baseline worked in.
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub baseline: Option<f64>,
    /// The gate is sampled and shown, but never delays or halts the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observe_only: bool,
}

impl Gate {
    /// `at most 0.005`, `2 to 8`.
    pub fn limits(&self) -> Option<String> {
        match [self.min, self.max].map(|limit| limit.map(|limit| self.unit.show(limit))) {
            [Some(min), Some(max)] => Some(format!("{min} to {max}")),
            [Some(min), None] => Some(format!("at least {min}")),
            [None, Some(max)] => Some(format!("at most {max}")),
            [None, None] => None,
        }
    }
}

/// One measurement of a gate, with its verdict. It is stored as a compact row, since a long bake takes hundreds
/// of thousands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Row", into = "Row")]
pub struct Sample {
    pub at: Timestamp,
    /// `None` when there was nothing to measure.
    pub value: Option<f64>,
    pub verdict: GateVerdict,
    /// What was wrong, for any verdict but a pass.
    pub note: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Row(
    Timestamp,
    Option<f64>,
    GateVerdict,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<String>,
);

impl From<Row> for Sample {
    fn from(Row(at, value, verdict, note): Row) -> Self {
        Self { at, value, verdict, note }
    }
}

impl From<Sample> for Row {
    fn from(Sample { at, value, verdict, note }: Sample) -> Self {
        Self(at, value, verdict, note)
    }
}

/// Consecutive samples of one gate under the same limits, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub gate: Gate,
    pub samples: Vec<Sample>,
}

/// A gate at a glance: its latest sample, and the values that led up to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trend {
    #[serde(flatten)]
    pub gate: Gate,
    pub verdict: GateVerdict,
    pub note: Option<String>,
    pub sampled_at: Timestamp,
    /// Oldest first.
    pub values: Vec<Option<f64>>,
}

impl Trend {
    /// Brings `trends` up to date with newer samples.
    pub fn follow(trends: &mut Vec<Self>, newer: &[Series]) {
        for Series { gate, samples } in newer {
            let Some(Sample { at, verdict, note, .. }) = samples.last().cloned() else { continue };
            let mut trend = Self { gate: gate.clone(), verdict, note, sampled_at: at, values: Vec::new() };
            let mut known = trends.iter_mut().find(|known| known.gate.name == gate.name);
            trend.values = known.as_mut().map(|known| std::mem::take(&mut known.values)).unwrap_or_default();
            trend.values.extend(samples.iter().map(|sample| sample.value));
            trend.values.drain(..trend.values.len().saturating_sub(TREND));
            match known {
                Some(known) => *known = trend,
                None => trends.push(trend),
            }
        }
    }

    pub fn value(&self) -> Option<f64> {
        self.values.last().copied().flatten()
    }
}
