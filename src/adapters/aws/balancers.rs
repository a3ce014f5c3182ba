//! ELBv2: load balancers, whose tags name the Service or Ingress that they serve, and the health of their targets.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_model::aws::{Balancer, HostName, Target, TargetGroup, TargetState};
use ekslift_model::k8s::LoadBalancerSourceKind;
use ekslift_model::{ApiError, ApiErrorKind, BalancerArn};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use super::Reader;
use super::query::{Form, List, Page, Wrapped};
use super::reader::CALLS_AT_ONCE;
use super::services::ELB;

const PAGE: usize = 400;
const MOST_TAGGED_A_CALL: usize = 20;

impl Reader {
    /// ELB has no filter by tag, so every balancer's tags are read.
    pub async fn balancers(&mut self) -> Result<Vec<Balancer>, ApiError> {
        let form = Form::default().with("PageSize", PAGE);
        let listed = self.small.pages::<Wrapped<Balancers>>(&ELB, "DescribeLoadBalancers", form).await?;
        let arns = listed.iter().map(|item| &item.load_balancer_arn);
        let uncached: Vec<_> = arns.filter(|arn| !self.stacks.contains_key(*arn)).collect();
        for arns in uncached.chunks(MOST_TAGGED_A_CALL) {
            let form = Form::default().list("ResourceArns.member", arns);
            let reply: Wrapped<Tagged> =
                self.small.query(&ELB, "DescribeTags", &form).await.map_err(retry_if_deleted)?;
            for TagList { resource_arn, tags } in reply.result.tag_descriptions.item {
                self.stacks.insert(resource_arn, stack(&tags.item, &self.cluster));
            }
        }
        let balancer = |item: BalancerItem| Balancer {
            stack: self.stacks.get(&item.load_balancer_arn).cloned().flatten(),
            arn: item.load_balancer_arn,
            name: item.load_balancer_name,
            host: HostName::new(&item.dns_name),
            state: item.state.code,
        };
        Ok(listed.into_iter().map(balancer).collect())
    }

    pub async fn target_groups(
        &self,
        balancers: &BTreeSet<BalancerArn>,
    ) -> Result<BTreeMap<BalancerArn, Vec<TargetGroup>>, ApiError> {
        let read = |arn: BalancerArn| async move {
            let groups = self.groups_of(&arn).await.map_err(retry_if_deleted)?;
            Ok((arn, groups))
        };
        stream::iter(balancers.clone()).map(read).buffered(CALLS_AT_ONCE).try_collect().await
    }

    async fn groups_of(&self, balancer: &BalancerArn) -> Result<Vec<TargetGroup>, ApiError> {
        let form = Form::default().with("LoadBalancerArn", balancer).with("PageSize", PAGE);
        let listed = match self.small.pages::<Wrapped<Groups>>(&ELB, "DescribeTargetGroups", form).await {
            Err(failure) if failure.has_code("TargetGroupNotFound") => Vec::new(),
            listed => listed?,
        };
        let mut groups = Vec::new();
        for group in listed {
            let form = Form::default().with("TargetGroupArn", group.target_group_arn);
            let reply: Wrapped<Health> = self.small.query(&ELB, "DescribeTargetHealth", &form).await?;
            groups.push(TargetGroup {
                name: group.target_group_name,
                of_nodes: group.target_type == "instance",
                targets: reply.result.target_health_descriptions.item.into_iter().map(Target::from).collect(),
            });
        }
        Ok(groups)
    }
}

/// Makes "not found" retryable: a load balancer or target group deleted since it was listed fails the whole call.
fn retry_if_deleted(failure: ApiError) -> ApiError {
    let gone = ["LoadBalancerNotFound", "TargetGroupNotFound"].iter().any(|code| failure.has_code(code));
    if gone { ApiError { kind: ApiErrorKind::Transient, ..failure } } else { failure }
}

