//! Reads from EKS. Nothing here can write.

use std::collections::BTreeMap;

use aws_config::SdkConfig;
use futures::{StreamExt, stream};

use super::error::{failed, incomplete};
use super::small_client::SmallClient;
use super::{Signer, convert};
use crate::clock::Clock;
use crate::model::*;

/// EKS publishes no rate limits, and throttles bursts.
pub(super) const CALLS_AT_ONCE: usize = 4;

/// Where a cluster's API server is, and the CAs, in DER, that vouch for it.
#[derive(Clone, Debug)]
pub struct Access {
    pub endpoint: String,
    pub authorities: Vec<Vec<u8>>,
}

pub struct Reader {
    pub(super) eks: aws_sdk_eks::Client,
    pub(super) small: SmallClient,
    pub(super) cluster: ClusterName,
    /// An update that has ended never changes, and an old cluster has hundreds.
    ended: BTreeMap<UpdateId, Update>,
    /// What each balancer's tags said. Gates look often, and an account may have hundreds.
    pub(super) stacks: BTreeMap<BalancerArn, Option<(EntranceKind, String)>>,
    pub(super) clock: Clock,
}

impl Reader {
    pub fn new(config: &SdkConfig, cluster: ClusterName, clock: Clock) -> Self {
        let small = SmallClient { config: config.clone(), signer: Signer::new(config, clock.clone()) };
        Self {
            eks: aws_sdk_eks::Client::new(config),
            small,
            cluster,
            ended: BTreeMap::new(),
            stacks: BTreeMap::new(),
            clock,
        }
    }

    pub fn signer(&self) -> &Signer {
        &self.small.signer
    }

    pub async fn cluster(&self) -> Result<(Cluster, Access), Failure> {
        const CALL: &str = "eks:DescribeCluster";
        let reply = self.eks.describe_cluster().name(&*self.cluster).send().await.map_err(failed(CALL))?;
        reply.cluster().and_then(convert::cluster).ok_or_else(|| incomplete(CALL, "cluster"))
    }

    pub async fn offerings(&self) -> Result<BTreeMap<Minor, Offering>, Failure> {
        let pages = self.eks.describe_cluster_versions().include_all(true).into_paginator().items();
        let versions = pages.send().try_collect().await.map_err(failed("eks:DescribeClusterVersions"))?;
        let in_the_cloud =
            versions.iter().filter(|version| version.cluster_type().is_none_or(|kind| kind == "eks"));
        Ok(in_the_cloud.filter_map(convert::offering).collect())
    }

    pub async fn addons(&self) -> Result<BTreeMap<AddonName, Addon>, Failure> {
        let pages = self.eks.list_addons().cluster_name(&*self.cluster).into_paginator().items();
        let names = pages.send().try_collect().await.map_err(failed("eks:ListAddons"))?;
        let describe = |name: String| async move {
            let described = describe_addon(&self.eks, &self.cluster, &name).await?;
            let addon = convert::addon(&described).ok_or_else(|| incomplete(DESCRIBE_ADDON, "version"))?;
            Ok::<_, Failure>((AddonName::new(name), addon))
        };
        those_found(stream::iter(names).map(describe).buffered(CALLS_AT_ONCE).collect().await)
    }

    /// A reply for one minor may or may not name the others, so each is asked for.
    pub async fn catalogue(&self, name: &AddonName, minors: Journey) -> Result<Catalogue, Failure> {
        let mut catalogue = Catalogue::default();
        for minor in minors.minors() {
            let text = minor.to_string();
            let query = self.eks.describe_addon_versions().addon_name(&**name).kubernetes_version(&text);
            let addons = query
                .into_paginator()
                .items()
                .send()
                .try_collect()
                .await
                .map_err(failed("eks:DescribeAddonVersions"))?;
            let ours = addons.iter().filter(|addon| addon.addon_name() == Some(name));
            for offer in ours.flat_map(|addon| addon.addon_versions()) {
                let fit = offer.compatibilities().iter().find(|fit| fit.cluster_version() == Some(&text));
                let (Some(version), Some(fit)) = (offer.addon_version().map(AddonVersion::new), fit) else {
                    continue;
                };
                if fit.default_version() {
                    catalogue.defaults.insert(minor, version.clone());
                }
                catalogue.versions.entry(minor).or_default().insert(version);
            }
        }
        Ok(catalogue)
    }

