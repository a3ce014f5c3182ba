//! A person's decision to accept a finding.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::text::moment;

/// A person's decision to accept the findings that match `check:object`, so that they do not block a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiver {
    pub check: String,
    /// `*` stands for any text, and `?` for one character.
    pub object: String,
    pub reason: String,
    #[serde(default)]
    pub by: Option<String>,
    pub expires: Option<Expiry>,
}

/// When a waiver stops applying.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(untagged)]
pub enum Expiry {
    #[display("{}", moment(*_0))]
    At(Timestamp),
    /// The last day, in UTC, on which the waiver counts.
    After(Date),
}

impl Waiver {
    pub fn finding(&self) -> String {
        format!("{}:{}", self.check, self.object)
    }

    pub fn covers(&self, check: &str, object: &str) -> bool {
        self.check == check && WildMatch::new(&self.object).matches(object)
    }

    /// When it ended, if it has.
    pub fn expired(&self, now: Timestamp) -> Option<Expiry> {
        self.expires.filter(|expiry| expiry.has_passed(now))
    }

    /// `waived by db-team until 2027-01-31: we fail over by hand`.
    pub fn record(&self) -> String {
        let by = self.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let until = self.expires.map(|expiry| format!(" until {expiry}")).unwrap_or_default();
        format!("waived{by}{until}: {}", self.reason)
    }
}

impl Expiry {
    pub fn has_passed(self, now: Timestamp) -> bool {
        match self {
            Self::At(end) => end <= now,
            Self::After(last_day) => last_day < now.to_zoned(TimeZone::UTC).date(),
        }
    }
}
