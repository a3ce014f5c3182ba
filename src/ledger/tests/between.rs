//! What a ledger learns before the next one is taken.

use super::*;

#[test]
fn a_pod_that_was_well_on_an_old_node_vouches_for_its_revision_after_it_has_gone() {
    for (node, restarts, whose) in [(OTHER_OLD, 0, Ami), (OTHER_OLD, 1, Owner), (OTHER_NEW, 0, Owner)] {
        let (mut scene, web) = after_a_wave();
        scene.ready(&web, NEW);
        let pod = scene.ready(&web, node);
        second_revision(pod);
        pod.restarts = restarts;
        let revision = pod.revision;
        scene.watch(|pod| pod.revision == revision);
        second_revision(scene.crashing(&web, NEW));
        assert_eq!(scene.whose(Moved), [whose], "{node}, {restarts}");
    }
}

#[test]
fn a_jobs_success_on_new_nodes_counts_after_its_pod_has_gone() {
    let mut scene = Scene::new();
    let job = id(WorkloadKind::Job, "backup");
    scene.ended(&job, OLD, true);
    scene.wave(OLD);
    (0..3).for_each(|_| scene.ended(&job, NEW, false));
    scene.ready(&job, NEW);
    scene.watch(|pod| pod.ready);
    assert_eq!(scene.whose(Moved), [Ami]);
    scene.ended(&job, NEW, true);
    scene.watch(|pod| pod.has_succeeded == Some(true));
    assert_eq!(scene.whose(Moved), NONE);
}

#[test]
fn an_update_is_not_proved_for_an_idle_workload_until_that_has_been_well_again() {
    for (has_returned, whose) in [(false, Update), (true, Owner)] {
        let mut scene = Scene::new();
        let worker = scene.deployment("worker", &[OTHER_OLD]);
        scene.update();
        scene.watch(|_| true);
        scene.prove();
        if has_returned {
            scene.ready(&worker, OTHER_OLD);
        }
        scene.wave(OLD);
        scene.pods.clear();
        scene.crashing(&worker, OTHER_OLD);
        assert_eq!(scene.whose(Moved), [whose]);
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
    assert_eq!(scene.whose(Moved), [Ami]);
}
