//! The progress of replacing nodes, in an upgrade or a rollback.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_model::aws::AmiSelector;
use ekslift_model::{AmiId, GroupName, NodeClaimName, NodeClassName, NodePoolName};
use jiff::Timestamp;

use super::fold::IllegalEvent;
use crate::journal::{Event, Wave, WaveResult};
use crate::machine::forecast::PaceSeen;

/// The AMIs that have been selected and proved, and the waves that have been released.
#[derive(Clone, Debug, Default)]
pub struct Rotation {
    selected: BTreeMap<NodeClassName, AmiSelector>,
    amis: Option<BTreeMap<NodeClassName, BTreeSet<AmiId>>>,
    proven: BTreeSet<NodeClassName>,
    stood_in_for: BTreeSet<NodeClassName>,
    pools: BTreeMap<NodePoolName, PoolProgress>,
    waves_released: usize,
    wave: Option<Wave>,
    is_wave_open: bool,
    soak_breaks: Vec<BTreeSet<String>>,
    is_steering: bool,
    deferred: BTreeMap<NodeClaimName, usize>,
    is_cordoning: bool,
    unpinned: BTreeSet<NodePoolName>,
    refused_groups: BTreeSet<GroupName>,
    pace: PaceSeen,
}

/// How far the waves of one NodePool have got.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolProgress {
    pub size: usize,
    pub waves_passed: usize,
    pub had_canary: bool,
    pub unsteered: bool,
}

impl Rotation {
    /// The AMI selector that the run has set on each EC2NodeClass. If it is needed again, someone reverted it.
    pub fn selected(&self) -> &BTreeMap<NodeClassName, AmiSelector> {
        &self.selected
    }

    /// The AMIs that Karpenter resolved for each EC2NodeClass, once it has.
    pub fn amis(&self) -> Option<&BTreeMap<NodeClassName, BTreeSet<AmiId>>> {
        self.amis.as_ref()
    }

    /// The EC2NodeClasses whose new nodes have run a canary's pods.
    pub fn proven(&self) -> &BTreeSet<NodeClassName> {
        &self.proven
    }

    /// The EC2NodeClasses whose canary has passed, possibly with its pods on another class's nodes.
    pub fn stood_in_for(&self) -> &BTreeSet<NodeClassName> {
        &self.stood_in_for
    }

    pub fn pools(&self) -> &BTreeMap<NodePoolName, PoolProgress> {
        &self.pools
    }

    pub fn waves_released(&self) -> usize {
        self.waves_released
    }

    pub fn wave(&self) -> Option<&Wave> {
        self.wave.as_ref()
    }

    /// False once a stop has fenced the wave again. Only what had already started is then followed.
    pub fn is_wave_open(&self) -> bool {
        self.is_wave_open
    }

    /// For each time that this step's soak was broken, the workloads and nodes that did it.
    pub fn soak_breaks(&self) -> &[BTreeSet<String>] {
        &self.soak_breaks
    }

    pub fn is_steering(&self) -> bool {
        self.is_steering
    }

    /// How many times each node has stalled and been put last.
    pub fn deferred(&self) -> &BTreeMap<NodeClaimName, usize> {
        &self.deferred
    }

    pub fn is_cordoning(&self) -> bool {
        self.is_cordoning
    }

    /// The NodePools that a rollback leaves alone, because they would replace a node with another new one.
    pub fn unpinned(&self) -> &BTreeSet<NodePoolName> {
        &self.unpinned
    }

    /// The new AMIs on trial: those of the canary's EC2NodeClass, or in a later wave those of every class.
    pub(super) fn amis_on_trial(&self) -> impl Iterator<Item = &AmiId> {
        let canary = self.wave.as_ref().and_then(|wave| wave.canary.as_ref());
        let classes =
            self.amis.iter().flatten().filter(move |(class, _)| canary.is_none_or(|it| it == *class));
        classes.flat_map(|(_, amis)| amis)
    }

