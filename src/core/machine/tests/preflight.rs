//! Preflight plans, and records the baseline only if nothing blocks.

use super::*;

table! {
    decisions: f = Fixture::at(Phase::Preflight);

    "a healthy cluster passes with no approval and no write" {}
        => [Plans, Remembers, Completes(Phase::Preflight)]
    "a blocking finding pauses the run before the baseline" { f.world.cluster.status = "UPDATING".into() }
        => [Plans, stops_for(Reason::Blocked, "cluster-health")]
    "a denied read never passes" { f.fail_read(Query::UpgradeInsights(TO), ApiErrorKind::Denied) }
        => [Plans, stops_for(Reason::Blocked, "upgrade-insights")]
    "a throttled read is tried again" { f.fail_read(Query::UpgradeInsights(TO), ApiErrorKind::Transient) }
        => [waits(Timer::Read, [Cause::Unreadable])]
    "expired credentials are not a finding" { f.fail_read(Query::Addons, ApiErrorKind::Credentials) }
        => [stops(Reason::Credentials, [Cause::Unreadable])]
    "the baseline waits for each gate's first sample" {
        f.gate(GateVerdict::Pass).world.gates[0].latest = None
    } => [Plans, Waits(None, [].into())]
    "a gate that fails already blocks" { f.gate(GateVerdict::Fail) }
        => [Plans, stops_for(Reason::Blocked, "gates")]
    "a resumed run checks again" {
        f.world.cluster.status = "UPDATING".into();
        f.go().go().resume(false).world.cluster.status = "ACTIVE".into()
    } => [Plans, Remembers, Completes(Phase::Preflight)]
}
