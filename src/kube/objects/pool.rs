//! NodePools.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::karpenter::{CORE_GROUP, ClaimSpec};
use super::{Kind, Meta, Object, go_duration};
use crate::model::*;

pub type PoolObject = Object<PoolSpec, PoolStatus>;
type Resources = BTreeMap<String, Quantity>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PoolSpec {
    template: Template,
    replicas: Option<u32>,
    disruption: Disruption,
    limits: Resources,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Meta,
    spec: ClaimSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Disruption {
    budgets: Vec<BudgetEntry>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct BudgetEntry {
    nodes: String,
    /// Absent means every reason, and empty means none.
    reasons: Option<Vec<String>>,
    schedule: Option<String>,
    duration: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PoolStatus {
    resources: Resources,
}

impl BudgetEntry {
    fn for_drift(&self) -> Option<Budget> {
        let window =
            match self.schedule.as_ref().map(|schedule| schedule.replace("@midnight", "@daily").parse()) {
                // Karpenter closes the whole pool over a schedule that it cannot read.
                Some(Err(_)) => return Some(Budget { nodes: 0, is_percentage: false, window: None }),
                Some(Ok(schedule)) => Some((schedule, go_duration(&self.duration).unwrap_or_default())),
                None => None,
            };
        let covers_drift =
            self.reasons.as_ref().is_none_or(|reasons| reasons.iter().any(|reason| reason == "Drifted"));
        let nodes = self.nodes.trim_end_matches('%').parse().unwrap_or(0);
        covers_drift.then(|| Budget { nodes, is_percentage: self.nodes.ends_with('%'), window })
    }
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
enum Quantity {
    Number(serde_json::Number),
    Text(String),
}

impl Quantity {
    fn text(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }

    /// Near enough to compare, and no more.
    fn value(&self) -> Option<f64> {
        let text = self.text();
        let digits = text.trim_end_matches(char::is_alphabetic);
        let power = |letter: char| {
            "kMGTPE".find(letter).or((letter == 'K').then_some(0)).map(|index| index as i32 + 1)
        };
        let scale = match text[digits.len()..].chars().collect::<Vec<_>>()[..] {
            [] => 1.0,
            ['m'] => 1e-3,
            [letter] => 1000_f64.powi(power(letter)?),
            [letter, 'i'] => 1024_f64.powi(power(letter)?),
            _ => return None,
        };
        Some(digits.parse::<f64>().ok()? * scale)
    }
}

impl PoolObject {
    /// A pool exactly at a limit can still swap like for like, unless it is static.
    fn over_limit(&self) -> Option<String> {
        self.spec.limits.iter().find_map(|(resource, limit)| {
            let used = self.status.resources.get(resource)?;
            let over = if self.spec.replicas.is_some() {
                used.value()? >= limit.value()?
            } else {
                used.value()? > limit.value()?
            };
            over.then(|| format!("it has {} {resource} against a limit of {}", used.text(), limit.text()))
        })
    }
}

impl Kind for PoolObject {
    type Key = PoolName;
    type Model = Pool;

    const GROUP: &str = CORE_GROUP;
    const PLURAL: &str = "nodepools";
    const OPTIONAL: bool = true;

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn key(&self) -> PoolName {
        PoolName::new(&*self.metadata.name)
    }

    fn into_model(self) -> Pool {
        let (name, over_limit) = (self.key(), self.over_limit());
        let Template { metadata, spec: ClaimSpec { node_class_ref: class, requirements, .. } } =
            self.spec.template;
        Pool {
            name,
            class: (class.kind == "EC2NodeClass").then_some(class.name),
            labels: metadata.labels,
            requirements,
            is_static: self.spec.replicas.is_some(),
            budgets: self.spec.disruption.budgets.iter().filter_map(BudgetEntry::for_drift).collect(),
            over_limit,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_compare_across_units() {
        let value = |text: &str| Quantity::Text(text.into()).value();
        assert_eq!(
            ["1500m", "1k", "2Ki", "1Gi", "1e3"].map(value),
            [1.5, 1e3, 2048.0, 1_073_741_824.0, 1e3].map(Some)
        );
        assert_eq!(["", "lots", "1Qi"].map(value), [None; 3]);
        assert_eq!(serde_json::from_str::<Quantity>("1099511627776").unwrap().value(), value("1Ti"));
    }
}