    /// The managed node groups that EKS refused to roll back.
    pub fn refused_groups(&self) -> &BTreeSet<GroupName> {
        &self.refused_groups
    }

    pub fn pace(&self) -> &PaceSeen {
        &self.pace
    }

    pub(super) fn select(&mut self, class: &NodeClassName, selector: &AmiSelector) {
        self.selected.insert(class.clone(), selector.clone());
    }

    pub(super) fn refuse_group(&mut self, name: &GroupName) {
        self.refused_groups.insert(name.clone());
    }

    pub(super) fn forget_soak_breaks(&mut self) {
        self.soak_breaks.clear();
    }

    /// Fences the wave again, and takes the steering taint off.
    pub(super) fn stop(&mut self) {
        (self.is_wave_open, self.is_steering) = (false, false);
    }

    /// Gives another try to whatever had stalled or been refused, since the operator may have fixed it.
    pub(super) fn retry(&mut self) {
        self.deferred.clear();
        self.selected.clear();
        self.refused_groups.clear();
        self.soak_breaks.clear();
    }

    pub(super) fn begin_rollback(&mut self) {
        let unpinned = std::mem::take(&mut self.unpinned);
        *self = Self { is_cordoning: self.is_cordoning, unpinned, ..Self::default() };
    }

    pub(super) fn time(&mut self, event: &Event, at: Timestamp) {
        self.pace.note(event, at, self.wave.as_ref());
    }

    /// Applies an event of the waves. Returns the EC2NodeClasses that it proves.
    pub(super) fn apply(
        &mut self,
        event: &Event,
        may_steer: bool,
    ) -> Result<Vec<NodeClassName>, IllegalEvent> {
        let mut newly_proven = Vec::new();
        match (event, &mut self.wave) {
            (Event::ImagesResolved { images }, _) => self.amis = Some(images.clone()),
            (Event::NewNodesCordoned, _) => self.is_cordoning = true,
            (Event::PoolsUnpinned { pools, .. }, _) => self.unpinned = pools.clone(),
            (Event::WaveReleased { wave, .. }, None) => {
                self.pools.entry(wave.pool.clone()).or_default().size = wave.pool_size;
                (self.wave, self.is_wave_open, self.is_steering) = (Some(wave.clone()), true, may_steer);
                (self.waves_released, self.soak_breaks) = (wave.number, Vec::new());
            }
            (Event::WaveAdvanced { work_left, .. }, Some(wave)) => wave.work_left = *work_left,
            (Event::SteeringLifted { pool }, _) => {
                self.pools.entry(pool.clone()).or_default().unsteered = true
            }
            (Event::NodesDeferred { nodes, .. }, Some(wave)) => {
                for claim in nodes.keys() {
                    wave.nodes.remove(claim);
                    *self.deferred.entry(claim.clone()).or_default() += 1;
                }
            }
            // The steering taint sends every new pod to the new nodes, which is unsafe until the canary passes.
            (Event::SoakStarted, wave) => {
                self.is_steering &= wave.as_ref().is_some_and(|wave| wave.canary.is_none())
            }
            (Event::SoakBroken { blockers }, _) => {
                self.soak_breaks.push(blockers.iter().map(|it| it.object.clone()).collect())
            }
            (Event::WaveEnded { result, proved, .. }, Some(wave)) => {
                let pool = self.pools.entry(wave.pool.clone()).or_default();
                match (&wave.canary, result) {
                    (Some(class), WaveResult::Passed) => {
                        newly_proven.extend(proved.iter().chain(proved.is_empty().then_some(class)).cloned());
                        self.proven.extend(newly_proven.iter().cloned());
                        self.stood_in_for.insert(class.clone());
                        pool.had_canary = true;
                    }
                    (None, WaveResult::Passed) => pool.waves_passed += usize::from(self.is_wave_open),
                    _ => {}
                }
                (self.wave, self.is_wave_open) = (None, false);
            }
            _ => return Err(IllegalEvent("a wave's event out of turn")),
        }
        Ok(newly_proven)
    }
}
