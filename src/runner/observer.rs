//! Reads the parts of the cluster that pure code asks for. It has no means to write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;

use super::Status;
use super::sources::{Fill, Source};
use super::watch::Watch;
use crate::clock::Clock;
use crate::machine::{HaltRequest, Limits, Opening, Run, Summary};
use crate::model::*;
use crate::playbook::{BuiltIn, GateSettings, Playbook, Probe};
use crate::probes::Wire;
use crate::snapshot::Snapshot;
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
        let playbook = Playbook { journey: summary.journey, ..summary.narrow(playbook) };
        Run::open(&Opening {
            summary,
            playbook,
            holder: HolderId::default(),
            limits: Limits::default(),
            by: String::new(),
            edited: Default::default(),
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
    /// Reads what the bundle of a required run proves.
    pub proof_at: fn(&std::path::Path) -> Result<Proof, Unfit>,
    /// A client for the API server, in place of one that dials its endpoint.
    pub kubernetes: Option<::kube::Client>,
    /// The same for the endpoints that gates name.
    pub web: Option<Wire>,
    pub clock: Clock,
    /// `None` where no other program may be run.
    pub terraform: Option<driver::Workshop>,
    /// Where `kubernetes` leads to its twin, it answers what no twin could. With no `kubernetes` it
    /// answers everything, and no request is made.
    pub snapshot: Option<Arc<Snapshot>>,
}

impl Network {
    fn snapshot_alone(&self) -> Option<&Arc<Snapshot>> {
        self.snapshot.as_ref().filter(|_| self.kubernetes.is_none())
    }
}

pub struct Observer {
    pub(super) aws: aws::Reader,
    network: Network,
    pub(super) playbook: Arc<Playbook>,
    /// Set for `verify`, with what the last run recorded and whether it was undone: every gate is then sampled,
    /// and not only tried.
    verifies: Option<Arc<(Recorded, bool)>>,
    watch_for: Option<Duration>,
    connection: Option<(Route, Option<kube::Reader>)>,
    access: Option<aws::Access>,
    pub(super) pending_code: Option<Vec<Finding>>,
    catalogues: BTreeMap<AddonName, Arc<Catalogue>>,
    /// A bundle can take seconds to verify.
    proofs: BTreeMap<std::path::PathBuf, Arc<Proof>>,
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
            proofs: BTreeMap::new(),
        }
    }

    /// Keeps the large kinds by watch, for a command that looks more than once.
    pub fn watching(self, poll: Duration) -> Self {
        Self { watch_for: Some(Duration::from_secs((poll * 12).as_secs().clamp(3, 240))), ..self }
    }

    /// What is remembered from one look to the next holds for one hop only.
    pub(super) fn aim(&mut self, playbook: Playbook) {
        if *self.playbook != playbook {
            (self.playbook, self.pending_code, self.catalogues) = (Arc::new(playbook), None, BTreeMap::new());
        }
    }

    pub fn verifying(self, recorded: &Recorded, is_undone: bool) -> Self {
        Self { verifies: Some(Arc::new((recorded.clone(), is_undone))), ..self }
    }

    /// One that has read nothing yet, for this playbook.
    pub(super) fn afresh(&self, playbook: &Playbook) -> Self {
        Self::new(self.network.clone(), playbook)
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
        let mut parts = if let Part::Several(parts) = part { parts } else { vec![part] };
        if let Some(snapshot) = &self.network.snapshot {
            let is_alone = self.network.snapshot_alone().is_some();
            parts.retain(|part| !(snapshot.recall(part, seen) || is_alone && snapshot.stand_in(part, seen)));
        }
        let distinct = parts.iter().enumerate().filter(|(index, part)| !parts[..*index].contains(part));
        let (mut of_aws, mut of_cluster) = (Vec::new(), Vec::new());
        for source in distinct.map(|(_, part)| Source::of(part.clone())).collect::<Vec<_>>() {
            match source {
                Source::Aws(read) => of_aws.push(read),
                Source::Cluster(read) => of_cluster.push(read),
                Source::Observer(part) => Box::pin(self.read_own(part, seen)).await,
            }
        }
        let reader = if of_cluster.is_empty() { None } else { Some(Box::pin(self.kubernetes()).await) };
        let of_cluster: Vec<_> =
            of_cluster.into_iter().filter_map(|read| Some(read(reader.clone()?))).collect();
        let of_aws: Vec<_> = of_aws.into_iter().map(|read| read(&self.aws)).collect();
        let (from_aws, from_cluster) = futures::join!(side_by_side(of_aws), side_by_side(of_cluster));
        from_aws.into_iter().chain(from_cluster).for_each(|fill| fill(seen));
        if let Some(Ok(reader)) = reader {
            reader.share(seen);
        }
    }

    async fn read_own(&mut self, part: Part, seen: &mut Observation) {
        match part {
            Part::Cluster => seen.cluster = Some(self.cluster().await),
            Part::Balancers => seen.balancers = Some(self.aws.balancers().await),
            Part::Catalogue(name) => _ = seen.catalogue.insert(name.clone(), self.catalogue(&name).await),
            Part::Updates(target) => _ = seen.updates.insert(target.clone(), self.aws.updates(&target).await),
            Part::Update(key) => _ = seen.update.insert(key.clone(), self.aws.update(&key.0, &key.1).await),
            Part::PendingCode => seen.pending_code = Some(Box::pin(self.pending_code()).await),
            Part::Proof(path) => _ = seen.proof.insert(path.clone(), Ok(self.proof(&path))),
            Part::CodeValue(place) => {
                seen.code_value.insert(place.clone(), self.in_code(|code| driver::value_at(code, &place)));
            }
            Part::CodeHolds(key) => {
                seen.code_holds.insert(key.clone(), self.in_code(|code| driver::can_hold(code, key.clone())));
            }
            Part::Route => seen.route = Some(self.connect().await.map(|(route, _)| route.clone())),
            Part::Gates => seen.gates = Some(Ok(self.gates().await)),
            Part::Fresh => {
                (seen.nodes, seen.claims, seen.pods, seen.workloads, seen.pdbs) =
                    (None, None, None, None, None);
                if let Some(reader) = self.connected() {
                    reader.confirm().await;
                }
                seen.fresh = true;
            }
            // `Source::of` has taken the rest.
            _ => {}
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
            // The others count what a ledger gives to the run.
            (Probe::BuiltIn(gate), Some(run)) if run.0.ledger.is_none() => {
                matches!(gate, BuiltIn::DnsEndpoints | BuiltIn::ApiLatency)
            }
            _ => true,
        };
        let watch =
            Watch::new(playbook.gates.0.iter().filter(is_wanted), playbook.timing, self.clock().clone());
        watch.settle(self, verifies.as_deref()).await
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
        let catalogue = Arc::new(self.aws.catalogue(name, self.playbook.way_left()).await?);
        Ok(self.catalogues.entry(name.clone()).or_insert(catalogue).clone())
    }

    fn proof(&mut self, path: &std::path::Path) -> Result<Arc<Proof>, Unfit> {
        if let Some(known) = self.proofs.get(path) {
            return Ok(known.clone());
        }
        let proof = Arc::new((self.network.proof_at)(path)?);
        Ok(self.proofs.entry(path.into()).or_insert(proof).clone())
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
        let of_snapshot = |snapshot: &Arc<Snapshot>| {
            let server = format!("the time of its snapshot, {}", moment(snapshot.taken_at));
            let reader = kube::Reader::of_snapshot(snapshot.clone(), self.network.clock.clone());
            (Route { context: None, server, same_authority: true }, Some(reader))
        };
        let connection =
            match self.connection.take().or_else(|| self.network.snapshot_alone().map(of_snapshot)) {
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

async fn side_by_side(reads: Vec<BoxFuture<'_, Fill>>) -> Vec<Fill> {
    /// Few enough to stay clear of AWS's rate limits, and of the API server's share for one client.
    const AT_ONCE: usize = 6;
    let (mut waiting, mut running, mut fills) = (reads.into_iter(), FuturesUnordered::new(), Vec::new());
    running.extend(waiting.by_ref().take(AT_ONCE));
    while let Some(fill) = running.next().await {
        fills.push(fill);
        running.extend(waiting.next());
    }
    fills
}
