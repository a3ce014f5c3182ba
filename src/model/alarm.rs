//! CloudWatch alarms.

use serde::{Deserialize, Serialize};

use super::spelled;

/// CloudWatch takes names or a prefix, never both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlarmQuery {
    Names(Vec<String>),
    Prefix(String),
}

/// A metric or composite alarm.
#[derive(Clone, Debug, PartialEq)]
pub struct Alarm {
    pub name: String,
    pub state: AlarmState,
    pub reason: String,
}

spelled! {
    pub enum AlarmState {
        Ok = "OK",
        Alarm = "ALARM",
        InsufficientData = "INSUFFICIENT_DATA",
    }
}
