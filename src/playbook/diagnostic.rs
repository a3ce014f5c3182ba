//! Errors in a playbook or version data file, and how they are printed.

use std::ops::Range;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use regex::{Captures, Regex};
use serde::Serialize;

/// The most characters of a file's text that a message quotes.
const LONGEST_QUOTE: usize = 100;

/// One error in a playbook or version data file, with its position and a suggested fix.
#[derive(Clone, Debug, PartialEq, Serialize, derive_more::Display)]
#[display("{file}:{line}:{column}: {message}")]
pub struct Diagnostic {
    pub file: String,
    /// From 1. An error about the whole file is reported at its start.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub message: String,
    pub suggestion: String,
    #[serde(skip)]
    excerpt: Option<Box<Excerpt>>,
}

/// A source line, made safe to print, and the bytes of it to underline.
#[derive(Clone, Debug, PartialEq)]
struct Excerpt {
    text: String,
    marked: Range<usize>,
}

/// Every error that was found in a playbook, in the order of the file. Never empty.
#[derive(Debug, thiserror::Error)]
#[error("{}", diagnostics.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))]
pub struct PlaybookError {
    pub diagnostics: Vec<Diagnostic>,
}

impl From<Diagnostic> for PlaybookError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { diagnostics: vec![diagnostic] }
    }
}

impl Diagnostic {
    pub(super) fn of_file(file: &str, message: impl AsRef<str>, suggestion: impl AsRef<str>) -> Self {
        Self {
            file: printable(file),
            line: 1,
            column: 1,
            message: printable(&without_addresses(message.as_ref())),
            suggestion: printable(suggestion.as_ref()),
            excerpt: None,
        }
    }

    /// Attaches a source line, split into the text before the error, the text to underline and the text after.
    pub(super) fn on_line(self, line: usize, [before, marked, after]: [&str; 3], hides_values: bool) -> Self {
        let column = before.chars().count() + 1;
        let mask = if hides_values { keys_only } else { without_addresses };
        let masked = mask(&[before, marked, after].concat());
        let mut masked = masked.chars();
        let [before, marked, after] = [before, marked, after]
            .map(|part| masked.by_ref().take(part.chars().count()).collect::<String>());
        let (before, marked, after) = (&*before, &*marked, &*after);
        let before = match before.char_indices().nth_back(LONGEST_QUOTE) {
            Some((cut, _)) => format!("...{}", &before[cut..]),
            None => before.into(),
        };
        let [before, marked, after] =
            [before, shortened(marked), shortened(after)].map(|part| printable(&part.replace('\t', "    ")));
        let excerpt =
            Excerpt { marked: before.len()..before.len() + marked.len(), text: before + &marked + &after };
        Self { line, column, excerpt: Some(Box::new(excerpt)), ..self }
    }

    /// Formats the diagnostic with its source line, and no final newline.
    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let (title, help) =
            (Level::ERROR.primary_title(&self.message), Level::HELP.message(&self.suggestion));
        let Some(Excerpt { text, marked }) = self.excerpt.as_deref() else {
            return renderer.render(&[title.element(Origin::path(&self.file)).element(help)]);
        };
        let snippet = Snippet::source(text).path(&self.file).line_start(self.line);
        let snippet = snippet.annotation(AnnotationKind::Primary.span(marked.clone()));
        let rendered = renderer.render(&[title.element(snippet).element(help)]);
        // The renderer counts the column in the excerpt, where cuts and escapes have shifted it.
        let place = |column| format!("{}:{}:{column}\n", self.file, self.line);
        rendered.replacen(&place(text[..marked.start].chars().count() + 1), &place(self.column), 1)
    }
}

/// Masks each URL with as many `*` as it has characters. Any part of a URL can be a secret, and errors reach CI logs.
fn without_addresses(text: &str) -> String {
    let mask = |word: &str| {
        let start = ["://", "hooks.slack.com/"].iter().find_map(|sign| Some(word.find(sign)? + sign.len()));
        let (shown, rest) = word.split_at(start.unwrap_or(word.len()));
        let secret = rest.trim_end_matches(|end: char| end.is_whitespace() || "\"'`,]}".contains(end));
        format!("{shown}{}{}", "*".repeat(secret.chars().count()), &rest[secret.len()..])
    };
    text.split_inclusive(char::is_whitespace).map(mask).collect()
}

/// Masks everything on a line of YAML but its keys and punctuation, with one `*` for each character. The line need
/// not be valid, so whatever is in doubt is masked.
fn keys_only(line: &str) -> String {
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let key = r#"(?<kept>(?:[\w.-]+|"[\w.-]+"):(?:\s|$)|"[\w.-]+":|-\s|[\s\[\]{},]+)"#;
        Regex::new(&format!(r#"{key}|"(?:\\.|[^"])*"?|'[^']*'?|#.*|[^\[\]{{}},]*[^\s\[\]{{}},]"#)).ok()
    });
    let mask = |token: &Captures| match token.name("kept") {
        Some(kept) => kept.as_str().to_owned(),
        None => "*".repeat(token[0].chars().count()),
    };
    TOKEN.as_ref().map(|token| token.replace_all(line, mask).into_owned()).unwrap_or_default()
}

/// Escapes whatever a terminal would act on or hide.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// Text from a file, cut to a length that a message can carry.
pub(super) fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text.into(),
    }
}

pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", shortened(text))
}
