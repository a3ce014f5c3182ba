//! Takes an Amazon EKS cluster up one Kubernetes minor version without an outage.
//!
//! The interface is the command line. `docs/architecture.md` is the map of these modules.

mod cli;
#[cfg(test)]
mod tests;

pub use self::cli::{CliError, Exit, main};

#[cfg(test)]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
