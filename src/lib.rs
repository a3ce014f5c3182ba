//! Takes an Amazon EKS cluster up one Kubernetes minor version without an outage.
//!
//! The interface is the command line. `docs/architecture.md` is the map of these modules.

mod aws;
mod bundle;
mod checks;
mod cli;
mod clock;
mod driver;
mod kube;
mod ledger;
mod machine;
mod model;
mod notify;
mod plan;
mod playbook;
mod probes;
mod promotion;
mod rehearsal;
mod report;
mod runner;
mod sim;
mod snapshot;
mod store;
mod terraform;
#[cfg(test)]
mod tests;

pub use cli::main;

#[cfg(test)]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
