//! The control plane moves only when nothing blocks, every add-on supports both minors, and the fence is up.

use super::*;

table! {
    decisions: f = Fixture::at(Phase::ControlPlane);

    "even the fence needs approval" {}
        => [asks(Phase::ControlPlane)]
    "the approval does not outlast a pause" { f.approve().stop(Reason::TimeLimit).go().resume(false) }
        => [asks(Phase::ControlPlane)]
    "the nodes are fenced and the images held before the update" { f.approve() } => [
        RaisesFence, marks([OLD, OTHER_OLD], FENCED), Remembers, Selects(old_ami_pin()), TakesLedger,
        Sends(control_plane_change(FROM, TO))
    ]
    "the update needs a fresh read" { f.approve().fence(true).world.is_fresh = false }
        => [Reads(Query::Fresh)]
    "a disruption under way finishes first" { f.approve().fence(true).world.node(OLD).chosen = true }
        => [waits(Timer::Stall, [Cause::Disruption])]
    "an add-on that was put back blocks" { f.world.set_addon(ORIGINAL); f.approve().wait_out() }
        => [stops(Reason::Blocked, [Cause::ChangedElsewhere])]
    "an update whose reply was lost is adopted, and not sent twice" {
        f.approve().go().list(control_plane_change(FROM, TO), UpdateStatus::InProgress)
    } => [Adopts, waits(Timer::Update, [])]
    "a failed gate waits for the update to end" { f.send(UpdateStatus::InProgress).gate(GateVerdict::Fail) }
        => [waits(Timer::Update, [])]
    "a failed update halts" { f.send(UpdateStatus::Failed) }
        => [stops(Reason::ControlPlaneFailed, [Cause::UpdateFailed])]
    "the new version is not believed at once" { f.send(UpdateStatus::Successful).world.cluster.version = TO }
        => [SeesSuccess, waits(Timer::Settle, [])]
    "the phase ends once the new version has settled" {
        f.send(UpdateStatus::Successful).world.cluster.version = TO;
        f.wait_out()
    } => [Settles, Completes(Phase::ControlPlane)]
    "after someone else's upgrade, only the fence goes up" { f.approve().world.cluster.version = TO }
        => [RaisesFence, marks([OLD, OTHER_OLD], FENCED), Completes(Phase::ControlPlane)]
}
