//! The built-in Kubernetes side: an API server, and just enough of the standard controllers.

mod admission;
mod api;
mod auth;
pub mod controllers;
mod discovery;
mod metrics;
mod protobuf;
mod reading;
mod refusal;
mod reviews;
mod route;
mod store;
mod table;
mod watch;
mod writing;

pub use self::api::{Body, conclude, handle, turn_away, whole};
pub use self::auth::STATIC_TOKEN;
pub use self::route::{Action, Route};
pub use self::store::Cluster;
pub use self::writing::{is_dry_run, is_forced, witness};
