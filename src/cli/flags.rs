//! Parsers for the values of flags.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ekslift_model::Digest;
use ekslift_playbook::{Invalid, values};

/// A parser for the values of one of the model's enums, which know nothing of clap.
pub fn one_of<T>(values: &'static [T]) -> impl TypedValueParser<Value = T>
where
    T: Into<&'static str> + Copy + Send + Sync + 'static,
{
    PossibleValuesParser::new(values.iter().copied().map(T::into)).try_map(|given| {
        values.iter().copied().find(|&value| value.into().eq_ignore_ascii_case(&given)).ok_or("no such value")
    })
}

/// Adapts a playbook value's parser for clap, so that a flag follows the same rules as its key in the playbook.
pub fn explained<T>(parse: fn(&str) -> Result<T, Invalid>) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        parse(text.trim()).map_err(|invalid| format!("it {}; {}", invalid.problem, &*invalid.suggestion))
    }
}

pub fn digest(text: &str) -> Result<Digest, &'static str> {
    values::digest(text).map_err(|_| "a digest is `sha256:` and 64 hex digits")
}
