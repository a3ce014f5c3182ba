//! The ledger's four conditions, and each rule for who is to blame for a problem.

mod between;
pub(crate) mod scene;

use std::collections::BTreeMap;

use ekslift_model::aws::{Balancer, HostName, Target, TargetGroup, TargetState};
use ekslift_model::k8s::{
    LoadBalancerSource, LoadBalancerSourceKind, OwnerScale, Pod, PodEvent, PodPhase, Revision, WorkloadKind,
    WorkloadRef,
};
use ekslift_model::{BalancerArn, NodeName, ObjectRef};

use self::scene::{NEW, OLD, OTHER_NEW, OTHER_OLD, Scene, database, id};
use super::Blame::{Ami, Move, Nobody, Owner, Update};
use super::Reach::{Moved, NewNodes, Outcome, Updated};
use super::{Blame, Symptom};
use crate::journal::{Baseline, Ledger, WorkloadBaseline};

const NONE: [Blame; 0] = [];

/// `web` has a pod on each old node, and the first of those has been drained.
fn after_a_wave() -> (Scene, WorkloadRef) {
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OLD, OTHER_OLD]);
    scene.wave(OLD);
    (scene, web)
}

fn second_revision(pod: &mut Pod) {
    pod.revision = Revision::of(["2"]);
}

#[test]
fn a_moved_pod_is_missed_until_it_is_ready_again() {
    let (mut scene, web) = after_a_wave();
    assert_eq!(scene.problems(Moved), [("web".into(), Move, Symptom::Unmade(1))]);
    scene.starting(&web, NEW);
    assert_eq!(scene.problems(Moved), [("web".into(), Nobody, Symptom::Starting)]);
    scene.pods.last_mut().unwrap().ready = true;
    assert_eq!(scene.blame(Moved), NONE);
}

#[test]
fn a_sibling_that_was_failing_before_does_not_stand_in_for_a_moved_pod() {
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OLD, OTHER_OLD, OTHER_OLD]);
    scene.crashing(&web, OTHER_OLD);
    scene.workload(&web).desired = 4;
    scene.wave(OLD);
    assert_eq!(scene.problems(Moved)[0], ("web".into(), Move, Symptom::Unmade(1)));
    let was_ready_for_a_moment = Some(scene.pass(5).now);
    scene.pods.last_mut().unwrap().since = was_ready_for_a_moment;
    assert_eq!(scene.problems(Moved)[0], ("web".into(), Move, Symptom::Unmade(1)));
    scene.ready(&web, NEW);
    assert_eq!(scene.blame(Moved), [Owner]);
}

#[test]
fn an_owner_that_has_all_the_pods_it_wants_lacks_none() {
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OLD, OTHER_OLD]);
    second_revision(scene.crashing(&web, OTHER_OLD));
    scene.wave(OLD);
    assert_eq!(scene.problems(Moved), [("web".into(), Owner, Symptom::Crashes)]);
}

#[test]
fn an_operator_may_take_away_a_pod_once_the_moved_one_has_returned() {
    let mut scene = Scene::new();
    let db = scene.owner(WorkloadKind::Other, "db", &[OLD, OTHER_OLD, OTHER_OLD]);
    scene.crashing(&db, OTHER_OLD);
    scene.wave(OLD);
    scene.ready(&db, NEW);
    scene.pods.remove(0);
    assert_eq!(scene.blame(Moved), [Owner]);
}

#[test]
fn a_member_that_fails_on_an_old_node_does_not_hide_a_moved_one_that_never_returns() {
    let mut scene = Scene::new();
    let queue = scene.owner(WorkloadKind::StatefulSet, "queue", &[OLD, OTHER_OLD, OTHER_NEW]);
    scene.wave(OLD);
    scene.pass(1).break_on(&queue, OTHER_OLD);
    assert_eq!(scene.problems(Moved)[0], ("queue".into(), Nobody, Symptom::Unmade(1)));
    scene.is_undoing = true;
    assert_eq!(scene.blame(Moved), [Owner]);
}

