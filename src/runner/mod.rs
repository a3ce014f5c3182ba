//! The one loop: observe, decide, journal, act.

mod child;
mod code;
mod drive;
mod entry;
mod error;
mod events;
mod evidence;
mod find;
mod halts;
mod journal;
mod observer;
mod operator;
mod progress;
mod status;
mod tenure;
mod terraform;

pub use entry::{Resume, Session, preview_rollback};
pub use error::Error;
pub use halts::Halts;
pub use journal::{Journal, MemoryJournal};
pub use observer::{Handover, Network, Observer};
pub use operator::{Answer, Operator, Prompt};
pub use progress::PoolStatus;
pub use status::{PhaseState, PhaseStatus, State, Status, WaitKind};
