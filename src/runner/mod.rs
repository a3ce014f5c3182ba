//! The one loop: observe, decide, journal, act.

mod capture;
mod child;
mod code;
mod drive;
mod entry;
mod errand;
mod error;
mod events;
mod evidence;
mod find;
mod gauge;
mod halts;
mod hops;
mod journal;
mod news;
mod observer;
mod operator;
mod progress;
mod sampling;
mod sources;
mod status;
mod survey;
mod tenure;
mod terraform;
mod verification;
mod watch;

pub use capture::capture;
pub use entry::{Resume, Session, preview_rollback};
pub use error::Error;
pub use halts::Halts;
pub use journal::{Journal, MemoryJournal};
pub use observer::{Handover, Network, Observer};
pub use operator::{Answer, Operator, Prompt};
pub use progress::PoolStatus;
pub use status::{PhaseState, PhaseStatus, State, Status, WaitKind, Waiting};
pub use verification::{Verification, verify};
