//! The gates that need no set-up, and what they do not blame on the upgrade.

use std::collections::BTreeMap;
use std::sync::Arc;

use ekslift_core::journal::{Baseline, Event, Ledger, LedgerEntry, LedgerStep, Reason};
use ekslift_core::ledger;
use ekslift_core::ledger::{LedgerCheck, LedgerInputs, Moves};
use ekslift_core::machine::{Symptoms, Tally};
use ekslift_core::target::DesiredState;
use ekslift_model::k8s::{Node, Pod, PodPhase, Revision, Workload, WorkloadRef};
use ekslift_model::upgrade::{GateVerdict, Reading};
use ekslift_model::{NodeName, ObjectRef, Observation};
use ekslift_playbook::{BuiltIn, Gates, HopPlaybook};
use ekslift_sim::Fault;
use jiff::Timestamp;

use super::{gated, set_gates};
use crate::tests::world::{Command, simulate};
use crate::tests::{minutes, runbook, world};

/// The runbook's cluster as the product sees it during an update, to be changed by hand.
struct Scene {
    nodes: BTreeMap<NodeName, Node>,
    pods: BTreeMap<ObjectRef, Pod>,
    workloads: BTreeMap<WorkloadRef, Workload>,
    ledger: Ledger,
    playbook: HopPlaybook,
    symptoms: Symptoms,
    now: Timestamp,
}

impl Scene {
    fn new() -> Self {
        let mut scene = simulate(runbook(), async |world| {
            let copy = |desired: &DesiredState| {
                Ok(Self {
                    nodes: (**desired.seen.nodes()?).clone(),
                    pods: desired.seen.pods()?.values().map(|pod| (pod.id.clone(), pod.clone())).collect(),
                    workloads: desired
                        .seen
                        .workloads()?
                        .values()
                        .map(|it| (it.id.clone(), it.clone()))
                        .collect(),
                    ledger: {
                        let terms = LedgerInputs {
                            playbook: desired.playbook,
                            seen: desired.seen,
                            is_undoing: false,
                            now: desired.now,
                        };
                        ledger::take(None, LedgerStep::Update("coredns".into()), &Moves::Nothing, terms)?
                    },
                    playbook: desired.playbook.clone(),
                    symptoms: Symptoms::default(),
                    now: desired.now + minutes(60),
                })
            };
            world.judge(copy).await
        });
        assert_eq!(scene.after(0), [""; 0]);
        scene
    }

    fn pod(&mut self, workload: &str, number: usize) -> &mut Pod {
        let is_its = |pod: &&mut Pod| pod.workload.as_ref().is_some_and(|id| &*id.object.name == workload);
        self.pods.values_mut().filter(is_its).nth(number).unwrap()
    }

    fn workload(&mut self, name: &str) -> &mut Workload {
        self.workloads.values_mut().find(|workload| &*workload.id.object.name == name).unwrap()
    }

    fn before(&mut self, name: &str) -> &mut LedgerEntry {
        let id = self.workload(name).id.clone();
        self.ledger.owners.get_mut(&id).unwrap()
    }

    fn make_unready(&mut self, workload: &str, number: usize) -> &mut Pod {
        self.workload(workload).ready -= 1;
        let now = Some(self.now);
        let pod = self.pod(workload, number);
        (pod.ready, pod.has_lost_ready, pod.since) = (false, true, now);
        pod
    }

    /// The gates that are out of their limits, so many minutes later.
    fn after(&mut self, passed: u64) -> Vec<&'static str> {
        self.now += minutes(passed);
        let mut seen = Observation {
            nodes: Some(Ok(Arc::new(self.nodes.clone()))),
            pods: Some(Ok(Arc::new(self.pods.values().cloned().collect()))),
            workloads: Some(Ok(self.workloads.values().cloned().collect())),
            ..Observation::default()
        };
        seen.pod_events.extend(self.pods.keys().map(|pod| (pod.clone(), Ok(None))));
        seen.refusal.extend(self.workloads.keys().map(|id| (id.object.clone(), Ok(None))));
        let (baseline, now) = (Some(&Baseline::default()), self.now);
        let terms = LedgerInputs { playbook: &self.playbook, seen: &seen, is_undoing: false, now };
        let readings =
            self.symptoms.look(Some(&LedgerCheck::new(&self.ledger, terms).unwrap()), &seen).unwrap();
        let is_bad = |(gate, reading): &(BuiltIn, Reading)| {
            let mut tally = Tally::new(&Gates::default().0[*gate as usize]);
            tally.take(reading.clone(), baseline, now).verdict != GateVerdict::Pass
        };
        readings.into_iter().filter(is_bad).map(|(gate, _)| gate.into_str()).collect()
    }

    /// The same, once it has lasted.
    fn lasting(&mut self) -> Vec<&'static str> {
        self.after(0);
        self.after(5)
    }
}

