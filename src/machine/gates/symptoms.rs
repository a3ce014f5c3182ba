//! The built-in gates that count what has gone wrong in the cluster since the baseline.
//!
//! They watch everything, and not only what a wave moved, so they have to let a busy cluster be busy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::checks;
use crate::machine::health::state_of;
use crate::model::*;
use crate::playbook::BuiltIn;

/// What one look cannot tell: how long something has been wrong, and what has happened between looks.
#[derive(Default)]
pub struct Symptoms {
    /// `None` before the first look, at which whatever is wrong may have been so for long.
    since: Option<BTreeMap<(BuiltIn, String), Timestamp>>,
    /// By pod uid, at the first look.
    old_restarts: Option<BTreeMap<String, u32>>,
    kills: BTreeMap<(Timestamp, ObjectRef), Blocker>,
}

pub struct Terms<'a> {
    pub baseline: Option<&'a Baseline>,
    /// The workloads whose rollout is the run's own.
    pub restarted: &'a BTreeMap<WorkloadRef, String>,
    pub stall: Duration,
    pub now: Timestamp,
}

impl Terms<'_> {
    fn is_older(&self, moment: Timestamp, age: Duration) -> bool {
        moment.saturating_add(age).is_ok_and(|end| end <= self.now)
    }

    fn is_recent(&self, moment: Timestamp) -> bool {
        !self.is_older(moment, self.stall / 2)
    }

    /// What it was at the baseline, unless it is newer, or in a rollout of its owner's.
    /// Karpenter's own trouble stalls a wave, which says so, and rolling nodes back would need Karpenter.
    fn vitals(&self, workload: &Workload) -> Option<&Vitals> {
        let id = &workload.id;
        let is_ours = checks::is_system(workload) || self.restarted.contains_key(id);
        self.baseline?
            .workloads
            .get(id)
            .filter(|_| (workload.rolled_out || is_ours) && workload.karpenter.is_none())
    }
}

impl Symptoms {
    pub fn look(&mut self, terms: &Terms, seen: &Observation) -> Seen<BTreeMap<BuiltIn, Reading>> {
        let (nodes, pods, workloads) = (seen.nodes()?, seen.pods()?, seen.workloads()?);
        let old_restarts = self.old_restarts.get_or_insert_with(|| {
            pods.values().filter(|pod| pod.restarts > 0).map(|pod| (pod.uid.clone(), pod.restarts)).collect()
        });
        let mut unwell: Vec<(BuiltIn, Blocker)> = Vec::new();
        let mut restarting = BTreeMap::new();
        for pod in pods.ailing().filter(|pod| !pod.ready || pod.last_exit.is_some()) {
            let Some(workload) = pod.workload.as_ref().and_then(|id| workloads.get(id)) else { continue };
            let Some((baseline, before)) = terms.baseline.zip(terms.vitals(workload)) else { continue };

            let new_restarts = pod.restarts.saturating_sub(old_restarts.get(&pod.uid).copied().unwrap_or(0));
            let keeps_ending =
                new_restarts >= RESTARTS_THAT_COUNT && pod.last_exit.is_some_and(|at| terms.is_recent(at));
            if !before.restarting
                && (keeps_ending || (pod.is_crashing() && pod.restarts >= RESTARTS_THAT_COUNT))
            {
                restarting.entry(&workload.id).or_insert_with(|| restarts(pod, workload));
            }
            if let Some(at) = pod.oom_killed_at.filter(|_| !baseline.oom_killed.contains(&workload.id)) {
                self.kills.entry((at, pod.id.clone())).or_insert_with(|| killed(pod, workload));
            }

            // A pod has `timing.stall` to start, and only counts if its workload misses it.
            let is_due = pod.born.is_none_or(|born| terms.is_older(born, terms.stall));
            if pod.ready || !is_due || workload.ready >= baseline.ready_needed(workload) {
                continue;
            }
            let node = pod.node.as_ref().and_then(|name| nodes.get(name));
            let is_system = &*pod.id.namespace == "kube-system" || workload.from_addon;
            let gate = match workload.id.kind {
                WorkloadKind::DaemonSet if !node.is_some_and(|node| node.ready && is_in_service(node)) => {
                    continue;
                }
                WorkloadKind::DaemonSet if is_system => BuiltIn::SystemDaemonSets,
                _ => BuiltIn::Workloads,
            };
            unwell.push((gate, missed(pod, workload)));
            if pod.phase == PodPhase::Pending {
                unwell.push((BuiltIn::PendingPods, pending(pod)));
            }
        }
        unwell.extend(unmade(terms, pods, workloads).map(|blocker| (BuiltIn::Workloads, blocker)));
        let is_news = |node: &Node| {
            let has_booted = node.kind.drifts() || node.born.is_none_or(|born| !terms.is_recent(born));
            has_booted && terms.baseline.is_some_and(|it| !it.unready_nodes.contains(&node.name))
        };
        for node in nodes.values().filter(|node| !node.ready && is_in_service(node) && is_news(node)) {
            let blocker = Blocker::new(Cause::NodeNotReady, &node.name, "this node is NotReady");
            unwell.push((BuiltIn::NotReadyNodes, blocker.on(&node.name).fix(node.describe_command())));
        }

        let mut culprits = self.lasting(terms, unwell);
        self.kills.retain(|(at, _), _| terms.is_recent(*at));
        culprits.insert(BuiltIn::OomKills, self.kills.values().cloned().collect());
        culprits.insert(BuiltIn::Restarts, restarting.into_values().collect());
        let reading = |gate| match gate {
            BuiltIn::ApiLatency => None,
            BuiltIn::DnsEndpoints => Some((gate, dns_endpoints(terms, pods, workloads))),
            _ => Some((gate, Reading::counting(culprits.remove(&gate).unwrap_or_default()))),
        };
        Ok(BuiltIn::ALL.into_iter().filter_map(reading).collect())
    }

