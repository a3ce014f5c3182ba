//! The provider id, `aws:///ZONE/INSTANCE`, which ties a Node to its NodeClaim.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Digest;

/// The `providerID` of a Node or NodeClaim. Each poll matches thousands of ids, so they are compared by a digest
/// stored inline.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct ProviderId {
    digest: Digest,
    text: Arc<str>,
}

impl ProviderId {
    /// The EC2 instance id. `None` for a node that is not an EC2 instance.
    pub fn instance(&self) -> Option<&str> {
        self.text.rsplit('/').next().filter(|id| id.starts_with("i-"))
    }
}

impl From<String> for ProviderId {
    fn from(text: String) -> Self {
        Self { digest: Digest::of(text.as_bytes()), text: text.into() }
    }
}

impl From<ProviderId> for String {
    fn from(id: ProviderId) -> Self {
        id.text.to_string()
    }
}

impl PartialEq for ProviderId {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for ProviderId {}

impl std::hash::Hash for ProviderId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
