//! The AWS adapter. SDK types stop here, and errors are classified here.

mod alarms;
mod balancers;
mod config;
mod convert;
mod dns;
mod error;
mod neighbours;
mod query;
mod reader;
mod services;
mod signer;
mod small_client;
mod writer;

pub use config::{ConfigError, load_config};
pub use reader::{Access, Reader};
pub use signer::Signer;
pub use writer::Writer;
