//! The control plane goes back only on approval, and only if EKS's conditions are met.

use super::*;

table! {
    decisions: f = Fixture::at(Phase::RollbackControlPlane);

    "it needs approval" {}
        => [asks(Phase::RollbackControlPlane)]
    "EKS is asked for the old minor" { f.approve() }
        => [TakesLedger, Sends(control_plane_change(TO, FROM))]
    "the fence comes off first" { f.approve().fence(true) }
        => [LiftsFence, marks([OLD, OTHER_OLD], UNMARKED), TakesLedger, Sends(control_plane_change(TO, FROM))]
    "after 7 days it is too late" { f.approve().pass(7 * 24 * 60) }
        => [stops_for(Reason::Blocked, "rollback-eligibility")]
    "a node on the new minor blocks" { f.approve().world.set_group(TO) }
        => [stops_for(Reason::Blocked, "rollback-eligibility")]
    "an add-on that does not support the old minor blocks" { f.approve().world.set_addon(TARGET) }
        => [stops_for(Reason::Blocked, "rollback-eligibility")]
    "a failed update halts" { f.send(UpdateStatus::Failed) }
        => [stops(Reason::ControlPlaneFailed, [Cause::UpdateFailed])]
    "once the old minor has settled, the add-on finishes its way back" {
        f.send(UpdateStatus::Successful).world.cluster.version = FROM;
        f.wait_out()
    } => [Settles, TakesLedger, Sends(addon_change(BRIDGE, ORIGINAL))]
}
