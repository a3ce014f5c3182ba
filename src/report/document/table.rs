//! Tables of plain text, with no markup in them.

use std::fmt::Display;

/// The emphasis of a piece of text, which each output format shows as a colour or a weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Quiet,
    Good,
    Warn,
    Bad,
}

/// A table in a report: column headings, and rows of cells.
pub struct Table {
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new<const N: usize>(
        columns: &'static [&'static str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Self {
        Self { columns, rows: rows.into_iter().map(Vec::from).collect() }
    }
}

/// One cell of a table: plain text, with hints on how to show it.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: String,
    pub tone: Tone,
    /// A name, version or digest.
    pub is_code: bool,
    /// A word or a figure, which is never wrapped.
    pub is_brief: bool,
    /// A second, smaller line.
    pub note: Option<String>,
    /// How to fix the problem that the cell describes. Commands are in backticks.
    pub fix: Option<String>,
}

impl Cell {
    pub fn text(text: impl Display) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    pub fn code(text: impl Display) -> Self {
        Self { is_code: true, ..Self::text(text) }
    }

    pub fn brief(text: impl Display) -> Self {
        Self { is_brief: true, ..Self::text(text) }
    }

    pub fn quiet(text: impl Display) -> Self {
        Self::text(text).tone(Tone::Quiet)
    }

    pub fn tone(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    pub fn note(self, note: Option<impl Display>) -> Self {
        Self { note: note.map(|note| note.to_string()).filter(|note| !note.is_empty()), ..self }
    }

    pub fn fix(self, fix: Option<&str>) -> Self {
        Self { fix: fix.map(String::from), ..self }
    }
}
