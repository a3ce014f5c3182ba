//! A cluster in one file: enough to check it, plan for it and build its twin, with no credentials.
//! `runner::capture` takes one.
//!
//! | File | Job |
//! |---|---|
//! | `format` | What a snapshot holds. The simulator imports this alone |
//! | `allowlist`, `shape` | The fields of each Kubernetes kind that are kept |
//! | `file`, `bounds` | Writing one, and reading one that may be damaged or hostile |
//! | `recall` | Answering the checks from one |
//! | `anonymize`, `pseudonyms` | Replacing its names |
//! | `caveats` | What it lacks, and what its twin must assume |

mod allowlist;
mod anonymize;
mod bounds;
mod caveats;
mod file;
pub mod format;
mod pseudonyms;
mod recall;
mod shape;

pub use allowlist::{gist, trimmed};
pub use file::{SnapshotError, is_snapshot, load};
pub use format::{Kind, Snapshot};
