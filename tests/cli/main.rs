//! The `ekslift` binary, run as a user would run it.
#![allow(clippy::disallowed_methods, clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod forwarder;

mod approval;
mod connection;
mod crashes;
mod demo;
mod drivers;
mod first_steps;
mod gates;
mod guard;
mod halt;
mod hops;
mod init_terraform;
mod notify;
mod offline;
mod promotion;
mod reading;
mod rehearsal;
mod report;
mod rollback;
mod screen;
mod secrets;
mod snapshot;
mod stored_format;
mod suggestions;
mod take_over;
mod team;
mod upgrade;
mod wording;
