//! Before the control plane moves, each add-on goes to a version that supports both minors.

use super::*;

table! {
    decisions: f = Fixture::at(Phase::AddonCompat);

    "an add-on that supports both minors is left alone" { f.world.set_addon(BRIDGE) }
        => [Completes(Phase::AddonCompat)]
    "there is nothing to do once the control plane has moved" { f.world.cluster.version = TO }
        => [Completes(Phase::AddonCompat)]
    "an update needs approval" {}
        => [asks(Phase::AddonCompat)]
    "the checks and the ledger come before the update" { f.approve() }
        => [Rechecks, TakesLedger, Sends(addon_change(ORIGINAL, BRIDGE))]
    "nothing starts after the time limit" { f.run_out_of_time() }
        => [stops(Reason::TimeLimit, [])]
    "an add-on with no version for both minors blocks" {
        f.world.catalogue.versions.get_mut(&FROM).unwrap().pop_last()
    } => [stops_for(Reason::Blocked, "addon-compatibility")]
    "an update whose reply was lost is adopted, and not sent twice" {
        f.approve().go().list(addon_change(ORIGINAL, BRIDGE), UpdateStatus::InProgress)
    } => [Adopts, waits(Timer::Update, [])]
    "an intent that never reached EKS is sent again, and an older update is not taken for it" {
        f.list(addon_change(ORIGINAL, BRIDGE), UpdateStatus::Failed);
        f.pass(5).approve().go()
    } => [Sends(addon_change(ORIGINAL, BRIDGE))]
    "a failed update halts" { f.send(UpdateStatus::Failed) }
        => [stops(Reason::Failed, [Cause::UpdateFailed])]
}
