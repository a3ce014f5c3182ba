//! The AWS adapter. SDK types stop here, and errors are classified here.

mod config;
mod convert;
mod error;
mod neighbours;
mod reader;
mod signer;
mod small_client;
mod writer;

pub use config::{ConfigError, load_config};
pub use reader::{Access, Reader};
pub use signer::Signer;
pub use writer::Writer;