    /// Those that have been unwell for a while, and one pod for each workload.
    /// In a large cluster something is always unwell, but seldom the same thing.
    fn lasting(&mut self, terms: &Terms, unwell: Vec<(BuiltIn, Blocker)>) -> BTreeMap<BuiltIn, Vec<Blocker>> {
        let known = self.since.take();
        let (mut lasting, mut counted) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        let all_since = self.since.insert(BTreeMap::new());
        for (gate, blocker) in unwell {
            let key = (gate, blocker.pod.as_ref().map_or(blocker.object.clone(), ToString::to_string));
            let since = known
                .as_ref()
                .map_or(Timestamp::UNIX_EPOCH, |known| known.get(&key).copied().unwrap_or(terms.now));
            all_since.insert(key, since);
            if terms.is_older(since, terms.stall / 5) && counted.insert((gate, blocker.object.clone())) {
                lasting.entry(gate).or_default().push(blocker);
            }
        }
        lasting
    }
}

/// It has finished starting, and nobody is removing it.
fn is_in_service(node: &Node) -> bool {
    !node.is_starting() && !node.deleting && !node.chosen && !node.unschedulable
}

/// Workloads whose pods are not even being made, as when a webhook is down. No rollout explains that.
fn unmade(terms: &Terms, pods: &Pods, workloads: &Workloads) -> impl Iterator<Item = Blocker> {
    let needs = |workload: &Workload| {
        let baseline = terms.baseline.filter(|baseline| baseline.workloads.contains_key(&workload.id))?;
        let needed = baseline.ready_needed(workload);
        (workload.ready < needed && workload.id.kind != WorkloadKind::DaemonSet).then_some(needed)
    };
    let short = workloads.those(|workload| workload.ready < workload.desired);
    let mut lacking: BTreeMap<_, _> = short.filter_map(|it| Some((&it.id, needs(it)?))).collect();
    let mut in_each_namespace: Vec<_> = lacking.keys().map(|id| &id.object).collect();
    in_each_namespace.dedup_by_key(|object| &object.namespace);
    let made = in_each_namespace.into_iter().flat_map(|object| pods.beside(object));
    for pod in made.filter(|pod| pod.phase != PodPhase::Finished) {
        if let Some(lack) = pod.workload.as_ref().and_then(|id| lacking.get_mut(id)) {
            *lack = lack.saturating_sub(1);
        }
    }
    lacking.into_iter().filter(|(_, lack)| *lack > 0).map(|(id, lack)| {
        let message = format!("it lacks {} that nothing is creating", count(lack as usize, "pod"));
        Blocker::new(Cause::Workload, &id.object, message).fix(id.describe_command())
    })
}

fn missed(pod: &Pod, workload: &Workload) -> Blocker {
    let (ready, desired) = (workload.ready, workload.desired);
    let message = format!("{ready} of its {desired} pods are Ready; {} {}", pod.id.name, state_of(pod));
    Blocker::new(Cause::Workload, &workload.id.object, message).at(pod).fix(workload.id.describe_command())
}

fn pending(pod: &Pod) -> Blocker {
    Blocker::new(Cause::Pod, &pod.id, format!("this pod is still Pending, and {}", state_of(pod))).at(pod)
}

fn restarts(pod: &Pod, workload: &Workload) -> Blocker {
    let message =
        format!("{} {}, after {}", pod.id.name, state_of(pod), count(pod.restarts as usize, "restart"));
    let recovered = format!("{} has restarted {}", pod.id.name, count(pod.restarts as usize, "time"));
    let message = if pod.ready { recovered } else { message };
    Blocker::new(Cause::Pod, &workload.id.object, message).at(pod).fix(pod.logs_command())
}

fn killed(pod: &Pod, workload: &Workload) -> Blocker {
    let fix = format!("raise its memory limit, which {} shows", workload.id.describe_command());
    Blocker::new(Cause::Pod, &pod.id, "this pod was killed for want of memory").at(pod).fix(fix)
}

/// CoreDNS's Ready pods, and any others that the `kube-dns` Service selects. Half may be gone, as in a drain.
fn dns_endpoints(terms: &Terms, pods: &Pods, workloads: &Workloads) -> Reading {
    let id = WorkloadRef { kind: WorkloadKind::Deployment, object: ObjectRef::new("kube-system", "coredns") };
    let answers = |pod: &&Pod| {
        (pod.labels.get("k8s-app").is_some_and(|app| app == "kube-dns") || pod.workload.as_ref() == Some(&id))
            && pod.is_active()
            && pod.ready
    };
    let before = terms.baseline.map(|baseline| baseline.workloads.get(&id).map_or(0, |vitals| vitals.ready));
    let expected = match (before, workloads.get(&id)) {
        (Some(before), Some(coredns)) => before.min(coredns.desired.max(1)),
        (before, coredns) => before.or(coredns.map(|coredns| coredns.desired)).unwrap_or(0),
    };
    Reading {
        least: Some(expected.div_ceil(2).into()),
        ..Reading::of(pods.beside(&id.object).filter(answers).count() as f64)
    }
}
