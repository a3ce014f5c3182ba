//! Views of findings, plans, events and status, as text. Nothing here prints.

mod approval;
mod diff;
mod document;
mod dossier;
mod findings;
mod gates;
mod handoff;
mod hops;
mod html;
pub mod live;
mod markdown;
mod narration;
mod notices;
mod page;
mod plan;
mod policies;
mod promotion;
mod prompt;
mod rehearsal;
mod starter;
mod starter_terraform;
mod status;

pub use diff::diff;
pub use document::Document;
#[cfg(test)]
pub use document::timeline::Timeline;
pub use dossier::Dossier;
pub use findings::{every_finding, findings, leaves_some_out, tally};
pub use handoff::code_duties;
pub use hops::upgrade_plan;
pub use html::html;
pub use markdown::markdown;
pub use narration::{Narrated, Narrator, heartbeat};
pub use notices::Notices;
pub use page::{BAD, BOLD, DIM, GOOD, PLAIN, Page, WARN};
pub use plan::plan;
pub use policies::{Policies, policies, role_name};
pub use promotion::{promotion, saved_plan};
pub use prompt::{name_to_type, prompt};
pub use rehearsal::rehearsal;
pub use starter::starter;
pub use starter_terraform::terraform_section;
pub use status::{history, next_moves, outcome, status};

/// How every report begins, so that an earlier one is known and may be replaced.
pub const OPENINGS: [&str; 2] = [html::OPENING, markdown::OPENING];