    pub async fn node_groups(&self) -> Result<Vec<NodeGroup>, Failure> {
        let pages = self.eks.list_nodegroups().cluster_name(&*self.cluster).into_paginator().items();
        let names = pages.send().try_collect().await.map_err(failed("eks:ListNodegroups"))?;
        let describe = |name: String| async move {
            let query = self.eks.describe_nodegroup().cluster_name(&*self.cluster).nodegroup_name(&name);
            const CALL: &str = "eks:DescribeNodegroup";
            let reply = query.send().await.map_err(failed(CALL))?;
            reply.nodegroup().and_then(convert::node_group).ok_or_else(|| incomplete(CALL, "node group"))
        };
        those_found(stream::iter(names).map(describe).buffered(CALLS_AT_ONCE).collect().await)
    }

    pub async fn updates(&mut self, target: &UpdateTarget) -> Result<Vec<Update>, Failure> {
        let query = self
            .eks
            .list_updates()
            .name(&*self.cluster)
            .set_addon_name(addon_of(target))
            .set_nodegroup_name(group_of(target));
        let ids =
            query.into_paginator().items().send().try_collect().await.map_err(failed("eks:ListUpdates"))?;
        let reader = &*self;
        let describe = |id: String| async move { reader.update(target, &UpdateId::new(id)).await };
        let updates: Vec<_> = stream::iter(ids).map(describe).buffered(CALLS_AT_ONCE).collect().await;
        // Kept even if one call was throttled, so that the next attempt need not start again.
        let ended = updates.iter().flatten().filter(|update| !update.is_running());
        self.ended.extend(ended.map(|update| (update.id.clone(), update.clone())));
        those_found(updates)
    }

    pub async fn update(&self, target: &UpdateTarget, id: &UpdateId) -> Result<Update, Failure> {
        const CALL: &str = "eks:DescribeUpdate";
        if let Some(ended) = self.ended.get(id) {
            return Ok(ended.clone());
        }
        let query = self
            .eks
            .describe_update()
            .name(&*self.cluster)
            .update_id(&**id)
            .set_addon_name(addon_of(target))
            .set_nodegroup_name(group_of(target));
        let reply = query.send().await.map_err(failed(CALL))?;
        reply.update().and_then(convert::update).ok_or_else(|| incomplete(CALL, "update"))
    }

    /// IAM is asked before the id is looked up, so an update that does not exist shows whether one could be read.
    pub async fn may_follow(&self, target: &UpdateTarget) -> Result<(), Failure> {
        match self.update(target, &UpdateId::new(uuid::Uuid::nil().to_string())).await {
            Err(failure) if !matches!(failure.kind, FailureKind::NotFound | FailureKind::Refused) => {
                Err(failure)
            }
            _ => Ok(()),
        }
    }
}

/// What is listed may be deleted before it is described, or be too new for that.
fn those_found<T, C: FromIterator<T>>(described: Vec<Result<T, Failure>>) -> Result<C, Failure> {
    let is_missing =
        |it: &Result<T, Failure>| matches!(it, Err(failure) if failure.kind == FailureKind::NotFound);
    described.into_iter().filter(|it| !is_missing(it)).collect()
}

const DESCRIBE_ADDON: &str = "eks:DescribeAddon";

pub(super) async fn describe_addon(
    eks: &aws_sdk_eks::Client,
    cluster: &str,
    name: &str,
) -> Result<aws_sdk_eks::types::Addon, Failure> {
    let reply = eks
        .describe_addon()
        .cluster_name(cluster)
        .addon_name(name)
        .send()
        .await
        .map_err(failed(DESCRIBE_ADDON))?;
    reply.addon.ok_or_else(|| incomplete(DESCRIBE_ADDON, "add-on"))
}

fn addon_of(target: &UpdateTarget) -> Option<String> {
    if let UpdateTarget::Addon(name) = target { Some(name.to_string()) } else { None }
}

fn group_of(target: &UpdateTarget) -> Option<String> {
    if let UpdateTarget::Group(name) = target { Some(name.to_string()) } else { None }
}
