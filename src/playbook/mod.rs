//! The playbook: its schema, its parser and its diagnostics.

mod schema;

pub use schema::*;
