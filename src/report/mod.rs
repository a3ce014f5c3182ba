//! Views of findings, plans, events and status, as text. Nothing here prints.

mod findings;
mod narration;
mod page;
mod plan;
mod policies;
mod prompt;
mod starter;
mod status;

pub use findings::{every_finding, findings, leaves_some_out, tally};
pub use narration::{Narrated, Narrator};
pub use page::{BAD, BOLD, DIM, GOOD, PLAIN, Page, WARN};
pub use plan::{plan, steps};
pub use policies::{Policies, policies, role_name};
pub use prompt::prompt;
pub use starter::starter;
pub use status::{history, next_moves, outcome, status};
