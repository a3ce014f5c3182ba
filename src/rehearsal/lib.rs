//! Plays an upgrade, with the real runner, on a simulated twin of a cluster.

mod drill;
mod error;
pub mod in_process;
mod player;
mod remedy;
mod stage;

pub use self::error::RehearsalError;
pub use self::stage::Stage;