/// The Service or Ingress of this cluster that the tags name.
/// The Load Balancer Controller, Auto Mode and the cloud provider each use different tags.
fn stack(tags: &[Tag], cluster: &str) -> Option<(LoadBalancerSourceKind, String)> {
    const STACKS: [(&str, LoadBalancerSourceKind); 5] = [
        ("service.k8s.aws/stack", LoadBalancerSourceKind::Service),
        ("ingress.k8s.aws/stack", LoadBalancerSourceKind::Ingress),
        ("service.eks.amazonaws.com/stack", LoadBalancerSourceKind::Service),
        ("ingress.eks.amazonaws.com/stack", LoadBalancerSourceKind::Ingress),
        ("kubernetes.io/service-name", LoadBalancerSourceKind::Service),
    ];
    let tag = |key: &str| tags.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str());
    let ours = [tag("elbv2.k8s.aws/cluster"), tag("eks:eks-cluster-name")].contains(&Some(cluster))
        || tag(&format!("kubernetes.io/cluster/{cluster}")).is_some();
    if !ours {
        return None;
    }
    STACKS.into_iter().find_map(|(key, kind)| Some((kind, tag(key)?.into())))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Balancers {
    load_balancers: List<BalancerItem>,
    next_marker: Option<String>,
}

impl Page for Balancers {
    type Item = BalancerItem;
    const TOKEN: &str = "Marker";

    fn open(self) -> (Vec<BalancerItem>, Option<String>) {
        (self.load_balancers.item, self.next_marker)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct BalancerItem {
    load_balancer_arn: BalancerArn,
    load_balancer_name: String,
    #[serde(rename = "DNSName")]
    dns_name: String,
    state: State,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct State {
    code: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Tagged {
    tag_descriptions: List<TagList>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TagList {
    resource_arn: BalancerArn,
    tags: List<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Groups {
    target_groups: List<GroupItem>,
    next_marker: Option<String>,
}

impl Page for Groups {
    type Item = GroupItem;
    const TOKEN: &str = "Marker";

    fn open(self) -> (Vec<GroupItem>, Option<String>) {
        (self.target_groups.item, self.next_marker)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct GroupItem {
    target_group_arn: String,
    target_group_name: String,
    target_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Health {
    target_health_descriptions: List<HealthItem>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HealthItem {
    target: TargetId,
    target_health: TargetHealth,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TargetId {
    id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TargetHealth {
    state: String,
    reason: Option<String>,
}

impl From<HealthItem> for Target {
    fn from(HealthItem { target, target_health }: HealthItem) -> Self {
        let state = match target_health.state.as_str() {
            "initial" => TargetState::Initial,
            "healthy" => TargetState::Healthy,
            "unhealthy" | "unhealthy.draining" => TargetState::Unhealthy,
            "draining" => TargetState::Draining,
            "unused" => TargetState::Unused,
            _ => TargetState::Unavailable,
        };
        Self { id: target.id, state, reason: target_health.reason }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_controllers_tags_are_read_and_another_clusters_are_not() {
        let of = |tags: [(&str, &str); 2]| {
            stack(&tags.map(|(key, value)| Tag { key: key.into(), value: value.into() }), "prod")
        };
        let (service, ingress) = (LoadBalancerSourceKind::Service, LoadBalancerSourceKind::Ingress);
        for (tags, kind) in [
            ([("elbv2.k8s.aws/cluster", "prod"), ("ingress.k8s.aws/stack", "a/b")], ingress),
            ([("eks:eks-cluster-name", "prod"), ("service.eks.amazonaws.com/stack", "a/b")], service),
            ([("kubernetes.io/cluster/prod", "owned"), ("kubernetes.io/service-name", "a/b")], service),
        ] {
            assert_eq!(of(tags), Some((kind, "a/b".into())));
        }
        assert_eq!(of([("elbv2.k8s.aws/cluster", "prod-2"), ("ingress.k8s.aws/stack", "a/b")]), None);
    }
}
