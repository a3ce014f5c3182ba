//! Makes a change through Terraform, OpenTofu or Terragrunt: edits the code, plans, and applies that plan.
//!
//! `machine/handoff.rs` decides which of these comes next, and says what the `external` driver asks for.

mod code;
mod log;
mod process;
mod review;
mod root;
mod workshop;

pub use code::{can_hold, edits_for, is_untouched, make, put_back, value_at};
pub use process::{Environment, Exit, Invocation, Launcher, System};
pub use review::{final_check, review, scope};
pub use root::{Applied, PlanFile, Root};
pub use workshop::Workshop;
