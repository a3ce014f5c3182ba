//! A lone replica is restarted elsewhere before its node is released, and a pod on Fargate is restarted in place.

use ekslift_model::k8s::{Marks, NodeKind, WorkloadKind, WorkloadRef};

use super::*;
use crate::journal::Approval;
use crate::ledger::tests::scene::id;

fn admin() -> WorkloadRef {
    id(WorkloadKind::Deployment, "shop/admin")
}

fn with_lone_replicas() -> Fixture {
    let mut f = Fixture::at(Phase::KarpenterDrift);
    f.world.scene.deployment("shop/admin", &[OLD]);
    f.world.scene.deployment("shop/report", &[OTHER_OLD]);
    f.approve();
    f
}

fn with_fargate() -> Fixture {
    let mut f = Fixture::at(Phase::NodeGroups);
    f.world.set_group(TO);
    let node = f.world.add_node("fargate", FROM);
    (node.kind, node.pool) = (NodeKind::Fargate, None);
    f.world.scene.deployment("shop/admin", &["fargate"]);
    f
}

const STEERED: Marks = Marks { taint: true, ..FENCED };

table! {
    lone_replica: f = with_lone_replicas();

    "its node is cordoned, and stays fenced during the restart" {} => [
        Rechecks, ResolvesImages, ReleasesCanary(names([OLD])),
        SetsMarks(vec![(OLD.into(), Marks { cordon: true, ..STEERED }), (OTHER_OLD.into(), STEERED)]),
        Restarts(vec![admin()])
    ]
    "with surge off, the node is released at once" { f.run.playbook.nodes.surge = None } => [
        Rechecks, ResolvesImages, ReleasesCanary(names([OLD])),
        marks([OTHER_OLD], STEERED), marks([OLD], Marks { taint: true, ..UNMARKED }), AndSoOn
    ]
}

table! {
    fargate: f = with_fargate();

    "the restart needs its own approval" {}
        => [Asks(Approval::Fargate)]
    "a ledger is taken before the restart" { f.grant(Approval::Fargate) }
        => [TakesLedger, Restarts(vec![admin()])]
}
