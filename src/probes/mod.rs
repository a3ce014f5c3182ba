//! The adapters of the gates that look beyond AWS and the cluster. No secret leaves here in a reading.

pub mod command;
pub mod prometheus;
pub mod smoke_test;
#[cfg(test)]
mod tests;
mod web;

pub use web::{Web, Wire};

/// Text from outside, cut to what a line of the journal needs.
fn excerpt(text: &str) -> String {
    const LONGEST: usize = 200;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

pub fn in_milliseconds(time: std::time::Duration) -> f64 {
    (time.as_secs_f64() * 10_000.0).round() / 10.0
}
