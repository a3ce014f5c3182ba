//! Styled text for a terminal. Whatever goes onto a page stays text: it cannot move the cursor or end a line.

use std::fmt::{Display, Write};

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use unicode_width::UnicodeWidthStr;

pub use crate::model::printable;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn put(&mut self, style: Style, text: impl Display) -> &mut Self {
        let _ = write!(self.0, "{style}{}{style:#}", printable(&text.to_string()));
        self
    }

    /// Ends the line with this text.
    pub fn line(&mut self, style: Style, text: impl Display) -> &mut Self {
        self.put(style, text).end()
    }

    pub fn end(&mut self) -> &mut Self {
        self.0.push('\n');
        self
    }

    /// Columns as wide as their widest cell. The first row is the heading.
    pub fn table<const N: usize>(&mut self, rows: &[[String; N]]) -> &mut Self {
        let width = |column: usize| rows.iter().map(|row| printable(&row[column]).width()).max().unwrap_or(0);
        let widths: [usize; N] = std::array::from_fn(width);
        for (number, row) in rows.iter().enumerate() {
            let padded = |(cell, width): (&String, usize)| {
                cell.clone() + &" ".repeat(width + 2 - printable(cell).width())
            };
            self.line(
                if number == 0 { DIM } else { PLAIN },
                row.iter().zip(widths).map(padded).collect::<String>().trim_end(),
            );
        }
        self
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The time between two moments, in either order.
pub fn between(one: Timestamp, other: Timestamp) -> String {
    crate::model::span(one.duration_since(other).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_stay_text() {
        let mut page = Page::default();
        page.line(PLAIN, "a\x1b[2J\nb\u{202e}c");
        assert_eq!(page.as_str(), "a\\u{1b}[2J\\nb\\u{202e}c\n");
    }
}
