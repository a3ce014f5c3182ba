//! Views of findings, plans, events and status, as text. Nothing here prints.

mod findings;
mod narration;
mod page;
mod plan;
mod prompt;
mod status;

pub use findings::{findings, tally};
pub use narration::{Narrated, Narrator};
pub use page::{BAD, BOLD, DIM, GOOD, PLAIN, Page, WARN};
pub use plan::{plan, steps};
pub use prompt::prompt;
pub use status::{history, next_moves, outcome, status};
