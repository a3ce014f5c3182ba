//! CloudWatch alarms.

use serde::{Deserialize, Serialize};

/// Which CloudWatch alarms to describe. CloudWatch takes names or a prefix, never both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlarmQuery {
    Names(Vec<String>),
    Prefix(String),
}

/// A CloudWatch metric alarm or composite alarm.
#[derive(Clone, Debug, PartialEq)]
pub struct Alarm {
    pub name: String,
    pub state: AlarmState,
    pub reason: String,
}

/// The state of a CloudWatch alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", const_into_str)]
pub enum AlarmState {
    Ok,
    Alarm,
    InsufficientData,
}
