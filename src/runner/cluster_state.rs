//! What the cluster holds of its runs, in the Lease and the ConfigMap. It outranks a state directory that is behind.

use ekslift_adapters::kube;
use ekslift_core::journal::{Event, Finished, HaltRequest, Limits, Opening, Record, Summary};
use ekslift_core::machine::{IllegalEvent, Run};
use ekslift_core::status::Status;
use ekslift_model::upgrade::RecordedWaiver;
use ekslift_model::{ApiError, HolderId};
use ekslift_playbook::{HopPlaybook, Playbook};
use jiff::Timestamp;

/// The cluster's open run, the last run that changed it, and the recorded waivers.
#[derive(Clone, Default)]
pub struct ClusterState {
    pub open: Option<OpenRun>,
    /// `None` once it has expired.
    pub finished: Option<Finished>,
    pub waivers: Vec<RecordedWaiver>,
    /// The ConfigMap holds only a finished run that has expired.
    pub(super) has_expired: bool,
}

/// The open run as the cluster knows it: its summary, any request to halt, and the Lease.
#[derive(Clone)]
pub struct OpenRun {
    pub summary: Summary,
    pub halt: Option<HaltRequest>,
    pub lease: Option<kube::Lease>,
}

impl ClusterState {
    pub(super) async fn read(reader: &kube::Reader, now: Timestamp) -> Result<Self, ApiError> {
        let Some(config_map) = reader.run_config_map().await? else { return Ok(Self::default()) };
        let open = match config_map.summary()? {
            Some(summary) => {
                Some(OpenRun { summary, halt: config_map.halt_request(), lease: reader.lease().await? })
            }
            None => None,
        };
        let finished = config_map.finished::<Finished>()?.filter(|finished| !finished.has_expired(now));
        let has_expired = open.is_none() && finished.is_none();
        let waivers = if has_expired { Vec::new() } else { config_map.waivers() };
        Ok(Self { open, finished, waivers, has_expired })
    }
}

impl OpenRun {
    /// The run as seen from outside, without holding its Lease.
    pub(super) fn opening(&self, playbook: &Playbook) -> Opening {
        let holder = self.lease.as_ref().map(|lease| lease.holder.clone()).unwrap_or_default();
        Opening { holder, ..opening_of(self.summary.clone(), playbook) }
    }

    pub fn status(&self, playbook: &Playbook, now: Timestamp) -> Status {
        let published = self.lease.as_ref().and_then(kube::Lease::status::<Status>);
        let status = published.filter(|status| status.run == self.summary.id && status.state.is_open());
        let status = status.unwrap_or_else(|| Status::of(&Run::open(&self.opening(playbook)), now));
        status.with_runner(self.has_runner(now)).with_request(self.halt.as_ref())
    }

    pub fn has_runner(&self, now: Timestamp) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_live(now))
    }

    /// Whether its runner left without giving up the Lease, and so may be alive or only suspended.
    pub(super) fn may_have_runner(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.live_until.is_some())
    }
}

/// The opening of a run that is only looked at.
pub(super) fn opening_of(summary: Summary, playbook: &Playbook) -> Opening {
    let playbook = HopPlaybook { journey: summary.journey, ..summary.narrow(playbook) };
    let (holder, limits) = (HolderId::default(), Limits::default());
    Opening { summary, playbook, holder, limits, by: String::new(), edited: Default::default(), stamp: None }
}

/// The records that put a finished run into a journal that lacks it.
pub(super) fn records_of(
    finished: &Finished,
    playbook: &Playbook,
    holder: HolderId,
    by: String,
) -> [Record; 2] {
    let Finished { summary, closed_at: at, still_fenced } = finished.clone();
    // Any later hop was given up, so this run must not lead on to one.
    let playbook = HopPlaybook { journey: None, later_hops: Default::default(), ..summary.narrow(playbook) };
    let summary = Summary { journey: None, ..summary.handed_on(&playbook) };
    let opening = Opening {
        summary,
        playbook,
        holder,
        limits: Limits::default(),
        by,
        edited: Default::default(),
        stamp: None,
    };
    [Event::TakenOver(Box::new(opening)), Event::Closed { evidence: Vec::new(), still_fenced }]
        .map(|event| Record { at, event })
}

/// A finished run, as a command that only reads sees it.
pub(super) fn run_of(finished: &Finished, playbook: &Playbook) -> Result<Run, IllegalEvent> {
    Run::replay(&records_of(finished, playbook, HolderId::default(), String::new()))
}