#[test]
fn a_pod_counts_once_it_has_been_missed_for_a_while() {
    let mut scene = Scene::new();
    scene.make_unready("api", 0);
    scene.make_unready("aws-node", 0);
    assert_eq!([scene.after(0), scene.after(4)], [[""; 0]; 2]);
    assert_eq!(scene.after(1), ["workloads", "system-daemonsets"]);

    // The pods themselves say how long it has lasted, so a runner that starts now knows it too.
    scene.symptoms = Symptoms::default();
    assert_eq!(scene.after(0), ["workloads", "system-daemonsets"]);
}

#[test]
fn a_new_pod_has_its_time_to_start() {
    let mut scene = Scene::new();
    let now = scene.now;
    let pod = scene.make_unready("web", 0);
    (pod.born, pod.phase, pod.has_lost_ready) = (Some(now), PodPhase::Pending, false);
    assert_eq!([scene.lasting(), scene.after(4)], [[""; 0]; 2]);
    assert_eq!(scene.after(1), ["workloads", "pending-pods"]);
}

#[test]
fn deploys_scaling_and_old_problems_are_not_blamed() {
    let excuses: [fn(&mut Scene); 5] = [
        |scene| scene.pod("api", 0).revision = Revision::of(["another"]),
        |scene| scene.workload("api").desired -= 1,
        |scene| scene.ledger.step = LedgerStep::Wave(1),
        |scene| scene.before("api").ready -= 1,
        |scene| scene.ledger.owners.retain(|id, _| &*id.object.name != "api"),
    ];
    for excuse in excuses {
        let mut scene = Scene::new();
        scene.make_unready("api", 0).phase = PodPhase::Pending;
        excuse(&mut scene);
        assert_eq!(scene.lasting(), [""; 0]);
    }
}

#[test]
fn pods_that_are_never_created_are_missed_though_it_looks_like_a_rollout() {
    let mut scene = Scene::new();
    let gone = scene.make_unready("api", 0).id.clone();
    scene.workload("api").rolled_out = false;
    assert_eq!(scene.after(0), [""; 0]);
    scene.pods.remove(&gone);
    assert_eq!(scene.lasting(), ["workloads"]);
}

#[test]
fn a_node_that_is_booting_at_the_first_look_does_not_count() {
    let mut scene = Scene::new();
    let node = scene.nodes.values_mut().find(|node| !node.kind.drifts()).unwrap();
    (node.ready, node.born) = (false, Some(scene.now));
    scene.symptoms = Symptoms::default();
    assert_eq!([scene.after(0), scene.after(5)], [[""; 0]; 2]);
    assert_eq!(scene.after(2), ["not-ready-nodes"]);
}

#[test]
fn only_new_and_repeated_restarts_count() {
    let mut scene = Scene::new();
    scene.pod("api", 0).restarts = 40;
    scene.symptoms = Symptoms::default();
    scene.after(0);
    for (restarts, gates) in [(42, &[][..]), (43, &["restarts"])] {
        let now = scene.now;
        let pod = scene.pod("api", 0);
        (pod.restarts, pod.last_exit) = (restarts, Some(now));
        assert_eq!(scene.after(1), gates);
    }
    scene.before("api").is_unsteady = true;
    assert_eq!(scene.after(0), [""; 0]);
    scene.before("api").is_unsteady = false;
    assert_eq!(scene.after(5), [""; 0]);
}

