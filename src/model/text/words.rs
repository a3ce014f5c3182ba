//! Small helpers for putting values into sentences.

use std::fmt::Display;
use std::time::Duration;

/// `1 node`, `3 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Every item, separated by commas.
pub fn all_of(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The first few items, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 4;
    let mut items = items.into_iter();
    let shown = all_of(items.by_ref().take(SHOWN));
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A duration to its two largest units: `6m 40s`, `2d 3h`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts =
        [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let largest =
        parts.iter().skip_while(|(amount, _)| *amount == 0).take(2).filter(|(amount, _)| *amount > 0);
    match largest.map(|(amount, unit)| format!("{amount}{unit}")).collect::<Vec<_>>() {
        _ if duration.is_zero() => "0s".into(),
        none if none.is_empty() => format!("{}ms", duration.as_millis()),
        some => some.join(" "),
    }
}

/// `512 B`, `1.5 KiB`, `64 MiB`.
pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((0, "B"));
    let amount = bytes as f64 / f64::from(1u32 << shift);
    format!("{} {unit}", if amount < 10.0 { (amount * 10.0).round() / 10.0 } else { amount.round() })
}

pub fn moment(time: jiff::Timestamp) -> impl Display {
    time.strftime("%Y-%m-%d %H:%M UTC")
}

/// Escapes control characters, and the Unicode characters that reorder text.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars().fold(String::new(), |mut safe, c| {
        if is_unsafe(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
        safe
    })
}

/// Truncates `text` to at most `bytes` bytes, ending in `…` if anything was cut.
pub fn cut_to(bytes: usize, mut text: String) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8())));
        text.push('…');
    }
    text
}

/// Quotes text for a command that the operator may paste into a shell.
pub fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@=+".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_keep_two_units() {
        let spans = [400, 3600, 3605, 183_600].map(|seconds| span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["6m 40s", "1h", "1h", "2d 3h"]);
        assert_eq!(span(Duration::from_millis(250)), "250ms");
    }

    #[test]
    fn long_lists_are_cut() {
        assert_eq!(some_of(1..=4), "1, 2, 3, 4");
        assert_eq!(some_of(1..=9), "1, 2, 3, 4 and 5 more");
    }

    #[test]
    fn shell_syntax_stays_text() {
        assert_eq!(shell_word("kube-system"), "kube-system");
        assert_eq!(shell_word("it's $(here)"), r"'it'\''s $(here)'");
    }
}
