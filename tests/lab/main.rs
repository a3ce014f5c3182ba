//! The second tier: the `ekslift` binary against real programs. Run it with `tests/lab/run`.
#![cfg(test)]

mod clients;
mod control_plane;
mod full_disk;
mod onlooker;
mod programs;
mod refusals;
#[path = "../support/mod.rs"]
mod support;
mod upgrades;
