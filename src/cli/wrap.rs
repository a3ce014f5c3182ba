//! Breaks long lines between words, where a terminal would break them anywhere.

use anstream::adapter::strip_str;
use unicode_width::UnicodeWidthStr;

/// Wraps text to `columns`. ANSI styles have no width, and a command in backticks stays whole so it can be pasted.
pub fn wrap(text: &str, columns: usize) -> String {
    text.split('\n').map(|line| wrap_line(line, columns)).collect::<Vec<_>>().join("\n")
}

fn wrap_line(line: &str, columns: usize) -> String {
    let indent = hanging_indent(&strip_str(line).to_string(), columns);
    let mut quoted = false;
    let words = line.split_inclusive(|character| {
        quoted ^= character == '`';
        character == ' ' && !quoted
    });
    let (mut wrapped, mut column) = (String::new(), 0);
    for word in words {
        let shown = strip_str(word).to_string();
        let needed = shown.trim_end().width();
        if needed > 0 && column > indent && column + needed > columns {
            wrapped = format!("{}\n{:indent$}", wrapped.trim_end_matches(' '), "");
            column = indent;
        }
        wrapped.push_str(word);
        column += shown.width();
    }
    wrapped
}

/// The indent of a wrapped line's continuation: under its last column if it is a table row, or else two spaces in.
fn hanging_indent(line: &str, columns: usize) -> usize {
    let margin = line.len() - line.trim_start_matches(' ').len();
    let mut gaps = line.rmatch_indices("  ").map(|(at, gap)| line[..at].width() + gap.len());
    gaps.find(|start| (margin + 1..columns / 2).contains(start)).unwrap_or(margin + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_goes_on_under_its_last_column() {
        assert_eq!(wrap("warn  one two three four\n", 18), "warn  one two\n      three four\n");
        assert_eq!(wrap("  one two three four", 15), "  one two three\n    four");
    }

    #[test]
    fn styles_take_no_room() {
        let styled = "\x1b[1mone\x1b[0m two ";
        assert_eq!(wrap(styled, 7), styled);
    }

    #[test]
    fn a_command_stays_whole() {
        assert_eq!(wrap("next: `ekslift resume --yes` now", 16), "next:\n  `ekslift resume --yes`\n  now");
    }
}