#[test]
fn an_owner_that_scales_down_or_is_deleted_is_owed_nothing() {
    let (mut scene, web) = after_a_wave();
    scene.workload(&web).desired = 1;
    assert_eq!(scene.blame(Moved), NONE);
    (scene.workloads, scene.pods) = (Vec::new(), Vec::new());
    assert_eq!(scene.blame(Moved), NONE);
}

#[test]
fn what_an_operator_wants_comes_from_its_object_and_never_from_its_pods() {
    use OwnerScale::*;
    for (before, after, blame) in [
        (Unreadable, Unreadable, &[Move][..]),
        (Wants(2), Wants(2), &[Move]),
        (Wants(2), Wants(1), &[]),
        (Wants(2), Unreadable, &[Move]),
        (Untold, Missing, &[]),
        // An owner that was never found is not known to be deleted.
        (Missing, Missing, &[Move]),
    ] {
        let mut scene = Scene::new();
        let key = (database(), scene.owner(WorkloadKind::Other, "pg", &[OLD, OTHER_OLD]).object);
        scene.rest.owner_scale.insert(key.clone(), Ok(before));
        scene.wave(OLD);
        scene.rest.owner_scale.insert(key, Ok(after));
        assert_eq!(scene.blame(Moved), blame, "{before:?}, then {after:?}");
    }
}

#[test]
fn an_unread_operator_may_take_away_pods_that_were_not_moved() {
    let mut scene = Scene::new();
    let pg = scene.owner(WorkloadKind::Other, "pg", &[OLD, OTHER_OLD]);
    scene.wave(OLD);
    scene.pods.clear();
    assert_eq!(scene.blame(Moved), [Move]);
    scene.ready(&pg, NEW);
    assert_eq!(scene.blame(Moved), NONE);
}

#[test]
fn a_scale_up_does_not_hide_a_failure_on_new_nodes() {
    let (mut scene, web) = after_a_wave();
    scene.workload(&web).desired = 4;
    (0..2).for_each(|_| _ = scene.ready(&web, OTHER_OLD));
    scene.crashing(&web, NEW);
    assert_eq!(scene.problems(Moved), [("web".into(), Ami, Symptom::Crashes)]);
}

#[test]
fn a_workload_born_since_the_ledger_counts_once_it_has_run_on_an_old_node() {
    let (mut scene, web) = after_a_wave();
    scene.ready(&web, NEW);
    let cart = scene.deployment("cart", &[]);
    scene.crashing(&cart, NEW);
    assert_eq!(scene.blame(Moved), [Owner]);
    scene.ready(&cart, OTHER_OLD);
    assert_eq!(scene.blame(Moved), [Ami]);
}

#[test]
fn a_revision_is_remembered_after_its_last_old_pod_has_gone() {
    let (mut scene, web) = after_a_wave();
    scene.ready(&web, NEW);
    scene.prove();
    scene.wave(OTHER_OLD);
    scene.ready(&web, OTHER_NEW);
    scene.prove();
    scene.update();
    scene.prove();
    scene.break_on(&web, NEW);
    assert_eq!(scene.blame(NewNodes), [Ami]);
}

#[test]
fn a_new_revision_that_fails_is_its_owners() {
    for nodes in [&[NEW][..], &[NEW, OTHER_OLD]] {
        let (mut scene, web) = after_a_wave();
        scene.ready(&web, NEW);
        nodes.iter().for_each(|node| second_revision(scene.crashing(&web, node)));
        assert_eq!(scene.blame(Moved), vec![Owner; nodes.len()]);
    }
}

#[test]
fn new_workloads_that_fail_across_namespaces_have_the_nodes_in_common() {
    for (second, blame) in [("shop/cart", Owner), ("bank/cart", Ami)] {
        let mut scene = Scene::new();
        scene.wave(OLD);
        for name in ["shop/till", second] {
            let owner = scene.deployment(name, &[]);
            scene.crashing(&owner, NEW);
        }
        assert_eq!(scene.blame(Moved), [blame; 2]);
        // With as many healthy owners on the new nodes, the AMI is not to blame.
        for name in ["a", "b"] {
            scene.deployment(name, &[NEW]);
        }
        assert_eq!(scene.blame(Moved), [Owner; 2]);
    }
}

