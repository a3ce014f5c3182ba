//! The playbook: its schema, its parser and its diagnostics.
//!
//! Bytes become a `source`, then a `tree` that keeps every position. A `reader` walks the tree and
//! notes each mistake without stopping, so one pass reports them all.

mod aim;
mod compatibility;
mod diagnostic;
mod drivers;
mod gates;
mod hops;
mod json_schema;
mod node_facts;
mod nodes;
mod notify;
mod reader;
mod requires;
mod schedule;
mod schema;
mod sections;
mod source;
mod terms;
#[cfg(test)]
mod tests;
mod tree;
pub mod values;
mod versions;
mod waivers;

use std::path::Path;

pub use compatibility::Feature;
pub use diagnostic::{Diagnostic, PlaybookError};
pub use drivers::TerraformSettings;
pub use gates::schema::*;
pub use hops::HopSettings;
pub use json_schema::json_schema;
pub use notify::{Hook, HookKind, Notify, Topic};
pub use reader::{Invalid, did_you_mean};
pub use requires::RequiredRun;
pub use schedule::{Period, Schedule, When};
pub use schema::*;
pub use terms::{addon_key, class_key, group_key, is_version_key};
pub use versions::VersionData;
pub use waivers::{expiry, waived_finding};

use reader::Reader;
use source::Source;

#[derive(Clone, Debug)]
pub struct Loaded {
    pub playbook: Playbook,
    /// The built-in data, under any that the playbook names.
    pub versions: VersionData,
}

/// `known_checks` are the ids that a waiver may name.
pub fn load(path: &Path, known_checks: &[&str]) -> Result<Loaded, PlaybookError> {
    let bytes = source::read(path).map_err(|cause| {
        Diagnostic::of_file(
            &path.to_string_lossy(),
            format!("cannot read the playbook: {cause}"),
            "`ekslift init --cluster NAME` writes one; or name yours with `--playbook FILE`",
        )
    })?;
    parse(&path.to_string_lossy(), &bytes, known_checks)
}

/// `name` stands for the file's path: diagnostics show it, and `version_data` is found beside it.
pub fn parse(name: &str, bytes: &[u8], known_checks: &[&str]) -> Result<Loaded, PlaybookError> {
    let source = Source::decode(name, bytes)?;
    let reader = Reader::new(&source);
    let folder = Path::new(name).parent().unwrap_or(Path::new(""));
    let read = reader.document(|root| sections::playbook(root, folder, known_checks));
    let (playbook, versions) = reader.finish(read)?;
    Ok(Loaded { playbook, versions })
}
