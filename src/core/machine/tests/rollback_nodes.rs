//! Unready pods leave the new nodes at once. The nodes then go in waves, and the managed groups last.

use ekslift_model::ObjectRef;
use ekslift_model::k8s::{LabelSelector, Marks, Pdb};

use super::*;

const CORDONED: Marks = Marks { cordon: true, ..FENCED };

/// Both pods of `web` crash on cordoned nodes, under a PDB that needs one.
fn deadlocked(f: &mut Fixture) -> &mut Fixture {
    f.world.pdbs.put(Pdb {
        id: ObjectRef::new("shop", "web"),
        selector: Some(LabelSelector::default()),
        allowed: 0,
        healthy: 0,
        needed: 1,
        expected: 2,
        always_evicts_unready: false,
    });
    f.crash_on(NEW).crash_on(OTHER_NEW).go()
}

fn answer(consent: bool) -> Event {
    Event::DeletionAnswered { consent, by: "ana".into() }
}

table! {
    decisions: f = Fixture::at(Phase::RollbackNodes);

    "with no new node, the fence comes off" { f.return_nodes().world.set_group(FROM) }
        => [LiftsFence, marks([OLD, OTHER_OLD], UNMARKED), Completes(Phase::RollbackNodes)]
    "every new node is cordoned, and then a wave goes with no canary" {} => [
        Records(Event::NewNodesCordoned), marks([NEW, OTHER_NEW], CORDONED), ReleasesWave(names([NEW])),
        marks([NEW], Marks { fence: false, ..CORDONED }), waits(Timer::Stall, [Cause::NotChosen])
    ]
    "the next wave follows with no soak" { f.go().replace(NEW, OLD, FROM) }
        => [EndsWave(WaveResult::Passed), ReleasesWave(names([OTHER_NEW])), AndSoOn]
    "only unready pods are evicted, before any wave" { f.crash_on(OTHER_NEW) }
        => [Records(Event::NewNodesCordoned), marks([NEW, OTHER_NEW], CORDONED), Evicts(names([OTHER_NEW]))]
    "a NotReady node that serves nothing loses its claim" { f.crash_on(NEW).world.node(NEW).ready = false }
        => [Records(Event::NewNodesCordoned), marks([NEW, OTHER_NEW], CORDONED), DeletesClaims(names([NEW]))]
    "deleting pods that a PDB holds needs consent" { deadlocked(&mut f) }
        => [AsksToDelete(names([NEW, OTHER_NEW]))]
    "with consent they are deleted" { deadlocked(&mut f).record(answer(true)) }
        => [DeletesPods(names([NEW, OTHER_NEW]))]
    "without consent the rollback halts" { deadlocked(&mut f).record(answer(false)) }
        => [stops(Reason::Stalled, [Cause::Pdb])]
    "the managed group goes back after Karpenter's nodes" { f.return_nodes() }
        => [TakesLedger, Sends(group_change(TO, FROM))]
}
