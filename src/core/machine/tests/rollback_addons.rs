//! Each add-on goes as far back as the running control plane allows.

use super::*;

table! {
    decisions: f = Fixture::at(Phase::RollbackAddons);

    "an add-on on its bridge version stays there" { f.world.set_addon(BRIDGE) }
        => [Completes(Phase::RollbackAddons)]
    "on the new control plane it returns to the bridge, with no approval" {}
        => [TakesLedger, Sends(addon_change(TARGET, BRIDGE))]
    "a failed gate does not hold it up" { f.gate(GateVerdict::Fail) }
        => [TakesLedger, Sends(addon_change(TARGET, BRIDGE))]
    "an update does not soak" { f.send(UpdateStatus::Successful).world.set_addon(BRIDGE) }
        => [SeesSuccess, Settles, Completes(Phase::RollbackAddons)]
    "a failed update halts" { f.send(UpdateStatus::Failed) }
        => [stops(Reason::Failed, [Cause::UpdateFailed])]
}

table! {
    before_the_control_plane_has_moved: f = Fixture::at(Phase::ControlPlane);

    "it returns to its original version" { f.roll_back(Scope::Addons).skip_to(Phase::RollbackAddons) }
        => [TakesLedger, Sends(addon_change(BRIDGE, ORIGINAL))]
}
