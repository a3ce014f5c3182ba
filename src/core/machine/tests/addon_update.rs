//! After the control plane, each add-on goes to its target, and every workload has to stay healthy.

use super::*;

fn updated(f: &mut Fixture) -> &mut Fixture {
    f.send(UpdateStatus::Successful).world.set_addon(TARGET);
    f
}

table! {
    decisions: f = Fixture::at(Phase::AddonUpdate);

    "an add-on on its target is left alone" { f.world.set_addon(TARGET) }
        => [Completes(Phase::AddonUpdate)]
    "an update needs approval" {}
        => [asks(Phase::AddonUpdate)]
    "the add-on goes to the catalogue's default" { f.approve() }
        => [Rechecks, TakesLedger, Sends(addon_change(BRIDGE, TARGET))]
    "a gate that cannot be read holds the update" { f.approve().gate(GateVerdict::Unknown) }
        => [Rechecks, TakesLedger, waits(Timer::Gates, [Cause::Gate])]
    "someone else's update ends first" { f.world.addon.status = "UPDATING".into() }
        => [waits(Timer::Update, [Cause::UpdateRunning])]
    "an update that outlasts its limit is a stall" { f.send(UpdateStatus::InProgress).wait_out() }
        => [stops(Reason::Stalled, [])]
    "a success counts only once EKS shows the version" { f.send(UpdateStatus::Successful) }
        => [SeesSuccess, waits(Timer::Stall, [Cause::UpdateRunning])]
    "an update soaks" { updated(&mut f) }
        => [SeesSuccess, Soaks, waits(Timer::Soak, [])]
    "the phase ends after the soak" { updated(&mut f).wait_out() }
        => [Settles, Completes(Phase::AddonUpdate)]
    "a workload whose pods all crash halts at once" { updated(&mut f).crash_on(OLD).crash_on(OTHER_OLD) }
        => [SeesSuccess, stops(Reason::Failed, [Cause::Pod])]
}