#[test]
fn a_second_oom_kill_counts_unless_the_workload_had_them_before() {
    for had_them in [false, true] {
        let mut scene = Scene::new();
        scene.before("web").is_unsteady = had_them;
        let mut kill = || {
            let now = Some(scene.now);
            let pod = scene.pod("web", 0);
            (pod.last_exit, pod.oom_killed_at) = (now, now);
            scene.after(1)
        };
        assert_eq!(kill(), [""; 0]);
        assert_eq!(kill(), ["oom-kills"][..usize::from(!had_them)]);
        assert_eq!(scene.after(5), [""; 0]);
    }
}

#[test]
fn a_node_counts_unless_it_is_untouched_starting_leaving_or_was_not_ready_before() {
    type Excuse = fn(&mut Node, &mut Ledger);
    let cases: [(Excuse, &[&str]); 6] = [
        (|_, ledger| ledger.is_proved = true, &[]),
        (|_, _| {}, &["not-ready-nodes"]),
        (|node, _| node.deleting = true, &[]),
        (|node, _| node.unschedulable = true, &[]),
        (|node, _| _ = node.labels.remove("karpenter.sh/initialized"), &[]),
        (|node, ledger| _ = ledger.unready_nodes.insert(node.name.clone()), &[]),
    ];
    for (excuse, gates) in cases {
        let mut scene = Scene::new();
        let node = scene.nodes.values_mut().find(|node| node.kind.drifts()).unwrap();
        node.ready = false;
        excuse(node, &mut scene.ledger);
        assert_eq!(scene.lasting(), gates);
    }
}

#[test]
fn dns_may_lose_half_of_its_endpoints() {
    let mut scene = Scene::new();
    scene.make_unready("coredns", 0);
    scene.pod("coredns", 1).labels = Arc::default();
    assert_eq!(scene.after(0), [""; 0]);
    scene.make_unready("coredns", 1);
    assert_eq!(scene.after(0), ["dns-endpoints"]);
}

#[test]
fn the_api_server_may_be_as_slow_as_the_link_to_it_was() {
    let verdict = |before: f64, now: f64| {
        let (mut tally, at) =
            (Tally::new(&Gates::default().0[BuiltIn::ApiLatency as usize]), Timestamp::UNIX_EPOCH);
        tally.take(Reading::of(before), None, at);
        let gates = [(tally.settings.name.clone(), tally.state.baseline.unwrap())].into();
        tally.take(Reading::of(now), Some(&Baseline { gates, ..Baseline::default() }), at).verdict
    };
    let verdicts =
        [(20.0, 1900.0), (20.0, 2100.0), (900.0, 2600.0), (900.0, 2800.0)].map(|(a, b)| verdict(a, b));
    assert_eq!(verdicts, [GateVerdict::Pass, GateVerdict::Blip, GateVerdict::Pass, GateVerdict::Blip]);
}

#[test]
fn a_gate_that_flaps_fails_and_blips_far_apart_do_not() {
    let fails = |every: usize| {
        let mut tally = Tally::new(&Gates::default().0[0]);
        let reading = |number: usize| Reading::of(f64::from(number.is_multiple_of(every)));
        (0..100).any(|number| {
            tally.take(reading(number), None, Timestamp::UNIX_EPOCH).verdict == GateVerdict::Fail
        })
    };
    assert_eq!([2, 4, 5].map(fails), [true, true, false]);
}

#[test]
fn crashes_in_a_workload_that_nothing_has_moved_halt_the_run_unless_only_observed() {
    gated("", async |world, _| {
        world.playbook.bake = minutes(20);
        let crash =
            |hands: &world::Hands| hands.sim.inject(Fault::ContainerCrashes { image: "/web:".into() });
        world.on(|event| *event == Event::BakeStarted, crash);
        let stop = world.give(Command::RUN).await.halts(Reason::Failed);
        assert!(
            stop.message.contains("restarts") && stop.blockers[0].object.starts_with("default/web"),
            "{stop:#?}"
        );

        set_gates(world, "\n  built_in: {restarts: {observe_only: true}, workloads: {max: 1}}");
        world.on(|event| *event == Event::BakeEnded, world::Hands::halt);
        world.give(Command::RESUME).await.halts(Reason::Requested);
    });
}
