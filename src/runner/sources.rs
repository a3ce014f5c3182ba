//! Where each part of an observation comes from. Reads of AWS and of the cluster can go on side by side.

use futures::future::BoxFuture;

use crate::model::{Failure, Observation, Part};
use crate::{aws, kube};

/// Puts what was read in its place.
pub type Fill = Box<dyn FnOnce(&mut Observation) + Send>;

type AwsRead = Box<dyn for<'a> FnOnce(&'a aws::Reader) -> BoxFuture<'a, Fill> + Send>;
type ClusterRead = Box<dyn FnOnce(Result<kube::Reader, Failure>) -> BoxFuture<'static, Fill> + Send>;

/// Each read is boxed by itself: in one future, the SDK's calls together would overflow a thread's stack.
pub enum Source {
    Aws(AwsRead),
    Cluster(ClusterRead),
    /// It needs what the observer keeps.
    Observer(Part),
}

fn fill(put: impl FnOnce(&mut Observation) + Send + 'static) -> Fill {
    Box::new(put)
}

/// The reader's method has the name of the observation's field.
macro_rules! from_aws {
    ($field:ident) => {
        Source::Aws(Box::new(|aws| {
            Box::pin(async move {
                let read = aws.$field().await;
                fill(move |seen| seen.$field = Some(read))
            })
        }))
    };
    ($field:ident, $key:ident) => {
        Source::Aws(Box::new(move |aws| {
            Box::pin(async move {
                let read = aws.$field(&$key).await;
                fill(move |seen| _ = seen.$field.insert($key, read))
            })
        }))
    };
}

macro_rules! from_cluster {
    ($field:ident) => {
        Source::Cluster(Box::new(|reader| {
            Box::pin(async move {
                let read = async { reader?.$field().await }.await;
                fill(move |seen| seen.$field = Some(read))
            })
        }))
    };
    ($field:ident, $key:ident) => {
        Source::Cluster(Box::new(move |reader| {
            Box::pin(async move {
                let read = async { reader?.$field(&$key).await }.await;
                fill(move |seen| _ = seen.$field.insert($key, read))
            })
        }))
    };
}

impl Source {
    pub fn of(part: Part) -> Self {
        match part {
            Part::AddonConfig(route) => from_aws!(addon_config, route),
            Part::Addons => from_aws!(addons),
            Part::Alarms(query) => from_aws!(alarms, query),
            Part::Images(ids) => from_aws!(images, ids),
            Part::Instances => from_aws!(instances),
            Part::LaunchTemplate(template) => from_aws!(launch_template, template),
            Part::MayFollow(target) => from_aws!(may_follow, target),
            Part::NodeGroups => from_aws!(node_groups),
            Part::Offerings => from_aws!(offerings),
            Part::Parameters(names) => from_aws!(parameters, names),
            Part::Quota(quota) => from_aws!(quota, quota),
            Part::Records(zone) => from_aws!(records, zone),
            Part::RollbackInsights => from_aws!(rollback_insights),
            Part::Subnets(ids) => from_aws!(subnets, ids),
            Part::TargetGroups(arns) => from_aws!(target_groups, arns),
            Part::UpgradeInsights(minor) => from_aws!(upgrade_insights, minor),
            Part::Vcpus(types) => from_aws!(vcpus, types),
            Part::Zones => from_aws!(zones),

            Part::ApiServer => from_cluster!(api_server),
            Part::ApiWrites(kind) => from_cluster!(api_writes, kind),
            Part::Attachments => from_cluster!(attachments),
            Part::BetaCrds => from_cluster!(beta_crds),
            Part::Claims => from_cluster!(claims),
            Part::Classes => from_cluster!(classes),
            Part::CorefileLacksReady => from_cluster!(corefile_lacks_ready),
            Part::DeprecatedCalls => from_cluster!(deprecated_calls),
            Part::EvictionWebhooks => from_cluster!(eviction_webhooks),
            Part::FailedLaunches => from_cluster!(failed_launches),
            Part::HandEdits(addon) => from_cluster!(hand_edits, addon),
            Part::CronJobs => from_cluster!(cron_jobs),
            Part::Ingresses => from_cluster!(ingresses),
            Part::Lacking(wanted) => from_cluster!(lacking, wanted),
            Part::Namespaces => from_cluster!(namespaces),
            Part::Nodes => from_cluster!(nodes),
            Part::Pdbs => from_cluster!(pdbs),
            Part::PodUse => from_cluster!(pod_use),
            Part::Pods => from_cluster!(pods),
            Part::Pools => from_cluster!(pools),
            Part::PrefixDelegation => from_cluster!(prefix_delegation),
            Part::Services => from_cluster!(services),
            Part::UsesIpvs => from_cluster!(uses_ipvs),
            Part::Volumes => from_cluster!(volumes),
            Part::PodEvents(pod) => from_cluster!(pod_events, pod),
            Part::Refusal(owner) => from_cluster!(refusal, owner),
            Part::OwnerScale(owner) => from_cluster!(owner_scale, owner),
            Part::Webhooks => from_cluster!(webhooks),
            Part::Workloads => from_cluster!(workloads),

            Part::Balancers
            | Part::Catalogue(_)
            | Part::Cluster
            | Part::CodeHolds(_)
            | Part::CodeValue(_)
            | Part::Fresh
            | Part::Gates
            | Part::PendingCode
            | Part::Proof(_)
            | Part::Route
            | Part::Several(_)
            | Part::Update(_)
            | Part::Updates(_) => Self::Observer(part),
        }
    }
}
