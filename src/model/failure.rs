//! A call to AWS or the cluster that did not work, classified by what to do about it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    /// Missing or expired: only the operator can renew them.
    Credentials,
    Denied,
    NotFound,
    /// Something else is changing the same thing. Wait, look again, retry.
    Busy,
    /// Throttled, timed out or cut off. A write may have been applied all the same.
    Transient,
    /// Understood and rejected. Retrying will not help.
    Refused,
    /// Not asked at all: a snapshot stands in for the cluster, and never holds this.
    Offline,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{call}: {message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// Spelled as the permission that it needs: `eks:DescribeCluster`, `list pods`.
    pub call: String,
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, call: impl Into<String>, message: impl Into<String>) -> Self {
        Self { kind, call: call.into(), message: message.into() }
    }

    pub fn may_pass(&self) -> bool {
        matches!(self.kind, FailureKind::Busy | FailureKind::Transient)
    }

    pub fn fix(&self) -> String {
        match self.kind {
            FailureKind::Credentials => {
                "renew your AWS credentials, and check that this identity has an access entry in the cluster"
                    .into()
            }
            FailureKind::Denied => format!("grant this identity `{}`", self.call),
            FailureKind::NotFound => "check the playbook's cluster name, region and profile".into(),
            FailureKind::Busy | FailureKind::Transient => "check the network path, then try again".into(),
            FailureKind::Offline => "give the command again without `--snapshot`".into(),
            FailureKind::Refused => "remove the cause that the message names, then try again".into(),
        }
    }
}

/// Every cause in an error's chain, once each.
pub fn cause_chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
