//! Makes a change through Terraform, OpenTofu or Terragrunt: edits the code, plans, and applies that plan.
//!
//! `machine/handoff.rs` decides which of these comes next, and says what the `external` driver asks for.

mod code;
mod log;
mod process;
mod root;
mod survey;
mod workshop;

pub use code::{can_hold, edits_for, is_untouched, make, put_back, value_at};
pub use process::{Environment, Exit, Invocation, Launcher, System};
pub use root::{Applied, Root, SavedPlan};
pub use survey::{final_check, review, scope};
pub use workshop::Workshop;
