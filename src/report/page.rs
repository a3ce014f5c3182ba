//! Styled text for a terminal. Control characters are escaped, so text cannot move the cursor or end a line.

use std::fmt::{Display, Write};

use anstyle::{AnsiColor, Style};
use ekslift_model::text;
use ekslift_model::text::printable;
use jiff::Timestamp;
use unicode_width::UnicodeWidthStr;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// A buffer of styled terminal text, which the caller prints.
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

    /// Each column is as wide as its widest cell.
    pub fn columns<const N: usize>(
        &mut self,
        indent: &str,
        rows: impl Iterator<Item = (Style, [String; N])>,
    ) {
        let (rows, width): (Vec<_>, _) = (rows.collect(), |cell: &String| printable(cell).width());
        let widest = |column: usize| rows.iter().map(|(_, row)| width(&row[column])).max().unwrap_or(0);
        let widths: [usize; N] = std::array::from_fn(widest);
        for (style, row) in &rows {
            let padded = |(cell, room): (&String, usize)| cell.clone() + &" ".repeat(room + 2 - width(cell));
            let row: String = row.iter().zip(widths).map(padded).collect();
            self.line(*style, format_args!("{indent}{}", row.trim_end()));
        }
    }

    pub fn table<const N: usize>(
        &mut self,
        indent: &str,
        heading: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) {
        self.columns(
            indent,
            [(DIM, heading.map(String::from))].into_iter().chain(rows.map(|row| (PLAIN, row))),
        );
    }

    /// Ends a list that was cut to `most` items.
    pub fn more(&mut self, indent: &str, total: usize, most: usize) {
        if total > most {
            self.line(DIM, format_args!("{indent}and {} more, which `--output json` lists", total - most));
        }
    }

    /// What `write` puts on a page, with no styles.
    pub fn text_of(write: impl FnOnce(&mut Self)) -> String {
        let mut page = Self::default();
        write(&mut page);
        anstream::adapter::strip_str(page.as_str()).to_string()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The time between two moments, in either order.
pub fn between(one: Timestamp, other: Timestamp) -> String {
    text::span(one.duration_since(other).unsigned_abs())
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
