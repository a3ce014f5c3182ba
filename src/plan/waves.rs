//! How large each wave is, and which nodes go in it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::spare::Spare;
use crate::model::*;
use crate::playbook::WaveSize;

pub fn pool_sizes(members: &[&Member]) -> BTreeMap<PoolName, usize> {
    let mut sizes = BTreeMap::new();
    for member in members {
        *sizes.entry(member.claim.pool.clone()).or_default() += 1;
    }
    sizes
}

/// The size of a pool's next wave, after `done` others. A canary stands in for a first wave of one.
pub fn next_size(waves: &[WaveSize], pool_size: usize, done: usize, had_canary: bool) -> usize {
    let nodes = |size: &WaveSize| size.of(pool_size);
    let skipped = usize::from(had_canary && waves.first().map(nodes) == Some(1));
    waves.get(done + skipped).or(waves.last()).map_or(1, nodes)
}

/// Every wave of a pool, if nothing holds a node back.
pub fn sizes(waves: &[WaveSize], pool_size: usize, canary: bool) -> Vec<usize> {
    let rest = remaining(waves, pool_size, pool_size.saturating_sub(usize::from(canary)), 0, canary);
    canary.then_some(1).into_iter().chain(rest).collect()
}

/// The waves in which `left` nodes go, after `done` others.
pub fn remaining(
    waves: &[WaveSize],
    pool_size: usize,
    mut left: usize,
    done: usize,
    had_canary: bool,
) -> Vec<usize> {
    let mut sizes = Vec::new();
    while left > 0 {
        let size = next_size(waves, pool_size, done + sizes.len(), had_canary).min(left);
        sizes.push(size);
        left -= size;
    }
    sizes
}

/// What keeps Karpenter from choosing a node, apart from budgets and our own fence.
pub fn holds<'a>(fleet: &Fleet<'a>, member: &Member<'a>, now: Timestamp) -> Vec<Blocker> {
    let node = &member.node.name;
    let mut blockers = pod_holds(fleet, member.pods(), Pod::is_evicted_by_karpenter, now);
    if !member.node.ready || !member.claim.initialized {
        let blocker = Blocker::new(Cause::NodeNotReady, node, "Karpenter replaces only nodes that are Ready");
        blockers.push(blocker.on(node).fix(member.node.describe_command()));
    }
    if member.node.protected {
        let fix = format!("`kubectl annotate node {} karpenter.sh/do-not-disrupt-`", shell_word(node));
        blockers.push(
            Blocker::new(Cause::DoNotDisrupt, node, "someone else has marked it do-not-disrupt")
                .on(node)
                .fix(fix),
        );
    }
    blockers
}

/// What keeps these pods from being evicted.
pub fn pod_holds<'a>(
    fleet: &Fleet<'a>,
    pods: impl Iterator<Item = &'a Pod> + Clone,
    is_evicted: fn(&Pod) -> bool,
    now: Timestamp,
) -> Vec<Blocker> {
    let mut blockers = Vec::new();
    for pod in pods.clone().filter(|pod| pod.is_protected(now)) {
        let until = pod
            .protected_until
            .filter(|until| *until < Timestamp::MAX)
            .map(|until| format!(" until {}", moment(until)));
        let message = format!("this pod is marked do-not-disrupt{}", until.unwrap_or_default());
        let (namespace, name) = (shell_word(&pod.id.namespace), shell_word(&pod.id.name));
        let fix = format!(
            "let it finish, or `kubectl -n {namespace} annotate pod {name} karpenter.sh/do-not-disrupt-`"
        );
        blockers.push(Blocker::new(Cause::DoNotDisrupt, &pod.id, message).at(pod).fix(fix));
    }
    for pod in pods.filter(|pod| is_evicted(pod)) {
        match fleet.pdbs_over(pod).collect::<Vec<_>>()[..] {
            [pdb] if pdb.holds(pod) => {
                let unready = some_of(fleet.unready_under(pdb).map(|pod| &pod.id.name));
                let behind = if unready.is_empty() { unready } else { format!("; not Ready: {unready}") };
                let message = format!("this PDB will not let {} go: {}{behind}", pod.id.name, pdb.figures());
                blockers.push(Blocker::new(Cause::Pdb, &pdb.id, message).at(pod).fix(pdb.fix()));
            }
            [] | [_] => {}
            ref several => {
                let message = format!(
                    "no pod under several PDBs can be evicted: {}",
                    all_of(several.iter().map(|pdb| &pdb.id))
                );
                blockers.push(
                    Blocker::new(Cause::Pdb, &pod.id, message).at(pod).fix("narrow the PDBs' selectors"),
                );
            }
        }
    }
    blockers
}

/// With a termination grace period, Karpenter takes even a held node, and deletes its pods at the deadline.
pub fn would_be_forced<'a>(fleet: &Fleet<'a>, member: &Member<'a>, now: Timestamp) -> bool {
    member.claim.termination_grace.is_some() && !holds(fleet, member, now).is_empty()
}

pub struct Picker<'a> {
    pub fleet: &'a Fleet<'a>,
    pub workloads: &'a Workloads,
    pub spare: Spare<'a>,
    pub now: Timestamp,
}

