//! Reads the parts of the cluster that pure code asks for. It has no means to write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use jiff::Timestamp;

use super::Status;
use super::watch::Watch;
use crate::clock::Clock;
use crate::machine::{HaltRequest, Limits, Opening, Run, Summary};
use crate::model::*;
use crate::playbook::{BuiltIn, GateSettings, Playbook, Probe};
use crate::probes::Wire;
use crate::{aws, driver, kube};

/// For a command that looks once. A run has its own patience.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_millis(750), Duration::from_secs(2)];

pub struct Handover {
    pub summary: Summary,
    pub halt: Option<HaltRequest>,
    pub lease: Option<kube::Lease>,
}

impl Handover {
    /// The run as a bystander sees it, with no claim on its Lease.
    pub(super) fn run(&self, playbook: &Playbook) -> Run {
        let summary = self.summary.clone();
        let playbook = Playbook { from: summary.from, to: summary.to, ..playbook.clone() };
        Run::open(&Opening {
            summary,
            playbook,
            holder: HolderId::default(),
            limits: Limits::default(),
            by: String::new(),
        })
    }

    pub fn status(&self, playbook: &Playbook, now: Timestamp) -> Status {
        let alive = self.lease.as_ref().and_then(|lease| lease.live_until).is_some_and(|until| now < until);
        Status::of(&self.run(playbook), now).with_runner(alive).with_request(self.halt.as_ref())
    }
}

/// How the outside world is reached.
#[derive(Clone)]
pub struct Network {
    pub aws: SdkConfig,
    /// A client for the API server, in place of one that dials its endpoint.
    pub kubernetes: Option<::kube::Client>,
    /// The same for the endpoints that gates name.
    pub web: Option<Wire>,
    pub clock: Clock,
    /// `None` where no other program may be run.
    pub terraform: Option<driver::Workshop>,
}

pub struct Observer {
    pub(super) aws: aws::Reader,
    network: Network,
    pub(super) playbook: Arc<Playbook>,
    /// Set for `verify`, with any baseline: every gate is then sampled, and not only tried.
    verifies: Option<Option<Baseline>>,
    watch_for: Option<Duration>,
    connection: Option<(Route, Option<kube::Reader>)>,
    access: Option<aws::Access>,
    pub(super) pending_code: Option<Vec<Finding>>,
    catalogues: BTreeMap<AddonName, Arc<Catalogue>>,
}

impl Observer {
    pub fn new(network: Network, playbook: &Playbook) -> Self {
        Self::of(network, Arc::new(playbook.clone()))
    }

    fn of(network: Network, playbook: Arc<Playbook>) -> Self {
        Self {
            aws: aws::Reader::new(&network.aws, playbook.cluster.name.clone(), network.clock.clone()),
            network,
            playbook,
            verifies: None,
            watch_for: None,
            connection: None,
            access: None,
            pending_code: None,
            catalogues: BTreeMap::new(),
        }
    }

    /// Keeps the large kinds by watch, for a command that looks more than once.
    pub(super) fn watching(self, poll: Duration) -> Self {
        Self { watch_for: Some(Duration::from_secs((poll * 12).as_secs().clamp(3, 240))), ..self }
    }

    pub fn verifying(self, baseline: Option<Baseline>) -> Self {
        Self { verifies: Some(baseline), ..self }
    }

    /// For work beside the loop. It shares the connection, so it must not read the kinds that are watched.
    pub(super) fn another(&self) -> Self {
        Self { connection: self.connection.clone(), ..Self::of(self.network.clone(), self.playbook.clone()) }
    }

    pub(super) fn wire(&self) -> Option<Wire> {
        self.network.web.clone()
    }

    pub fn clock(&self) -> &Clock {
        &self.network.clock
    }

    pub(super) fn workshop(&self) -> Option<&driver::Workshop> {
        self.network.terraform.as_ref()
    }

