//! Wording for people, and making text from a cluster safe to show.

mod secrets;
mod words;

pub use self::secrets::{REDACTED, after_user_data, scrubbed, variable_name};
pub use self::words::{all_of, count, cut_to, moment, printable, shell_word, size, some_of, span};
