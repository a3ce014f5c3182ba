//! The adapters of the gates that look beyond AWS and the cluster. No secret leaves here in a reading.

pub mod command;
pub mod prometheus;
pub mod smoke_test;
#[cfg(test)]
mod tests;
mod web;

pub use web::{Web, Wire};

use crate::model::{STRUCK, cut_to};

/// Text from outside, cut to what a line of the journal needs.
fn excerpt(text: &str) -> String {
    cut_to(200, text.into())
}

/// Longest first, since one may be part of another.
fn without(mut secrets: Vec<String>, text: &str) -> String {
    /// A value shorter than this is a setting, and would be found inside ordinary words.
    const SHORTEST: usize = 6;
    secrets.retain(|secret| secret.len() >= SHORTEST);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, STRUCK))
}

pub fn in_milliseconds(time: std::time::Duration) -> f64 {
    (time.as_secs_f64() * 10_000.0).round() / 10.0
}
