//! Halts, pauses, the upkeep of the fence, and a cluster that cannot be read.

use ekslift_playbook::OnFailure;

use super::*;

const STOPPED: Step = HasStopped { in_flight: Vec::new(), is_confirmed: true };

/// A run whose canary, `OLD`, is released and not chosen yet.
fn mid_wave() -> Fixture {
    let mut f = Fixture::at(Phase::KarpenterDrift);
    f.approve().go();
    f
}

/// A run whose control plane EKS is updating, with `hold_images: true` and so every class pinned.
fn holding_amis() -> Fixture {
    let mut f = Fixture::at(Phase::ControlPlane);
    f.run.playbook.nodes.hold_images = Some(true);
    f.send(UpdateStatus::InProgress);
    f
}

fn stopped_with(cause: Cause) -> Step {
    HasStopped { in_flight: vec![cause], is_confirmed: true }
}

table! {
    halts: f = mid_wave();

    "a halt fences the wave again before it takes the taint off" { f.stop(Reason::Requested) }
        => [marks([OLD], FENCED), marks([OTHER_OLD], FENCED), STOPPED]
    "a pause does too, and no gate holds it up" { f.gate(GateVerdict::Unknown).stop(Reason::TimeLimit) }
        => [marks([OLD], FENCED), marks([OTHER_OLD], FENCED), STOPPED]
    "a halt lists a node that Karpenter has chosen" {
        f.stop(Reason::Requested).world.node(OLD).chosen = true
    } => [marks([OLD], FENCED), marks([OTHER_OLD], FENCED), stopped_with(Cause::Disruption)]
    "a person's halt outlasts a plain resume" { f.stop(Reason::Requested).go().resume(false) }
        => [Exits]
    "`--clear-halt` starts again with a canary" { f.stop(Reason::Requested).go().resume(true) }
        => [EndsWave(WaveResult::NothingMoved), ReleasesCanary(names([OLD])), AndSoOn]
    "a failure starts no rollback unasked" { f.stop(Reason::BadImage).go() }
        => [Exits]
    "`on_failure: rollback` leaves out the control plane" {
        f.stop(Reason::BadImage).go().run.playbook.on_failure = OnFailure::Rollback
    } => [RollsBack(Scope::Addons), AndSoOn]
    "`on_failure: rollback` ignores a stall" {
        f.stop(Reason::Stalled).go().run.playbook.on_failure = OnFailure::Rollback
    } => [Exits]
    "`on_failure: rollback` ignores a failure of the control plane" {
        f.stop(Reason::ControlPlaneFailed).go().run.playbook.on_failure = OnFailure::Rollback
    } => [Exits]
}

table! {
    the_fence: f = mid_wave();

    "a node born later is fenced, even before a failed gate halts" {
        f.gate(GateVerdict::Fail).world.add_node(NEW, TO)
    } => [marks([NEW], FENCED), stops(Reason::Failed, [Cause::Gate])]
    "a node that someone else protects is left alone" { f.world.add_node(NEW, TO).protected = true }
        => [waits(Timer::Stall, [Cause::NotChosen])]
    "an abort removes every mark before it closes" {
        f.stop(Reason::Requested).go().record(Event::Closing { outcome: Outcome::Aborted, by: None })
    } => [marks([OLD, OTHER_OLD], UNMARKED), Closes]
}

table! {
    unreadable_clusters: f = mid_wave();

    "a read that may recover is tried again" { f.fail_read(Query::Nodes, ApiErrorKind::Transient) }
        => [waits(Timer::Read, [Cause::Unreadable])]
    "a read that keeps failing is a stall" { f.fail_read(Query::Nodes, ApiErrorKind::Transient).wait_out() }
        => [stops(Reason::Stalled, [Cause::Unreadable])]
    "a denied read halts at once" { f.fail_read(Query::Nodes, ApiErrorKind::Denied) }
        => [stops(Reason::Stalled, [Cause::Unreadable])]
    "expired credentials pause the run" { f.fail_read(Query::Nodes, ApiErrorKind::Credentials) }
        => [stops(Reason::Credentials, [Cause::Unreadable])]
    "a halt that cannot read the nodes ends with the fence unconfirmed" {
        f.fail_read(Query::Nodes, ApiErrorKind::Transient).stop(Reason::Requested).wait_out()
    } => [HasStopped { in_flight: Vec::new(), is_confirmed: false }]
}

table! {
    with_images_held: f = holding_amis();

    "a halt keeps the fence, and lists the running update" { f.stop(Reason::Requested) }
        => [stopped_with(Cause::UpdateRunning)]
    "a pause lifts the fence" { f.stop(Reason::TimeLimit) }
        => [marks([OLD, OTHER_OLD], UNMARKED), stopped_with(Cause::UpdateRunning)]
}
