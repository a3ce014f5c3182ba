//! One row of the live view, which knows how many columns it takes.

use std::fmt::Display;

use anstyle::Style;
use ekslift_model::text::printable;
use unicode_width::UnicodeWidthChar;

use crate::{PLAIN, Page};

/// One row of the live view, as pieces of styled text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line(Vec<(Style, String)>);

/// A character's width in columns. Terminals disagree about joined emoji, so this is the most that any would need.
fn columns(character: char) -> usize {
    const AS_EMOJI: char = '\u{fe0f}';
    if character == AS_EMOJI { 1 } else { character.width().unwrap_or(0) }
}

impl Line {
    pub fn of(style: Style, text: impl Display) -> Self {
        Self::default().put(style, text)
    }

    pub fn put(mut self, style: Style, text: impl Display) -> Self {
        self.0.push((style, printable(&text.to_string())));
        self
    }

    pub fn join(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }

    pub fn width(&self) -> usize {
        self.0.iter().flat_map(|(_, text)| text.chars()).map(columns).sum()
    }

    /// Truncates the line to `width` columns, ending it with `…` if anything is cut.
    pub fn cut(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let Some(mut room) = width.checked_sub(1) else { return Self::default() };
        let mut kept = Self::default();
        for (style, text) in self.0 {
            let mut fits = |character| room.checked_sub(columns(character)).map(|left| room = left).is_some();
            match text.char_indices().find(|(_, character)| !fits(*character)) {
                Some((end, _)) => return kept.put(style, format_args!("{}…", &text[..end])),
                None => kept.0.push((style, text)),
            }
        }
        kept
    }

    /// Truncates or pads the line to exactly `width` columns.
    pub fn padded(self, width: usize) -> Self {
        let line = self.cut(width);
        let gap = width - line.width();
        line.put(PLAIN, " ".repeat(gap))
    }

    /// Appends `right`, aligned to the right margin, if there is room for both.
    pub fn beside(self, right: Self, width: usize) -> Self {
        match width.checked_sub(right.width()).filter(|start| *start > self.width() + 1) {
            Some(start) => self.padded(start).join(right),
            None => self,
        }
    }

    pub fn write(&self, page: &mut Page) {
        for (style, text) in &self.0 {
            page.put(*style, text);
        }
        page.end();
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|(_, text)| f.write_str(text))
    }
}
