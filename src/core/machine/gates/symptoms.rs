//! The built-in gates that count what has gone wrong in the cluster.
//!
//! They watch between steps as well as during them, and count only what the ledger attributes to the run.
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ekslift_model::k8s::{
    Pod, PodPhase, Pods, RESTARTS_THAT_COUNT, Workload, WorkloadKind, WorkloadRef, Workloads,
};
use ekslift_model::text::count;
use ekslift_model::upgrade::{Blocker, Cause, Reading};
use ekslift_model::{ObjectRef, Observation, ReadResult};
use ekslift_playbook::BuiltIn;
use jiff::Timestamp;
use strum::IntoEnumIterator;

use crate::checks;
use crate::journal::Ledger;
use crate::ledger::{HealthProblem, LedgerCheck, MOST_EXPLAINED, Reach, Symptom, state_of};

/// The built-in gates' memory between samples: how long each problem has lasted, restarts, and OOM kills.
#[derive(Default)]
pub struct Symptoms {
    /// When each problem was first seen. `None` before the first sample, whose problems count as long-standing.
    since: Option<BTreeMap<(BuiltIn, String), Timestamp>>,
    /// Restart counts by pod UID, at the first sample.
    old_restarts: Option<BTreeMap<Box<str>, u32>>,
    kills: BTreeMap<(Timestamp, ObjectRef), Blocker>,
}

/// One object that a gate counts, once it has been seen for `patience`.
struct Culprit {
    gate: BuiltIn,
    blocker: Blocker,
    patience: Duration,
}

impl Symptoms {
    /// Takes a reading of each built-in gate. With no `judge` there is no ledger yet, so nothing is blamed on the run.
    pub fn look(
        &mut self,
        judge: Option<&LedgerCheck>,
        seen: &Observation,
    ) -> ReadResult<BTreeMap<BuiltIn, Reading>> {
        let (pods, workloads) = (seen.pods()?, seen.workloads()?);
        let mut culprits = judge.map(|judge| self.culprits(judge, seen)).transpose()?.unwrap_or_default();
        let reading = |gate| match gate {
            BuiltIn::ApiLatency => None,
            BuiltIn::DnsEndpoints => {
                Some((gate, dns_endpoints(judge.map(LedgerCheck::ledger), pods, workloads)))
            }
            _ => Some((gate, Reading::counting(culprits.remove(&gate).unwrap_or_default()))),
        };
        Ok(BuiltIn::iter().filter_map(reading).collect())
    }

    fn culprits(
        &mut self,
        judge: &LedgerCheck,
        seen: &Observation,
    ) -> ReadResult<BTreeMap<BuiltIn, Vec<Blocker>>> {
        let (terms, reach, workloads) = (judge.terms(), Reach::of(judge.ledger()), seen.workloads()?);
        let stall = terms.playbook.timing.stall;
        let workload_of = |owner: &Option<WorkloadRef>| owner.as_ref().and_then(|id| workloads.get(id));
        // Ignore Karpenter itself: the stalled wave reports its outage, and a rollback of nodes would need Karpenter.
        let is_karpenter =
            |owner: &Option<WorkloadRef>| workload_of(owner).is_some_and(|it| it.karpenter.is_some());
        let counts = |it: &&HealthProblem| {
            it.is_harm() && it.owner.is_some() && !checks::waives(terms.playbook, it, terms.now)
        };
        let is_waived = |check, object: &str| terms.playbook.waives(check, object, terms.now);
        let (problems, mut culprits, mut named) = (judge.problems(reach)?, Vec::new(), BTreeSet::new());
        for trouble in
            problems.iter().filter(counts).filter(|it| !is_karpenter(&it.owner) && named.insert(it.object()))
        {
            let is_system = |it: &Workload| &*it.id.object.namespace == "kube-system" || it.from_addon;
            let daemon_set = workload_of(&trouble.owner).filter(|it| it.id.kind == WorkloadKind::DaemonSet);
            let gates = [
                Some(if daemon_set.is_some_and(is_system) {
                    BuiltIn::SystemDaemonSets
                } else {
                    BuiltIn::Workloads
                }),
                trouble.pod.filter(|pod| pod.phase == PodPhase::Pending).map(|_| BuiltIn::PendingPods),
                (trouble.symptom == Symptom::Crashes).then_some(BuiltIn::Restarts),
            ];
            let (blocker, patience) = (
                judge.blocker(trouble, culprits.len() < MOST_EXPLAINED)?,
                if trouble.is_firm { Duration::ZERO } else { stall / 2 },
            );
            culprits.extend(gates.into_iter().flatten().map(|gate| Culprit {
                gate,
                blocker: blocker.clone(),
                patience,
            }));
        }
        for node in seen.nodes()?.values().filter(|node| {
            judge.answers_for_node(node, reach) && !is_waived(checks::NODES_READY.id, &node.name)
        }) {
            let blocker = Blocker::new(Cause::NodeNotReady, &node.name, "this node is NotReady");
            let blocker = blocker.on(&node.name).fix(node.describe_command());
            culprits.push(Culprit { gate: BuiltIn::NotReadyNodes, blocker, patience: stall / 5 });
        }

        let pods = seen.pods()?;
        let old_restarts = self.old_restarts.get_or_insert_with(|| {
            pods.values().filter(|pod| pod.restarts > 0).map(|pod| (pod.uid.clone(), pod.restarts)).collect()
        });
        let is_recent = |moment: Timestamp| moment.saturating_add(stall / 2).is_ok_and(|end| terms.now < end);
        let has_ended = |pod: &&Pod| {
            pod.last_exit.is_some_and(is_recent)
                && !is_karpenter(&pod.workload)
                && !is_waived(checks::WORKLOADS_READY.id, &pod.owner_or_self().to_string())
        };
        for pod in pods.ailing().filter(has_ended).filter(|pod| judge.answers_for_restarts(pod, reach)) {
            let new_restarts = pod.restarts.saturating_sub(old_restarts.get(&pod.uid).copied().unwrap_or(0));
            if new_restarts >= RESTARTS_THAT_COUNT && pod.ready {
                culprits.push(Culprit {
                    gate: BuiltIn::Restarts,
                    blocker: restarts(pod),
                    patience: Duration::ZERO,
                });
            }
            if let Some(at) = pod.oom_killed_at {
                self.kills.entry((at, pod.id.clone())).or_insert_with(|| killed(pod));
            }
        }
        self.kills.retain(|(at, _), _| is_recent(*at));
        let mut lasting = self.lasting(culprits, terms.now);
        lasting.insert(BuiltIn::OomKills, self.kills.values().cloned().collect());
        Ok(lasting)
    }