impl<'a> Picker<'a> {
    /// The node that proves most and risks least: it has pods to move, and each has a Ready replica elsewhere.
    pub fn canary(&self, candidates: &[&'a Member<'a>]) -> Option<&'a Member<'a>> {
        candidates.iter().copied().min_by_key(|member| {
            let takes_all = member.ready_by_workload().any(|(workload, here)| here >= self.ready(workload));
            (self.is_held(member), takes_all, !member.serves(), self.goes_alone(member), expiry(member))
        })
    }

    /// Up to `size` nodes, nearest to expiry first, that between them take no more than each workload can spare,
    /// and not all of a zone.
    pub fn wave(&self, candidates: &[&'a Member<'a>], size: usize) -> Vec<&'a Member<'a>> {
        let mut ranked = candidates.to_vec();
        ranked.sort_by_cached_key(|member| (self.is_held(member), self.goes_alone(member), expiry(member)));
        let mut wave = Vec::new();
        let mut taken = Taken::default();
        for member in &self.fleet.members {
            *taken.left_in_zone.entry(member.node.zone.as_deref()).or_default() += 1;
        }
        for member in ranked {
            if wave.len() < size && (wave.is_empty() || self.fits(member, &taken)) {
                taken.add(self, member);
                wave.push(member);
                if self.goes_alone(member) {
                    break;
                }
            }
        }
        wave
    }

    fn fits(&self, member: &Member<'a>, taken: &Taken) -> bool {
        let empties_workload = member.ready_by_workload().any(|(workload, here)| {
            taken.ready.get(workload).is_some_and(|already| already + here >= self.ready(workload))
        });
        let zone = member.node.zone.as_deref();
        let empties_zone = zone.is_some() && taken.left_in_zone.get(&zone) == Some(&1);
        let overdraws_pdb = forced_pdbs(self.fleet, member)
            .any(|pdb| taken.forced.get(&pdb.id).is_some_and(|already| *already >= pdb.allowed));
        let overdraws_workload = || {
            let already = |workload: &Workload| taken.unpaced.get(&workload.id).copied().unwrap_or(0);
            self.spare.unpaced(member).into_iter().any(|(it, here)| already(it) + here > Spare::allowance(it))
        };
        !(empties_workload || empties_zone || overdraws_pdb || overdraws_workload())
    }

    fn goes_alone(&self, member: &Member<'a>) -> bool {
        self.spare.exceeded_by(member).is_some()
    }

    fn ready(&self, workload: &WorkloadRef) -> u32 {
        self.workloads.get(workload).map_or(0, |workload| workload.ready)
    }

    fn is_held(&self, member: &Member<'a>) -> bool {
        !holds(self.fleet, member, self.now).is_empty()
    }
}

/// What the nodes already in a wave take away.
#[derive(Default)]
struct Taken<'a> {
    ready: BTreeMap<&'a WorkloadRef, u32>,
    unpaced: BTreeMap<&'a WorkloadRef, u32>,
    left_in_zone: BTreeMap<Option<&'a str>, usize>,
    forced: BTreeMap<&'a ObjectRef, u32>,
}

impl<'a> Taken<'a> {
    fn add(&mut self, Picker { fleet, spare, .. }: &Picker<'a>, member: &Member<'a>) {
        for (workload, ready) in spare.unpaced(member) {
            *self.unpaced.entry(&workload.id).or_default() += ready;
        }
        for (workload, ready) in member.ready_by_workload() {
            *self.ready.entry(workload).or_default() += ready;
        }
        self.left_in_zone.entry(member.node.zone.as_deref()).and_modify(|left| *left -= 1);
        for pdb in forced_pdbs(fleet, member).map(|pdb| &pdb.id).collect::<BTreeSet<_>>() {
            *self.forced.entry(pdb).or_default() += 1;
        }
    }
}

fn expiry(member: &Member) -> Timestamp {
    member.claim.expires_at.unwrap_or(Timestamp::MAX)
}

/// The PDBs that the node's termination grace period could override.
fn forced_pdbs<'a>(fleet: &Fleet<'a>, member: &Member<'a>) -> impl Iterator<Item = &'a Pdb> {
    let pods = member.moving_pods().filter(|_| member.claim.termination_grace.is_some());
    pods.flat_map(|pod| fleet.pdbs_over(pod))
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: &[WaveSize] = &[WaveSize::Nodes(1), WaveSize::Percent(10), WaveSize::Percent(25)];

    #[test]
    fn percentages_round_up_and_the_last_size_repeats() {
        assert_eq!(sizes(USUAL, 40, true), [1, 4, 10, 10, 10, 5]);
        assert_eq!(sizes(USUAL, 6, true), [1, 1, 2, 2]);
        assert_eq!(sizes(USUAL, 6, false), [1, 1, 2, 2]);
    }

    #[test]
    fn a_canary_comes_before_a_larger_first_wave() {
        assert_eq!(sizes(&[WaveSize::Nodes(3), WaveSize::Percent(100)], 10, true), [1, 3, 6]);
    }
}
