//! Makes a change through Terraform, OpenTofu or Terragrunt: edits the code, plans, and applies that plan.
//!
//! The core's `machine/delegation.rs` decides which step comes next, and what the `external` driver asks for.

mod code;
mod log;
mod process;
mod review;
mod root;
mod workdir;

pub use self::code::{check_selector_edit, edits_for, is_untouched, make, revert_edits, value_at};
pub use self::process::{Environment, Exit, Invocation, Launcher, System};
pub use self::review::{final_check, review, scope};
pub use self::root::{Applied, PlanFile, Root};
pub use self::workdir::TerraformWorkdir;
