//! Views of findings, plans, events and status, as text. Nothing here prints.

mod approval;
mod findings;
pub mod live;
mod narration;
mod notices;
mod page;
mod plan;
mod policies;
mod prompt;
mod starter;
mod status;

pub use findings::{every_finding, findings, leaves_some_out, tally};
pub use narration::{Narrated, Narrator, heartbeat};
pub use notices::Notices;
pub use page::{BAD, BOLD, DIM, GOOD, PLAIN, Page, WARN};
pub use plan::plan;
pub use policies::{Policies, policies, role_name};
pub use prompt::{name_to_type, prompt};
pub use starter::starter;
pub use status::{history, next_moves, outcome, status};