    /// Runs `judge`, reading whatever it turns out to need. A read that may pass is tried again first.
    pub async fn conclude<T>(&mut self, judge: impl Fn(&Observation) -> Seen<T>) -> Result<T, Failure> {
        let mut seen = Observation::default();
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            let conclusion = self.complete(&mut seen, &judge).await;
            if let Some(expired) = seen.failures().find(|failure| failure.kind == FailureKind::Credentials) {
                return Err(expired.clone());
            }
            match pauses.next().filter(|_| seen.failures().any(Failure::may_pass)) {
                Some(pause) => self.clock().sleep(pause).await,
                None => return conclusion,
            }
            seen.forget_failures();
        }
    }

    /// The run that the cluster holds, if any: its Lease and what its ConfigMap says.
    pub async fn handover(&mut self) -> Result<Option<Handover>, Failure> {
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            let read = async {
                let reader = self.kubernetes().await?;
                let Some(note) = reader.note().await? else { return Ok(None) };
                Ok(Some(Handover {
                    summary: note.summary()?,
                    halt: note.halt_request(),
                    lease: reader.lease().await?,
                }))
            };
            match (read.await, pauses.next()) {
                (Err(failure), Some(pause)) if Failure::may_pass(&failure) => self.clock().sleep(pause).await,
                (result, _) => return result,
            }
        }
    }

    /// Runs `judge` on `seen`, filling in the parts that it asks for.
    pub(super) async fn complete<T>(
        &mut self,
        seen: &mut Observation,
        judge: impl Fn(&Observation) -> Seen<T>,
    ) -> Result<T, Failure> {
        loop {
            match judge(seen) {
                Ok(conclusion) => return Ok(conclusion),
                Err(Gap::Failed(failure)) => return Err(failure),
                // Boxed, or every caller's future would have room for the largest of the SDK's calls.
                Err(Gap::Unread(part)) => Box::pin(self.read(part, seen)).await,
            }
        }
    }

    pub(super) async fn read(&mut self, part: Part, seen: &mut Observation) {
        tracing::debug!(?part, "reading");
        macro_rules! from_cluster {
            ($field:ident) => {
                seen.$field = Some(async { self.kubernetes().await?.$field().await }.await)
            };
        }
        macro_rules! from_aws {
            ($field:ident, $key:ident) => {{
                let read = off_the_stack(|| self.aws.$field(&$key)).await;
                seen.$field.insert($key, read);
            }};
        }
        match part {
            Part::Cluster => seen.cluster = Some(self.cluster().await),
            Part::Offerings => seen.offerings = Some(self.aws.offerings().await),
            Part::Balancers => seen.balancers = Some(self.aws.balancers().await),
            Part::TargetGroups(arns) => from_aws!(target_groups, arns),
            Part::Alarms(query) => from_aws!(alarms, query),
            Part::Zones => seen.zones = Some(self.aws.zones().await),
            Part::Records(zone) => from_aws!(records, zone),
            Part::Instances => seen.instances = Some(self.aws.instances().await),
            Part::Subnets(ids) => from_aws!(subnets, ids),
            Part::Vcpus(types) => from_aws!(vcpus, types),
            Part::Quota(quota) => from_aws!(quota, quota),
            Part::LaunchTemplate(template) => from_aws!(launch_template, template),
            Part::UpgradeInsights(minor) => from_aws!(upgrade_insights, minor),
            Part::AddonConfig(route) => from_aws!(addon_config, route),
            Part::HandEdits(addon) => {
                let edits = async { self.kubernetes().await?.hand_edits(&addon).await }.await;
                seen.hand_edits.insert(addon, edits);
            }
            Part::Lacking(wanted) => {
                let lacking = async { self.kubernetes().await?.lacking(&wanted).await }.await;
                seen.lacking.insert(wanted, lacking);
            }
            Part::MayFollow(target) => from_aws!(may_follow, target),
            Part::PrefixDelegation => from_cluster!(prefix_delegation),
            Part::UsesIpvs => from_cluster!(uses_ipvs),
            Part::Services => from_cluster!(services),
            Part::Ingresses => from_cluster!(ingresses),
            Part::Addons => seen.addons = Some(self.aws.addons().await),
            Part::NodeGroups => seen.node_groups = Some(self.aws.node_groups().await),
            Part::RollbackInsights => seen.rollback_insights = Some(self.aws.rollback_insights().await),
            Part::Catalogue(name) => _ = seen.catalogue.insert(name.clone(), self.catalogue(&name).await),
            Part::Updates(target) => _ = seen.updates.insert(target.clone(), self.aws.updates(&target).await),
            Part::Update(key) => _ = seen.update.insert(key.clone(), self.aws.update(&key.0, &key.1).await),
            Part::Parameters(names) => {
                _ = seen.parameters.insert(names.clone(), self.aws.parameters(&names).await)
            }
            Part::Images(ids) => _ = seen.images.insert(ids.clone(), self.aws.images(&ids).await),
            Part::PendingCode => seen.pending_code = Some(Box::pin(self.pending_code()).await),
            Part::CodeValue(place) => {
                seen.code_value.insert(place.clone(), self.in_code(|code| driver::value_at(code, &place)));
            }
            Part::CodeHolds(key) => {
                seen.code_holds.insert(key.clone(), self.in_code(|code| driver::can_hold(code, key.clone())));
            }
            Part::Route => seen.route = Some(self.connect().await.map(|(route, _)| route.clone())),
            Part::ApiServer => from_cluster!(api_server),
            Part::Nodes => from_cluster!(nodes),
            Part::Claims => from_cluster!(claims),
            Part::Pools => from_cluster!(pools),
            Part::Classes => from_cluster!(classes),
            Part::Pods => from_cluster!(pods),
            Part::Workloads => from_cluster!(workloads),
            Part::Pdbs => from_cluster!(pdbs),
            Part::Webhooks => from_cluster!(webhooks),
            Part::Namespaces => from_cluster!(namespaces),
            Part::Volumes => from_cluster!(volumes),
            Part::PodUse => from_cluster!(pod_use),
            Part::DeprecatedCalls => from_cluster!(deprecated_calls),
            Part::BetaCrds => from_cluster!(beta_crds),
            Part::CorefileLacksReady => from_cluster!(corefile_lacks_ready),
            Part::ApiWrites(kind) => {
                let writes = async { self.kubernetes().await?.api_writes(&kind).await }.await;
                seen.api_writes.insert(kind, writes);
            }
            Part::Attachments => from_cluster!(attachments),
            Part::EvictionWebhooks => from_cluster!(eviction_webhooks),
            Part::FailedLaunches => from_cluster!(failed_launches),
            Part::Warning(pod) => {
                let warning = async { self.kubernetes().await?.warning(&pod).await }.await;
                seen.warning.insert(pod, warning);
            }
            Part::Gates => seen.gates = Some(Ok(self.gates().await)),
            Part::Fresh => {
                self.forget();
                (seen.nodes, seen.claims, seen.pods, seen.workloads, seen.pdbs) =
                    (None, None, None, None, None);
                seen.fresh = true;
            }
        }
    }

    pub(super) fn forget(&self) {
        if let Some((_, Some(reader))) = &self.connection {
            reader.forget();
        }
    }

    async fn gates(&mut self) -> Vec<Standing> {
        let (playbook, verifies) = (self.playbook.clone(), self.verifies.clone());
        let is_wanted = |gate: &&GateSettings| match (&gate.probe, &verifies) {
            (Probe::BuiltIn(_), None) => false,
            // The others count what has changed since the baseline.
            (Probe::BuiltIn(gate), Some(None)) => matches!(gate, BuiltIn::DnsEndpoints | BuiltIn::ApiLatency),
            _ => true,
        };
        let watch =
            Watch::new(playbook.gates.0.iter().filter(is_wanted), playbook.timing, self.clock().clone());
        watch.settle(self, verifies.as_ref().and_then(Option::as_ref), verifies.is_none()).await
    }

    async fn cluster(&mut self) -> Result<Cluster, Failure> {
        let (cluster, access) = self.aws.cluster().await?;
        self.access = Some(access);
        Ok(cluster)
    }

    async fn catalogue(&mut self, name: &AddonName) -> Result<Arc<Catalogue>, Failure> {
        if let Some(known) = self.catalogues.get(name) {
            return Ok(known.clone());
        }
        let catalogue = Arc::new(self.aws.catalogue(name, [self.playbook.from, self.playbook.to]).await?);
        Ok(self.catalogues.entry(name.clone()).or_insert(catalogue).clone())
    }

    pub(super) async fn kubernetes(&mut self) -> Result<kube::Reader, Failure> {
        let (route, reader) = self.connect().await?;
        let message = || format!("{} is another cluster's API server, so it was not asked", route.server);
        reader.clone().ok_or_else(|| Failure::new(FailureKind::Refused, "connect to the cluster", message()))
    }

    /// The connection that has been made already, if any.
    pub(super) fn connected(&self) -> Option<&kube::Reader> {
        self.connection.as_ref()?.1.as_ref()
    }

    async fn connect(&mut self) -> Result<&(Route, Option<kube::Reader>), Failure> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let access = match self.access.take() {
                    Some(access) => access,
                    None => self.aws.cluster().await?.1,
                };
                let Network { kubernetes, clock, .. } = self.network.clone();
                let context = self.playbook.cluster.kube_context.as_deref();
                let (route, api) = kube::connect(
                    &access.endpoint,
                    &access.authorities,
                    context,
                    self.tokens(),
                    kubernetes,
                    clock,
                )
                .await?;
                (route, api.map(|api| kube::Reader::new(api, self.watch_for)))
            }
        };
        Ok(self.connection.insert(connection))
    }

    fn tokens(&self) -> kube::TokenSource {
        let (signer, cluster) = (self.aws.signer().clone(), self.playbook.cluster.name.clone());
        Arc::new(move |afresh| {
            let (signer, cluster) = (signer.clone(), cluster.clone());
            Box::pin(async move {
                if afresh {
                    signer.forget_credentials().await;
                }
                signer.cluster_token(&cluster).await
            })
        })
    }
}

/// The SDK's futures are large. Made in the caller's frame, together they would overflow a thread's stack.
#[inline(never)]
fn off_the_stack<F: Future>(make: impl FnOnce() -> F) -> std::pin::Pin<Box<F>> {
    Box::pin(make())
}