#[test]
fn bad_deploys_that_reach_a_new_node_first_are_not_blamed_on_it_while_known_pods_start() {
    let mut scene = Scene::new();
    let moved = ["web", "api"].map(|name| scene.deployment(name, &[OLD]));
    scene.wave(OLD);
    for (known, name) in moved.iter().zip(["shop/a", "bank/b"]) {
        scene.starting(known, NEW);
        let new = scene.deployment(name, &[]);
        scene.crashing(&new, NEW);
    }
    assert_eq!(scene.blame(Moved), [Nobody, Nobody, Owner, Owner]);
    assert_eq!(scene.pass(2).blame(Moved), [Ami, Ami, Nobody, Nobody]);
}

#[test]
fn a_pod_that_its_team_replaces_on_an_old_node_is_its_owners_if_no_step_moved_it() {
    let mut scene = Scene::new();
    let shop = scene.deployment("shop", &[OTHER_OLD, OTHER_OLD]);
    scene.wave(OLD);
    scene.prove();
    let first = scene.pods[0].id.clone();
    scene.watch(|pod| pod.id == first);
    scene.pass(1).crashing(&shop, OTHER_OLD);
    assert_eq!(scene.blame(Outcome), [Owner]);
}

#[test]
fn what_fails_on_old_nodes_too_is_its_owners() {
    let (mut scene, web) = after_a_wave();
    scene.ready(&web, NEW);
    scene.break_on(&web, OTHER_OLD);
    assert_eq!(scene.blame(Moved), [Owner]);
    scene.break_on(&web, NEW);
    assert_eq!(scene.blame(Moved), [Owner; 2]);
}

#[test]
fn one_bad_old_pod_does_not_excuse_the_new_nodes() {
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OLD, OTHER_OLD, OTHER_OLD]);
    scene.crashing(&web, OTHER_OLD);
    scene.wave(OLD);
    scene.crashing(&web, NEW);
    assert_eq!(scene.blame(Moved), [Ami, Owner]);
}

#[test]
fn a_pod_that_failed_before_it_was_moved_may_go_on_failing() {
    let mut scene = Scene::new();
    let db = scene.owner(WorkloadKind::StatefulSet, "db", &[OTHER_OLD, OTHER_OLD]);
    scene.crashing(&db, OLD);
    scene.wave(OLD);
    scene.crashing(&db, NEW);
    assert_eq!(scene.blame(Moved), [Owner]);
    scene.prove();
    scene.wave(OTHER_OLD);
    (0..2).for_each(|_| _ = scene.ready(&db, NEW));
    assert_eq!(scene.blame(Moved), [Owner]);
}

#[test]
fn a_failure_on_a_new_node_is_not_excused_by_the_next_ledger() {
    let (mut scene, web) = after_a_wave();
    scene.crashing(&web, NEW);
    scene.update();
    assert_eq!(scene.blame(NewNodes), [Ami]);
}

#[test]
fn what_a_move_brings_out_does_not_blame_the_ami() {
    let (mut scene, web) = after_a_wave();
    scene.starting(&web, NEW).trouble = Some("ImagePullBackOff".into());
    assert_eq!(scene.blame(Moved), [Nobody]);
    assert_eq!(scene.pass(10).problems(Moved), [("web".into(), Move, Symptom::MissingDependency)]);

    // Any new pod of the workload fails, on an old node as well.
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OLD, OLD, OTHER_OLD]);
    scene.wave(OLD);
    for node in [NEW, OTHER_OLD] {
        scene.crashing(&web, node);
    }
    assert_eq!(scene.blame(Moved), [Move; 2]);
}

