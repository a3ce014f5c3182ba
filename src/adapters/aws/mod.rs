//! The AWS adapter. SDK types stop here, and errors are classified here.

mod addon_config;
mod alarms;
mod amis;
mod balancers;
mod bucket;
mod config;
mod convert;
mod dns;
mod ec2;
mod error;
mod insights;
#[cfg(test)]
mod moto;
mod query;
mod quotas;
mod reader;
mod services;
mod signer;
mod small_client;
mod trail;
mod writer;

pub use self::bucket::Bucket;
pub use self::config::{ConfigError, load_config};
pub use self::reader::{ApiServerAccess, Reader};
pub use self::writer::Writer;
