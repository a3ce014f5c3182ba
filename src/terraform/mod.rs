//! Terraform's code and plans: where a value lives, how to change it, and whether a plan does more.

pub mod code;
mod discover;
mod edit;
mod guard;
mod plan;
mod scope;
#[cfg(test)]
mod tests;

pub use discover::{Answer, Discovery, Sought, Topic, discover, is_root_module};
pub use edit::{Edited, read_value, set_images, set_value};
pub use guard::{Intent, guard};
pub use plan::{MOST_PLAN_BYTES, Plan};
pub use scope::scope;