#[test]
fn a_peer_that_falls_ill_after_the_moved_pod_does_not_excuse_it() {
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OLD, OTHER_OLD]);
    scene.wave(OLD);
    scene.starting(&web, NEW);
    scene.pass(2).break_on(&web, OTHER_OLD);
    assert_eq!(scene.pass(8).blame(Moved)[0], Ami);
}

#[test]
fn a_slow_starter_has_twice_the_time_that_it_took_on_old_nodes() {
    for (seconds_to_start, minutes_due) in [(5, 10), (15 * 60, 30), (3 * 24 * 3600, 10)] {
        let mut scene = Scene::new();
        let web = scene.deployment("web", &[OLD, OTHER_OLD]);
        // The second pod was briefly unready, an hour after its start.
        (scene.pods[0].seconds_to_start, scene.pods[1].seconds_to_start) =
            (seconds_to_start, seconds_to_start.max(3600));
        scene.wave(OLD);
        scene.starting(&web, NEW);
        assert_eq!(scene.pass(minutes_due - 1).blame(Moved), [Nobody]);
        assert_eq!(scene.pass(1).problems(Moved), [("web".into(), Ami, Symptom::NeverReady)]);
    }
}

#[test]
fn only_an_event_tells_a_long_image_pull_from_a_sandbox_that_fails() {
    for (is_warning, reason, blame) in [
        (false, "Pulling", Nobody),
        (true, "FailedScheduling", Nobody),
        (true, "FailedMount", Move),
        (true, "FailedCreatePodSandBox", Ami),
    ] {
        let (mut scene, web) = after_a_wave();
        let pod = scene.starting(&web, NEW);
        pod.phase = PodPhase::Pending;
        let (pod, event) = (
            pod.id.clone(),
            PodEvent { at: None, is_warning, reason: reason.into(), message: String::new() },
        );
        scene.rest.pod_events.insert(pod, Ok(Some(vec![event])));
        assert_eq!(scene.pass(10).blame(Moved), [blame], "{reason}");
        assert_ne!(scene.pass(80).blame(Moved), [Nobody], "{reason}");
    }
}

#[test]
fn a_member_that_is_stopping_within_its_grace_is_waited_for() {
    let mut scene = Scene::new();
    let db = scene.owner(WorkloadKind::StatefulSet, "db", &[OLD, OTHER_OLD]);
    scene.update();
    let end = scene.now + std::time::Duration::from_mins(60);
    (scene.pods[0].deleting, scene.pods[0].stops_by) = (true, Some(end));
    assert_eq!(scene.pass(59).problems(Updated), [(db.object.name.to_string(), Nobody, Symptom::Stopping)]);
    assert_eq!(scene.pass(1).blame(Updated), [Update]);
}

#[test]
fn a_job_fails_on_new_nodes_only_if_it_does_so_often_and_never_works_there() {
    let mut scene = Scene::new();
    let job = id(WorkloadKind::Job, "backup");
    scene.ended(&job, OLD, true);
    scene.wave(OLD);
    (0..2).for_each(|_| scene.ended(&job, NEW, false));
    assert_eq!(scene.blame(Moved), NONE);
    scene.ended(&job, NEW, false);
    assert_eq!(scene.problems(Moved), [("backup".into(), Ami, Symptom::JobFails(3))]);
    scene.ended(&job, OTHER_NEW, true);
    assert_eq!(scene.blame(Moved), NONE);
}

#[test]
fn a_daemon_set_pod_that_crashes_or_has_no_node_is_missing_from_its_new_node() {
    let mut scene = Scene::new();
    let agent = scene.owner(WorkloadKind::DaemonSet, "agent", &[OLD, OTHER_OLD]);
    scene.wave(OLD);
    scene.unplaced(&agent).meant_for = Some(NodeName::new(NEW));
    assert_eq!(scene.blame(Moved), [Nobody]);
    assert_eq!(scene.pass(10).problems(Moved), [("agent".into(), Move, Symptom::Unplaced)]);
    scene.pods.pop();
    scene.crashing(&agent, NEW);
    assert_eq!(scene.blame(Moved), [Ami]);
    scene.pods.pop();
    let born = Some(scene.now);
    scene.nodes.get_mut(NEW).unwrap().born = born;
    assert_eq!(scene.problems(Moved), [("agent".into(), Move, Symptom::Unmade(1))]);
}

