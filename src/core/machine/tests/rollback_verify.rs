//! A rollback that leaves something in its scope unwell or on the new version is incomplete, and halts.

use ekslift_model::k8s::NodeKind;

use super::*;

table! {
    decisions: f = Fixture::at(Phase::RollbackVerify);

    "a cluster that is back passes" {}
        => [Verifies, Completes(Phase::RollbackVerify)]
    "the run then closes as rolled back" { f.go().finish_phase() }
        => [Records(Event::Closing { outcome: Outcome::RolledBack, by: None }), Closes]
    "a failed gate only reports" { f.gate(GateVerdict::Fail) }
        => [Verifies, Completes(Phase::RollbackVerify)]
    "a group left on the new minor halts at once" { f.world.set_group(TO) }
        => [Verifies, stops_for(Reason::Failed, "node-versions")]
    "a degraded add-on gets time to recover" { f.world.addon.status = "DEGRADED".into() }
        => [waits(Timer::Stall, [Cause::Finding])]
    "an add-on that stays degraded halts" { f.world.addon.status = "DEGRADED".into(); f.wait_out() }
        => [Verifies, stops_for(Reason::Failed, "addons-ready")]
    "old Auto Mode nodes keep the run open and fenced" {
        f.fence(true).world.node(OLD).kind = NodeKind::AutoMode
    } => [Verifies, stops(Reason::Stalled, [Cause::ClassImages])]
}
