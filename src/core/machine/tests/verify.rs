//! A run is done only on evidence that the cluster is upgraded and serving.

use super::*;

table! {
    decisions: f = Fixture::at(Phase::Verify);

    "an upgraded, healthy cluster passes" {}
        => [Verifies, Completes(Phase::Verify)]
    "the run then closes as done" { f.go().finish_phase() }
        => [Records(Event::Closing { outcome: Outcome::Done, by: None }), Closes]
    "a pass needs a fresh read" { f.world.is_fresh = false }
        => [Reads(Query::Fresh)]
    "an old node holds the run" { f.world.add_node(OLD, FROM) }
        => [waits(Timer::Stall, [Cause::Finding])]
    "an old node that stays fails the run" { f.world.add_node(OLD, FROM); f.wait_out() }
        => [stops_for(Reason::Failed, "node-versions")]
    "a pod that crashes on a new node blames the image" { f.crash_on(NEW) }
        => [stops(Reason::BadImage, [Cause::Pod])]
    "a gate that cannot be read holds the run" { f.gate(GateVerdict::Unknown) }
        => [waits(Timer::Gates, [Cause::Gate])]
    "a denied read neither passes nor fails the upgrade" { f.fail_read(Query::Addons, ApiErrorKind::Denied) }
        => [stops(Reason::Stalled, [Cause::Unreadable])]
}
