//! Which of a plan's resources are the cluster's, and what each one is.

use ekslift_playbook::ClusterSettings;

use super::class::Manifest;
use crate::Plan;
use crate::plan::Resource;

pub const CLUSTER: &str = "aws_eks_cluster";
pub const ADDON: &str = "aws_eks_addon";
pub const GROUP: &str = "aws_eks_node_group";
pub const TEMPLATE: &str = "aws_launch_template";

/// An object that an upgrade can change: the control plane, an add-on, a managed node group or an EC2NodeClass.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum GuardedResource {
    #[display("the control plane")]
    ControlPlane,
    #[display("the add-on {_0}")]
    Addon(String),
    #[display("the node group {_0}")]
    Group(String),
    #[display("the node class {_0}")]
    Class(String),
}

/// The JSON pointer to the attribute in which an EKS resource names its cluster.
pub fn cluster_pointer(resource: &Resource) -> Option<&'static str> {
    match resource.kind.as_str() {
        CLUSTER => Some("/name"),
        ADDON | GROUP => Some("/cluster_name"),
        _ => None,
    }
}

/// Matches by name, and by region and account where both sides give them: staging and production often share a name.
fn belongs_to(resource: &Resource, cluster: &ClusterSettings) -> bool {
    let arn: Vec<_> = resource.value("/arn").unwrap_or_default().split(':').collect();
    let agrees = |field: usize, wanted: &Option<String>| {
        arn.get(field).zip(wanted.as_deref()).is_none_or(|(it, wanted)| *it == wanted)
    };
    cluster_pointer(resource).and_then(|pointer| resource.value(pointer)) == Some(&cluster.name)
        && agrees(3, &cluster.region)
        && agrees(4, &cluster.account)
}

/// Every resource of the cluster's that an upgrade could move, changed or not.
pub fn subjects<'a>(plan: &'a Plan, cluster: &ClusterSettings) -> Vec<(GuardedResource, &'a Resource)> {
    let names = plan.of_type(CLUSTER).filter_map(|it| it.value("/name"));
    let neighbours: Vec<_> = names.filter(|name| *name != &*cluster.name).collect();
    let subject = |resource: &Resource| match resource.kind.as_str() {
        CLUSTER | ADDON | GROUP if !belongs_to(resource, cluster) => None,
        CLUSTER => Some(GuardedResource::ControlPlane),
        ADDON => Some(GuardedResource::Addon(resource.value("/addon_name")?.into())),
        GROUP => Some(GuardedResource::Group(resource.value("/node_group_name")?.into())),
        _ => Some(GuardedResource::Class(
            Manifest::of(resource).filter(|it| !it.serves_only(&neighbours))?.name()?.into(),
        )),
    };
    plan.resources().filter_map(|resource| Some((subject(resource)?, resource))).collect()
}