    /// The culprits that have outlasted their patience. A large cluster always has some object that is briefly
    /// unhealthy.
    fn lasting(&mut self, culprits: Vec<Culprit>, now: Timestamp) -> BTreeMap<BuiltIn, Vec<Blocker>> {
        let (known, mut lasting) = (self.since.take(), BTreeMap::<_, Vec<_>>::new());
        let all_since = self.since.insert(BTreeMap::new());
        for Culprit { gate, blocker, patience } in culprits {
            let key = (gate, blocker.object.clone());
            let since =
                known.as_ref().map_or(Timestamp::UNIX_EPOCH, |known| known.get(&key).copied().unwrap_or(now));
            let is_new = all_since.insert(key, since).is_none();
            if is_new && since.saturating_add(patience).is_ok_and(|end| end <= now) {
                lasting.entry(gate).or_default().push(blocker);
            }
        }
        lasting
    }
}

fn restarts(pod: &Pod) -> Blocker {
    let message = format!("{} has restarted {}", pod.id.name, count(pod.restarts as usize, "time"));
    Blocker::new(Cause::Pod, pod.owner_or_self(), message).at(pod).fix(pod.logs_command())
}

fn killed(pod: &Pod) -> Blocker {
    let message = match pod.ready {
        true => "this pod was killed for want of memory".into(),
        false => format!("this pod was killed for want of memory, and {}", state_of(pod)),
    };
    Blocker::new(Cause::Pod, &pod.id, message)
        .at(pod)
        .fix("raise its memory limit, which " + pod.describe_command() + " shows")
}

/// CoreDNS's Ready pods, and any others that the `kube-dns` Service selects. Half may be gone, as in a drain.
fn dns_endpoints(ledger: Option<&Ledger>, pods: &Pods, workloads: &Workloads) -> Reading {
    let id = WorkloadRef { kind: WorkloadKind::Deployment, object: ObjectRef::new("kube-system", "coredns") };
    let answers = |pod: &&Pod| {
        (pod.labels.get("k8s-app").is_some_and(|app| app == "kube-dns") || pod.workload.as_ref() == Some(&id))
            && pod.serves()
    };
    let before = ledger.map(|ledger| ledger.owners.get(&id).map_or(0, |entry| entry.ready.max(entry.owed)));
    let expected = match (before, workloads.get(&id)) {
        (Some(before), Some(coredns)) => before.min(coredns.desired.max(1)),
        (before, coredns) => before.or(coredns.map(|coredns| coredns.desired)).unwrap_or(0),
    };
    Reading {
        least: Some(expected.div_ceil(2).into()),
        ..Reading::of(pods.beside(&id.object).filter(answers).count() as f64)
    }
}
