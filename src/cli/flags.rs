//! Parsers for the values of flags.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::model::Digest;
use crate::playbook::{Invalid, values};

/// A parser for the values of one of the model's enums, which know nothing of clap.
pub fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    spelling: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().copied().map(spelling)).try_map(move |given| {
        values
            .iter()
            .copied()
            .find(|value| spelling(*value).eq_ignore_ascii_case(&given))
            .ok_or("no such value")
    })
}

/// A flag is held to the same rules as its key in the playbook.
pub fn explained<T>(parse: fn(&str) -> Result<T, Invalid>) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        parse(text.trim()).map_err(|Invalid { problem, suggestion }| format!("it {problem}; {suggestion}"))
    }
}

pub fn digest(text: &str) -> Result<Digest, &'static str> {
    values::digest(text).map_err(|_| "a digest is `sha256:` and 64 hex digits")
}