#[test]
fn an_update_answers_for_any_workload_that_has_no_change_of_its_own() {
    let mut scene = Scene::new();
    let (web, cart) = (scene.deployment("web", &[OLD, OLD]), scene.deployment("cart", &[OLD]));
    scene.update();
    scene.break_on(&web, OLD);
    assert_eq!(scene.blame(Updated), [Update; 2], "with no pod left, there is no waiting");
    (scene.pods[0].ready, scene.pods[0].trouble) = (true, None);
    scene.pods.pop();
    second_revision(scene.crashing(&cart, OLD));
    assert_eq!(scene.blame(Updated), [Nobody, Owner]);
    assert_eq!(scene.pass(5).problems(Updated)[0], ("web".into(), Update, Symptom::Crashes));
    assert_eq!(scene.blame(Moved), [Owner; 2]);
}

#[test]
fn an_add_ons_new_revision_is_the_updates_own() {
    let mut scene = Scene::new();
    let dns = scene.deployment("kube-system/coredns", &[OLD, OTHER_OLD]);
    scene.update();
    scene.pods.pop();
    second_revision(scene.crashing(&dns, OLD));
    assert_eq!(scene.pass(5).blame(Updated), [Update]);
}

#[test]
fn a_restart_of_ours_makes_no_new_revision() {
    let mut scene = Scene::new();
    let login = scene.deployment("login", &[OLD]);
    scene.update();
    second_revision(scene.crashing(&login, NEW));
    assert_eq!(scene.blame(NewNodes), [Owner]);
    scene.ledger.as_mut().unwrap().owners.get_mut(&login).unwrap().is_restarted = true;
    assert_eq!(scene.blame(NewNodes), [Ami]);
}

#[test]
fn what_an_unproved_step_lost_is_still_owed_after_the_rollback() {
    let (mut scene, _) = after_a_wave();
    scene.is_undoing = true;
    scene.wave(NEW);
    assert_eq!(scene.blame(Moved), NONE);
    scene.prove();
    assert_eq!(scene.problems(Outcome), [("web".into(), Move, Symptom::Unmade(1))]);
}

#[test]
fn a_baseline_stands_in_for_the_ledger_that_an_earlier_release_did_not_keep() {
    let (mut scene, web) = after_a_wave();
    let workloads = [(web.clone(), WorkloadBaseline { desired: 2, ready: 2, restarting: false })].into();
    scene.ledger = Some(Ledger::of_baseline(&Baseline { workloads, ..Baseline::default() }));
    assert_eq!(scene.blame(Moved), [Move]);
    scene.crashing(&web, NEW);
    assert_eq!(scene.blame(Moved), [Ami]);
}

/// Makes these pods, by their place in the scene, the healthy targets of an Ingress's balancer.
fn register(scene: &mut Scene, pods: &[usize]) {
    let (id, host, arn) = (
        ObjectRef::new("default", "web"),
        HostName::new("k8s-web.eu-west-1.elb.amazonaws.com"),
        BalancerArn::new("arn"),
    );
    let target = |index: &usize| Target {
        id: scene.pods[*index].address.unwrap().to_string(),
        state: TargetState::Healthy,
        reason: None,
    };
    let group =
        TargetGroup { name: "web".into(), of_nodes: false, targets: pods.iter().map(target).collect() };
    let entrance = LoadBalancerSource {
        id: id.clone(),
        kind: LoadBalancerSourceKind::Ingress,
        stack: String::new(),
        asks_aws: true,
        address: Some(host.clone()),
        names: Vec::new(),
    };
    scene.rest.ingresses = Some(Ok([(id, entrance)].into()));
    scene.rest.balancers = Some(Ok(vec![Balancer {
        arn: arn.clone(),
        name: "web".into(),
        host,
        state: "active".into(),
        stack: None,
    }]));
    scene.rest.target_groups.insert([arn.clone()].into(), Ok(BTreeMap::from([(arn, vec![group])])));
}

