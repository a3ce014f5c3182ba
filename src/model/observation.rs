//! One look at the cluster, filled in as far as the code that judges it asks.
//!
//! Pure code reads a part with `?`. A part that has not been read yet comes back as
//! [`Gap::Unread`]; the runner reads it and asks again. So a decision costs only the calls it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::*;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    Unread(Part),
    Failed(Failure),
}

/// A conclusion, or what stood in the way of it.
pub type Seen<T> = Result<T, Gap>;

/// For a part that only adds detail: if it cannot be read, do without it.
pub fn optional<T>(part: Seen<T>) -> Seen<Option<T>> {
    match part {
        Err(Gap::Failed(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Each of the conclusions. Where several lack a part, it asks for all of those at once.
pub fn all_seen<T>(conclusions: impl IntoIterator<Item = Seen<T>>) -> Seen<Vec<T>> {
    let (mut concluded, mut unread) = (Vec::new(), Vec::new());
    for conclusion in conclusions {
        match conclusion {
            Ok(conclusion) => concluded.push(conclusion),
            Err(Gap::Unread(Part::Several(parts))) => unread.extend(parts),
            Err(Gap::Unread(part)) => unread.push(part),
            Err(failed) if unread.is_empty() => return Err(failed),
            Err(Gap::Failed(_)) => break,
        }
    }
    if unread.is_empty() { Ok(concluded) } else { Err(Gap::Unread(Part::Several(unread))) }
}

pub type Shared<K, V> = Arc<BTreeMap<K, V>>;

fn open<T>(slot: Option<&Result<T, Failure>>, part: impl FnOnce() -> Part) -> Seen<&T> {
    slot.ok_or_else(|| Gap::Unread(part()))?.as_ref().map_err(|failure| Gap::Failed(failure.clone()))
}

macro_rules! parts {
    (
        whole { $($(#[$doc:meta])* $part:ident $field:ident: $type:ty,)* }
        keyed { $($(#[$keyed_doc:meta])* $keyed_part:ident $keyed_field:ident[$key:ty]: $keyed_type:ty,)* }
    ) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Part {
            $($part,)*
            $($keyed_part($key),)*
            /// The watched kinds, shown to be as the API server has them now.
            Fresh,
            /// Parts that can be read side by side.
            Several(Vec<Part>),
        }

        #[derive(Clone, Default)]
        pub struct Observation {
            $(pub $field: Option<Result<$type, Failure>>,)*
            $(pub $keyed_field: BTreeMap<$key, Result<$keyed_type, Failure>>,)*
            pub fresh: bool,
        }

        impl Observation {
            $(
                $(#[$doc])*
                pub fn $field(&self) -> Seen<&$type> {
                    open(self.$field.as_ref(), || Part::$part)
                }
            )*
            $(
                $(#[$keyed_doc])*
                #[allow(clippy::ptr_arg)]
                pub fn $keyed_field(&self, key: &$key) -> Seen<&$keyed_type> {
                    open(self.$keyed_field.get(key), || Part::$keyed_part(key.clone()))
                }
            )*

            /// Has one part read as having failed.
            pub fn fail(&mut self, part: Part, failure: Failure) {
                match part {
                    $(Part::$part => self.$field = Some(Err(failure)),)*
                    $(Part::$keyed_part(key) => _ = self.$keyed_field.insert(key, Err(failure)),)*
                    Part::Fresh => self.fresh = true,
                    Part::Several(parts) => parts.into_iter().for_each(|part| self.fail(part, failure.clone())),
                }
            }

            pub fn forget_failures(&mut self) {
                $(self.$field.take_if(|slot| slot.is_err());)*
                $(self.$keyed_field.retain(|_, slot| slot.is_ok());)*
            }

            /// Every read that has failed in this look.
            pub fn failures(&self) -> impl Iterator<Item = &Failure> {
                std::iter::empty()
                    $(.chain(self.$field.iter().filter_map(|slot| slot.as_ref().err())))*
                    $(.chain(self.$keyed_field.values().filter_map(|slot| slot.as_ref().err())))*
            }
        }
    };
}

parts! {
    whole {
        Cluster cluster: Cluster,
        Route route: Route,
        ApiServer api_server: ApiServer,
        Offerings offerings: BTreeMap<Minor, Offering>,
        Addons addons: BTreeMap<AddonName, Addon>,
        NodeGroups node_groups: Vec<NodeGroup>,
        RollbackInsights rollback_insights: Vec<Insight>,
        /// Every application and network balancer of the region.
        Balancers balancers: Vec<Balancer>,
        Zones zones: Vec<Zone>,
        /// Every running instance of the region, by id.
        Instances instances: BTreeMap<String, Instance>,
        /// Whether VPC CNI gives nodes their IPv4 addresses a /28 at a time.
        PrefixDelegation prefix_delegation: bool,
        /// Whether kube-proxy is set to IPVS mode.
        UsesIpvs uses_ipvs: bool,
        Services services: BTreeMap<ObjectRef, Service>,
        Ingresses ingresses: BTreeMap<ObjectRef, Entrance>,
        Nodes nodes: Shared<NodeName, Node>,
        Claims claims: Shared<ClaimName, Claim>,
        Pools pools: BTreeMap<PoolName, Pool>,
        Classes classes: BTreeMap<ClassName, Class>,
        Pods pods: Arc<Pods>,
        Workloads workloads: Workloads,
        /// The pod template of each.
        CronJobs cron_jobs: BTreeMap<ObjectRef, Template>,
        Pdbs pdbs: Arc<Pdbs>,
        Webhooks webhooks: Vec<Webhook>,
        /// Each one's labels.
        Namespaces namespaces: BTreeMap<String, Labels>,
        /// By the claim that each is bound to.
        Volumes volumes: BTreeMap<ObjectRef, Volume>,
        /// `None` where no metrics API answers.
        PodUse pod_use: Option<BTreeMap<ObjectRef, Vec<ContainerUse>>>,
        DeprecatedCalls deprecated_calls: BTreeSet<DeprecatedCall>,
        /// Those of Karpenter's CRDs that may still have objects stored as v1beta1.
        BetaCrds beta_crds: Vec<&'static str>,
        CorefileLacksReady corefile_lacks_ready: bool,
        Attachments attachments: BTreeMap<String, Attachment>,
        EvictionWebhooks eviction_webhooks: Vec<EvictionWebhook>,
        /// A runner fills this in itself, and takes a request for it as one for fresh samples.
        Gates gates: Vec<Standing>,
        FailedLaunches failed_launches: Vec<FailedLaunch>,
        /// What a plan of the Terraform code, as it stands, says of the upgrade.
        PendingCode pending_code: Vec<Finding>,
    }
    keyed {
        Catalogue catalogue[AddonName]: Arc<Catalogue>,
        /// Those that exist, by name.
        Alarms alarms[AlarmQuery]: Vec<Alarm>,
        TargetGroups target_groups[BTreeSet<BalancerArn>]: BTreeMap<BalancerArn, Vec<TargetGroup>>,
        Records records[ZoneId]: Vec<DnsRecord>,
        /// Those of the subnets that exist.
        Subnets subnets[BTreeSet<SubnetId>]: BTreeMap<SubnetId, Subnet>,
        Vcpus vcpus[BTreeSet<InstanceType>]: BTreeMap<InstanceType, u32>,
        Quota quota[Quota]: u32,
        /// `None` if there is no such version.
        LaunchTemplate launch_template[TemplateRef]: Option<TemplateVersion>,
        UpgradeInsights upgrade_insights[Minor]: Vec<UpgradeInsight>,
        AddonConfig addon_config[(AddonName, Vec<AddonVersion>)]: AddonConfig,
        HandEdits hand_edits[AddonName]: Vec<HandEdits>,
        /// Those of the permissions that this identity lacks.
        Lacking lacking[Vec<Permission>]: Vec<Permission>,
        /// It fails if this identity could not follow an update of the target.
        MayFollow may_follow[UpdateTarget]: (),
        /// Every update that EKS remembers for the target.
        Updates updates[UpdateTarget]: Vec<Update>,
        Update update[(UpdateTarget, UpdateId)]: Update,
        /// The image behind each SSM parameter that exists.
        Parameters parameters[Vec<String>]: BTreeMap<String, AmiId>,
        /// The writes to a kind's objects that came through some other version of its API.
        ApiWrites api_writes[ServedKind]: Vec<ApiWrite>,
        /// Oldest first. `None` if this identity may not read them.
        PodEvents pod_events[ObjectRef]: Option<Vec<PodEvent>>,
        /// Why the API server last refused to create a pod for the owner of this name.
        Refusal refusal[ObjectRef]: Option<String>,
        OwnerScale owner_scale[(Controller, ObjectRef)]: OwnerScale,
        /// Those of the images that exist.
        Images images[Vec<AmiId>]: Vec<Image>,
        /// What the evidence bundle there proves.
        Proof proof[std::path::PathBuf]: Result<Arc<Proof>, Unfit>,
        CodeValue code_value[Place]: Result<String, Unfit>,
        /// Whether the class's place in the code could go from the one selector to the other.
        CodeHolds code_holds[(ClassName, ImageSelector, ImageSelector)]: Result<(), Unfit>,
    }
}

impl Observation {
    /// A watch can go silent, so nothing passes or fails for good on the cache alone.
    pub fn confirm(&self) -> Seen<()> {
        if self.fresh { Ok(()) } else { Err(Gap::Unread(Part::Fresh)) }
    }

    pub fn group_images(&self) -> Seen<BTreeMap<GroupName, GroupImage>> {
        Ok(self
            .node_groups()?
            .iter()
            .filter_map(|group| Some((group.name.clone(), group.image.clone()?)))
            .collect())
    }

    pub fn nodes_of(&self, group: &GroupName) -> Seen<Vec<&Node>> {
        Ok(self
            .nodes()?
            .values()
            .filter(|node| node.node_group.as_ref() == Some(group) && !node.deleting)
            .collect())
    }

    /// The EC2NodeClasses that some pool launches from.
    pub fn classes_in_use(&self) -> Seen<Vec<&Class>> {
        let pools = self.pools()?;
        let used = |class: &&Class| pools.values().any(|pool| pool.class.as_ref() == Some(&class.name));
        Ok(self.classes()?.values().filter(used).collect())
    }
}
