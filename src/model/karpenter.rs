//! Karpenter's objects: claims, pools and classes.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{AmiId, Arch, ClaimName, ClassName, Image, ImageSelector, Platform, PoolName};

#[derive(Clone, Debug, Serialize)]
pub struct Claim {
    pub name: ClaimName,
    pub pool: PoolName,
    pub class: ClassName,
    pub provider_id: Option<String>,
    /// Set once an instance has been launched.
    pub image: Option<AmiId>,
    pub platform: Platform,
    pub registered: bool,
    pub initialized: bool,
    /// Karpenter's reason for the first step of the launch that is not done.
    pub waiting_on: Option<String>,
    pub drifted: bool,
    pub chosen: bool,
    pub deleting: bool,
    pub expires_at: Option<Timestamp>,
    /// With this set, Karpenter drains the node past PDBs and pod annotations.
    pub termination_grace: Option<Duration>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Pool {
    pub name: PoolName,
    /// `None` for an Auto Mode pool, whose class has no images to choose.
    pub class: Option<ClassName>,
    pub architectures: BTreeSet<Arch>,
    /// It has a fixed number of `replicas`.
    pub is_static: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Class {
    pub name: ClassName,
    pub selector: ImageSelector,
    /// What a launch would use now.
    pub images: Vec<Image>,
    /// Whether `images` reflects the present selector.
    pub resolved: bool,
    /// The tool that would put back an edit of ours.
    pub owner: Option<&'static str>,
}

impl Class {
    pub fn image_ids(&self) -> BTreeSet<AmiId> {
        self.images.iter().map(|image| image.id.clone()).collect()
    }
}
