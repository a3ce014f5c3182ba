//! The bake rests the run between the add-ons and the nodes, with the gates watched.

use std::time::Duration;

use super::*;

const NEXT_PHASE: Event = Event::PhaseStarted { phase: Phase::KarpenterDrift };

fn before_the_bake() -> Fixture {
    let mut f = Fixture::at(Phase::AddonUpdate);
    f.finish_phase().run.playbook.bake = Duration::from_hours(4);
    f
}

table! {
    decisions: f = before_the_bake();

    "with no bake, the nodes come next" { f.run.playbook.bake = Duration::ZERO }
        => [Records(NEXT_PHASE), asks(Phase::KarpenterDrift)]
    "the bake starts with a ledger" {}
        => [TakesLedger, Records(Event::BakeStarted), Waits(None, [].into())]
    "it still waits a minute before its end" { f.go().pass(239) }
        => [Waits(None, [].into())]
    "time in a pause counts" { f.go().stop(Reason::TimeLimit).go().pass(240).resume(false) }
        => [Records(Event::BakeEnded), Records(NEXT_PHASE), asks(Phase::KarpenterDrift)]
    "`--until addon-update` pauses before it" { f.run.limits.until = Some(Phase::AddonUpdate) }
        => [stops(Reason::Until, [])]
    "`--max-duration` pauses in it" { f.go().run_out_of_time() }
        => [stops(Reason::TimeLimit, [])]
    "a failed gate halts" { f.go().gate(GateVerdict::Fail) }
        => [stops(Reason::Failed, [Cause::Gate])]
    "after a halt by a gate it begins again" {
        f.go().gate(GateVerdict::Fail).go().go().pass(240).gate(GateVerdict::Pass).resume(false)
    } => [Records(Event::BakeStarted), Waits(None, [].into())]
    "the gates must pass at its end" { f.wait_out().gate(GateVerdict::Unknown) }
        => [waits(Timer::Gates, [Cause::Gate])]
    "a gate that stays unknown is a stall" { f.wait_out().gate(GateVerdict::Unknown).wait_out() }
        => [stops(Reason::Stalled, [Cause::Gate])]
}
