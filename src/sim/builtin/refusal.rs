//! The API server's errors.

use serde_json::{Value, json};

use crate::Kind;

/// An API server error, sent to the client as a `Status` object.
#[derive(Debug, thiserror::Error)]
#[error("{code} {reason}: {message}")]
pub struct Refusal {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
    pub details: Value,
}

impl Refusal {
    pub(super) fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into(), details: json!({}) }
    }

    pub(super) fn bad_request(message: impl ToString) -> Self {
        Self::new(400, "BadRequest", message.to_string())
    }

    pub(super) fn no_route() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub(super) fn not_found(kind: Kind, id: &str) -> Self {
        Self::new(404, "NotFound", format!("{} {:?} not found", kind.plural(), name_in(id)))
    }

    pub(super) fn exists(kind: Kind, id: &str) -> Self {
        Self::new(409, "AlreadyExists", format!("{} {:?} already exists", kind.plural(), name_in(id)))
    }

    pub(super) fn conflict(kind: Kind, id: &str, why: &str) -> Self {
        Self::new(
            409,
            "Conflict",
            format!("Operation cannot be fulfilled on {} {:?}: {why}", kind.plural(), name_in(id)),
        )
    }

    pub(super) fn invalid(kind: Kind, name: &str, why: &str) -> Self {
        Self::new(422, "Invalid", format!("{} {name:?} is invalid: {why}", kind.name()))
    }

    pub(super) fn expired() -> Self {
        Self::new(410, "Expired", "too old resource version")
    }

    pub(super) fn to_status(&self) -> Value {
        let Self { code, reason, message, details } = self;
        json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": message,
            "reason": reason,
            "details": details,
            "code": code,
        })
    }
}

fn name_in(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}
