//! Managed node groups, and what their instances are launched from.

use std::collections::BTreeSet;

use ekslift_model::Minor;
use serde_json::{Value, json};

use crate::amis::{Ami, Amis};
use crate::objects::{fingerprint, keys, text};
use crate::scenario::{Arch, HostSpec, Scenario};
use crate::world::{Instance, World};

pub const IMAGE: &str = "eks.amazonaws.com/nodegroup-image";
const TEMPLATE_VERSION: &str = "eks.amazonaws.com/sourceLaunchTemplateVersion";

/// An EKS managed node group.
#[derive(Clone, Debug)]
pub struct Group {
    pub spec: HostSpec,
    /// What DescribeNodegroup gives. Only an update that succeeds changes it.
    pub build: GroupLaunchSpec,
}

/// What a managed node group launches: a Kubernetes minor, an AMI and a launch template version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupLaunchSpec {
    pub minor: Minor,
    pub image: String,
    /// Such as `1.35.3-20260114`, or for a custom AMI its id.
    pub release: String,
    pub template_version: Option<u32>,
}

impl GroupLaunchSpec {
    pub fn of(ami: &Ami, template_version: Option<u32>) -> Self {
        let release = ami.release_version();
        Self { minor: ami.minor, image: ami.id.clone(), release, template_version }
    }

    /// The build with the newest AMI for the minor, or with a made-up AMI if the scenario lists none.
    fn newest(amis: &Amis, minor: Minor, template_version: Option<u32>) -> Self {
        let unlisted = || Self {
            minor,
            image: format!("ami-01{:02}{:013x}", minor.number(), 0),
            release: format!("{minor}.3-20240101"),
            template_version,
        };
        let mut listed = amis.standard(Group::FAMILY, minor, Arch::Amd64);
        listed.next().map_or_else(unlisted, |ami| Self::of(ami, template_version))
    }

    /// What this launch template version launches, for a group with a custom AMI.
    pub fn custom(spec: &HostSpec, version: u32, scenario: &Scenario, amis: &Amis) -> Self {
        if let Some(found) = &spec.found {
            return found.templates.get(&version).unwrap_or(&found.build).clone();
        }
        let minor = match version {
            1 => spec.minor.unwrap_or(scenario.cluster.version),
            2 => scenario.target,
            _ => scenario.cluster.version.max(scenario.target.previous()),
        };
        let build = Self::newest(amis, minor, Some(version));
        Self { release: build.image.clone(), ..build }
    }

    pub fn launched(&self, instance: &Instance) -> bool {
        instance.labels[IMAGE] == self.image
            && text(&instance.labels[TEMPLATE_VERSION]).parse().ok() == self.template_version
    }
}

impl Group {
    pub const FAMILY: &str = "al2023@";
    pub const NEWEST_TEMPLATE: u32 = 3;

    pub fn new(spec: &HostSpec, scenario: &Scenario, amis: &Amis) -> Self {
        let minor = spec.minor.unwrap_or(scenario.cluster.version);
        let build = match (&spec.found, spec.custom_image) {
            (Some(found), _) => found.build.clone(),
            (_, true) => GroupLaunchSpec::custom(spec, 1, scenario, amis),
            (_, false) => GroupLaunchSpec::newest(amis, minor, spec.launch_template.then_some(1)),
        };
        Self { spec: spec.clone(), build }
    }

    pub fn template_id(&self) -> String {
        let real = self.spec.found.as_ref().and_then(|found| found.group.template.as_ref());
        real.map_or_else(|| template_id_of(&self.spec.name), |real| real.id.clone())
    }

    /// The numbers of its launch template's versions, oldest first.
    pub fn template_versions(&self) -> Vec<u32> {
        match &self.spec.found {
            Some(found) => found
                .templates
                .keys()
                .copied()
                .chain(found.build.template_version)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            None => (1..=Self::NEWEST_TEMPLATE).collect(),
        }
    }

    /// How many of its nodes an update drains at once.
    pub fn most_unavailable(&self) -> usize {
        self.spec.found.as_ref().and_then(|found| found.group.max_unavailable).unwrap_or(1).clamp(1, 100)
    }

    pub fn owns(&self, instance: &Instance) -> bool {
        instance.labels[keys::NODE_GROUP] == self.spec.name
    }

    pub fn launch(&self, world: &mut World, zone: usize, build: &GroupLaunchSpec) {
        let mut labels: Value = json!({IMAGE: build.image});
        if let Some(version) = build.template_version {
            labels["eks.amazonaws.com/sourceLaunchTemplateId"] = self.template_id().into();
            labels[TEMPLATE_VERSION] = version.to_string().into();
        }
        if let Some(found) = &self.spec.found {
            return found.launch(world, zone, build.minor, &labels);
        }
        labels["eks.amazonaws.com/capacityType"] = "ON_DEMAND".into();
        world.launch_host(&self.spec, zone, build.minor, labels);
    }
}

pub fn template_id_of(name: &str) -> String {
    format!("lt-0{:016x}", fingerprint(name))
}