#[test]
fn a_moved_pod_has_to_become_a_healthy_target() {
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OLD, OTHER_OLD]);
    register(&mut scene, &[0, 1]);
    scene.wave(OLD);
    scene.ready(&web, NEW);
    register(&mut scene, &[0]);
    assert_eq!(scene.blame(Moved), [Nobody]);
    let symptom = Symptom::NoTarget { group: "web".into(), state: "not registered", is_first_try: true };
    assert_eq!(scene.pass(10).problems(Moved), [("web".into(), Move, symptom)]);
    register(&mut scene, &[0, 1]);
    assert_eq!(scene.blame(Moved), NONE);
}

#[test]
fn one_failed_health_check_of_a_moved_pod_is_not_yet_past_doubt() {
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OLD, OTHER_OLD]);
    register(&mut scene, &[0, 1]);
    scene.wave(OLD);
    scene.ready(&web, NEW);
    register(&mut scene, &[0]);
    assert_eq!(scene.pass(10).firm_harms(Moved), 1);
    register(&mut scene, &[0, 1]);
    let mut groups = scene.rest.target_groups.values_mut().flatten().flat_map(|it| it.values_mut()).flatten();
    groups.next().unwrap().targets[1].state = TargetState::Unhealthy;
    assert_eq!((scene.blame(Moved), scene.firm_harms(Moved)), (vec![Ami], 0));
}

#[test]
fn a_service_that_is_switched_to_another_workload_owes_the_first_no_targets() {
    let mut scene = Scene::new();
    let blue = scene.deployment("blue", &[OLD]);
    scene.deployment("green", &[OTHER_OLD]);
    register(&mut scene, &[0]);
    scene.wave(OLD);
    scene.ready(&blue, NEW);
    register(&mut scene, &[]);
    assert_eq!(scene.pass(10).blame(Moved), [Move]);
    register(&mut scene, &[0]);
    assert_eq!(scene.blame(Moved), NONE);
}

#[test]
fn a_workload_that_returns_from_zero_has_to_become_a_target_again() {
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OTHER_OLD]);
    register(&mut scene, &[0]);
    scene.update();
    scene.prove();
    scene.pods.clear();
    register(&mut scene, &[]);
    scene.wave(OLD);
    scene.ready(&web, NEW);
    assert_eq!(scene.pass(10).blame(Moved), [Move]);
}

#[test]
fn a_pod_is_a_first_try_until_a_sibling_on_a_new_node_is_a_target() {
    let mut scene = Scene::new();
    let web = scene.deployment("web", &[OTHER_OLD]);
    register(&mut scene, &[0]);
    scene.wave(OLD);
    scene.ready(&web, NEW);
    scene.ready(&web, OTHER_NEW);
    let no_target = |is_first_try| {
        let symptom = Symptom::NoTarget { group: "web".into(), state: "not registered", is_first_try };
        ("web".to_owned(), Nobody, symptom)
    };
    assert_eq!(scene.problems(Outcome), [no_target(true), no_target(true)]);
    register(&mut scene, &[0, 1]);
    assert_eq!(scene.problems(Outcome), [no_target(false)]);
}

#[test]
fn where_only_a_primary_is_a_target_its_replicas_need_not_be() {
    let mut scene = Scene::new();
    let db = scene.owner(WorkloadKind::StatefulSet, "db", &[OLD, OTHER_OLD]);
    register(&mut scene, &[0]);
    scene.wave(OLD);
    scene.ready(&db, NEW);
    register(&mut scene, &[]);
    assert_eq!(scene.pass(10).blame(Moved), [Move]);
    register(&mut scene, &[0]);
    assert_eq!(scene.blame(Moved), NONE);
}
