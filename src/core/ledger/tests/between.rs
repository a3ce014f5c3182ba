//! What a ledger learns before the next one is taken.

use ekslift_model::k8s::{PodPhase, Revision, WorkloadKind};

use super::scene::{NEW, OLD, OTHER_NEW, OTHER_OLD, Scene, id};
use super::{NONE, after_a_wave, second_revision};
use crate::ledger::Blame::{Ami, Nobody, Owner, Update};
use crate::ledger::Reach::{Moved, Updated};

#[test]
fn a_pod_that_was_well_on_an_old_node_vouches_for_its_revision_after_it_has_gone() {
    for (node, restarts, blame) in [(OTHER_OLD, 0, Ami), (OTHER_OLD, 1, Owner), (OTHER_NEW, 0, Owner)] {
        let (mut scene, web) = after_a_wave();
        scene.ready(&web, NEW);
        let pod = scene.ready(&web, node);
        second_revision(pod);
        pod.restarts = restarts;
        let revision = pod.revision;
        scene.watch(|pod| pod.revision == revision);
        second_revision(scene.crashing(&web, NEW));
        assert_eq!(scene.blame(Moved), [blame], "{node}, {restarts}");
    }
}

#[test]
fn a_jobs_success_on_new_nodes_counts_after_its_pod_has_gone() {
    let mut scene = Scene::new();
    let job = id(WorkloadKind::Job, "backup");
    scene.ended(&job, OLD, true);
    scene.wave(OLD);
    (0..3).for_each(|_| scene.ended(&job, NEW, false));
    let stopped = scene.starting(&job, NEW);
    (stopped.phase, stopped.has_succeeded, stopped.deleting) = (PodPhase::Finished, Some(true), true);
    scene.watch(|pod| pod.deleting);
    assert_eq!(scene.blame(Moved), [Ami]);
    scene.ended(&job, NEW, true);
    scene.watch(|pod| pod.has_succeeded == Some(true));
    assert_eq!(scene.blame(Moved), NONE);
}

#[test]
fn an_update_is_not_proved_for_an_idle_workload_until_that_has_been_well_again() {
    for (has_returned, blame) in [(false, Update), (true, Owner)] {
        let mut scene = Scene::new();
        let worker = scene.deployment("worker", &[OTHER_OLD]);
        scene.update();
        scene.watch(|_| true);
        scene.prove();
        if has_returned {
            scene.ready(&worker, OTHER_OLD);
            scene.pass(1).watch(|_| false);
            scene.pods.clear();
        }
        scene.wave(OLD);
        scene.pods.clear();
        scene.crashing(&worker, OTHER_OLD);
        assert_eq!(scene.blame(Moved), [blame]);
    }
}

#[test]
fn the_revision_of_our_restart_is_remembered_though_it_never_served() {
    let mut scene = Scene::new();
    let solo = scene.deployment("solo", &[OTHER_OLD]);
    scene.update();
    scene.ledger.as_mut().unwrap().owners.get_mut(&solo).unwrap().is_restarted = true;
    second_revision(scene.pass(1).starting(&solo, NEW));
    scene.watch(|_| false);
    scene.pods.pop();
    scene.wave(OLD);
    second_revision(scene.crashing(&solo, NEW));
    assert_eq!(scene.blame(Moved), [Ami]);
}

#[test]
fn a_deploy_after_our_restart_is_its_owners_even_once_it_has_been_undone() {
    let mut scene = Scene::new();
    let solo = scene.deployment("solo", &[OTHER_OLD]);
    scene.update();
    let images = scene.workload(&solo).images();
    let entry = scene.ledger.as_mut().unwrap().owners.get_mut(&solo).unwrap();
    (entry.is_restarted, entry.images) = (true, Some(Revision::of(["before the deploy"])));
    second_revision(scene.pass(1).crashing(&solo, NEW));
    scene.watch(|_| false);
    scene.ledger.as_mut().unwrap().owners.get_mut(&solo).unwrap().images = images;
    scene.watch(|_| false);
    assert_eq!(scene.blame(Moved), [Owner]);
}

#[test]
fn a_failure_on_an_old_node_outweighs_a_pod_that_ended_well_there() {
    for is_failure_first in [false, true] {
        let (mut scene, web) = after_a_wave();
        scene.ready(&web, NEW);
        for is_failure in [is_failure_first, !is_failure_first] {
            second_revision(if is_failure {
                scene.crashing(&web, OTHER_OLD)
            } else {
                scene.ready(&web, OTHER_OLD)
            });
            scene.watch(|_| false);
            scene.watch(|pod| pod.revision != Revision::of(["1"]));
        }
        second_revision(scene.crashing(&web, NEW));
        assert_eq!(scene.blame(Moved), [Owner]);
    }
}

#[test]
fn a_job_is_vouched_for_by_a_success_and_not_by_a_pod_that_was_stopped() {
    for (has_succeeded, blame) in [(true, Ami), (false, Owner)] {
        let (mut scene, job) = (Scene::new(), id(WorkloadKind::Job, "backup"));
        scene.wave(OLD);
        if has_succeeded {
            scene.ended(&job, OTHER_OLD, true);
        } else {
            scene.ready(&job, OTHER_OLD);
        }
        scene.watch(|_| true);
        (0..3).for_each(|_| scene.ended(&job, NEW, false));
        assert_eq!(scene.blame(Moved), [blame]);
    }
}

#[test]
fn a_slow_starter_that_came_up_between_ledgers_keeps_its_time_to_start() {
    for staying in [0, 1] {
        let mut scene = Scene::new();
        let search = scene.deployment("search", &[]);
        scene.update();
        (0..=staying).for_each(|_| scene.ready(&search, OTHER_OLD).seconds_to_start = 20 * 60);
        let first = scene.pods[0].id.clone();
        scene.watch(|pod| pod.id == first);
        scene.wave(OLD);
        scene.starting(&search, NEW);
        assert_eq!(scene.pass(25).blame(Moved), [Nobody]);
        assert_eq!(scene.pass(20).blame(Moved), [Ami]);
    }
}

#[test]
fn a_workload_that_was_failing_when_it_was_scaled_to_zero_is_not_blamed_on_an_update() {
    let mut scene = Scene::new();
    let worker = scene.deployment("worker", &[OTHER_OLD]);
    scene.update();
    scene.prove();
    scene.break_on(&worker, OTHER_OLD);
    scene.update();
    scene.watch(|_| true);
    scene.update();
    scene.watch(|_| false);
    scene.crashing(&worker, OTHER_OLD);
    assert_eq!(scene.blame(Updated), [Owner]);
}
