//! Table tests of `decide`, with a file for each phase.
//!
//! A row has a name, a change to the fixture, and the steps that the run then takes until it waits, asks, stops, or
//! needs EKS or Karpenter to act.

mod cluster;
mod fixture;
mod step;

mod addon_compat;
mod addon_update;
mod bake;
mod control_plane;
mod delegation;
mod karpenter_drift;
mod node_groups;
mod preflight;
mod rollback_addons;
mod rollback_control_plane;
mod rollback_images;
mod rollback_nodes;
mod rollback_verify;
mod schedule;
mod stopping;
mod surge;
mod verify;

use std::panic::catch_unwind;

use ekslift_model::aws::UpdateStatus;
use ekslift_model::upgrade::{Cause, GateVerdict, Phase, Scope};
use ekslift_model::{ApiErrorKind, Query};

use self::cluster::*;
use self::fixture::Fixture;
use self::step::Step::*;
use self::step::*;
use crate::journal::{Event, Outcome, Reason, Timer, WaveResult};
use crate::ledger::tests::scene::{NEW, OLD, OTHER_NEW, OTHER_OLD};

/// Defines a test that starts each row from a new fixture.
macro_rules! table {
    ($test:ident: $f:ident = $start:expr; $($name:literal { $($change:expr);* } => [$($step:expr),+])+) => {
        #[test]
        fn $test() {
            check(&[$(($name, || {
                let mut $f = $start;
                $($change;)*
                $f.play()
            }, vec![$($step),+])),+]);
        }
    };
}
use table;

type Row = (&'static str, fn() -> Vec<Step>, Vec<Step>);

/// Runs every row, and then fails with the name of each that went wrong.
fn check(rows: &[Row]) {
    let failure = |(name, play, expected): &Row| {
        let Ok(mut steps) = catch_unwind(*play) else { return Some(format!("{name}: panicked")) };
        if expected.last() == Some(&AndSoOn) {
            steps.truncate(expected.len() - 1);
            steps.push(AndSoOn);
        }
        (steps != *expected).then(|| format!("{name}\n  expected {expected:?}\n  but got  {steps:?}"))
    };
    let failures: Vec<_> = rows.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
