//! Lenient readers of Kubernetes JSON: what is missing, or of another type, reads as empty.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Object;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Kubernetes keeps whole seconds.
pub fn stamp(time: Timestamp) -> Value {
    Timestamp::from_second(time.as_second()).unwrap_or(time).to_string().into()
}

pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(Timestamp::MAX)
}

/// `None` for `Never`.
pub fn duration(value: &Value) -> Option<Duration> {
    humantime::parse_duration(value.as_str()?).ok()
}

/// A quantity, in thousandths.
pub fn milli(value: &Value) -> Option<i64> {
    let Some(quantity) = value.as_str() else { return value.as_f64().map(|number| (number * 1e3) as i64) };
    let (number, suffix) = quantity.split_at(quantity.find(char::is_alphabetic).unwrap_or(quantity.len()));
    let unit = match suffix {
        "m" => return number.parse().ok(),
        "" => 1.0,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "T" => 1e12,
        "P" => 1e15,
        "Ki" => 1024.0,
        "Mi" => 1024_f64.powi(2),
        "Gi" => 1024_f64.powi(3),
        "Ti" => 1024_f64.powi(4),
        "Pi" => 1024_f64.powi(5),
        exponent => 10_f64.powi(exponent.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    Some((number.parse::<f64>().ok()? * 1e3 * unit).round() as i64)
}

/// FNV-1a, which unlike the standard hasher is the same in every build.
pub fn fingerprint(text: &str) -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for byte in text.as_bytes() {
        hash = (hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3);
    }
    hash
}

/// A count, or a percentage of some total, as in a PDB's `minAvailable`.
#[derive(Clone, Copy, Debug)]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

impl Amount {
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        }
    }

    pub fn read(value: &Value) -> Option<Self> {
        value.as_u64().map(|count| Self::Count(count as u32)).or_else(|| Self::parse(value.as_str()?))
    }

    pub fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (total * percent as usize).div_ceil(100),
        }
    }

    pub fn rounded_down(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total * percent as usize / 100,
        }
    }
}

/// The condition of this type in a status, or null.
pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    items(&status["conditions"])
        .iter()
        .find(|condition| text(&condition["type"]) == kind)
        .unwrap_or(&Value::Null)
}

pub fn is_true(status: &Value, kind: &str) -> bool {
    text(&condition(status, kind)["status"]) == "True"
}

/// A builder that edits an object's status conditions, as Karpenter's controllers do.
pub struct Conditions {
    list: Vec<Value>,
    generation: i64,
    now: Timestamp,
}

impl Conditions {
    pub fn of(object: &Object, now: Timestamp) -> Self {
        Self { list: items(&object.status()["conditions"]).to_vec(), generation: object.generation, now }
    }

    /// A plain True has its own type as the reason, and no message.
    pub fn set_true(self, kind: &str) -> Self {
        self.set(kind, "True", kind)
    }

    pub fn set(mut self, kind: &str, status: &str, reason: &str) -> Self {
        let index = self.list.iter().position(|condition| text(&condition["type"]) == kind);
        let unchanged = index.map(|index| &self.list[index]).filter(|old| text(&old["status"]) == status);
        let since = unchanged.map_or_else(|| stamp(self.now), |old| old["lastTransitionTime"].clone());
        let condition = json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": if reason == kind { "" } else { reason },
            "observedGeneration": self.generation,
            "lastTransitionTime": since,
        });
        match index {
            Some(index) => self.list[index] = condition,
            None => self.list.push(condition),
        }
        self
    }

    pub fn remove(mut self, kind: &str) -> Self {
        self.list.retain(|condition| text(&condition["type"]) != kind);
        self
    }

    /// A status patch with these conditions and nothing else.
    pub fn into_status(self) -> Value {
        self.beside(json!({}))
    }

    /// A status patch with these conditions and the given fields.
    pub fn beside(self, mut fields: Value) -> Value {
        fields["conditions"] = Value::Array(self.list);
        fields
    }
}
