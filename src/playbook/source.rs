//! Decodes a file's text from UTF-8 or UTF-16, and maps byte offsets to lines.

use std::fs::File;
use std::io;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use super::Diagnostic;

const MAX_BYTES: usize = 1 << 20;

/// A range of bytes in `Source::text`.
pub type Span = Range<usize>;

/// Stops just past the limit, which is enough for `Source::decode` to refuse the file.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The name and decoded text of a YAML file.
pub struct Source {
    name: String,
    /// Without a byte order mark, and with every line ending in a bare line feed.
    pub text: String,
    /// Whether errors hide the values under this top-level key.
    pub may_hold_secrets: fn(&str) -> bool,
}

impl Source {
    pub fn decode(name: &str, bytes: &[u8], may_hold_secrets: fn(&str) -> bool) -> Result<Self, Diagnostic> {
        if bytes.len() > MAX_BYTES {
            return Err(Diagnostic::of_file(
                name,
                "the file is larger than 1 MiB",
                "check that this is the right file",
            ));
        }
        // A byte order mark overrides UTF-8.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        // Text copied from a wiki is often indented with no-break spaces, which YAML takes for letters.
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
        let source = Self { name: name.into(), text, may_hold_secrets };
        let not_text =
            |character| character == '\0' || (malformed && character == char::REPLACEMENT_CHARACTER);
        match source.text.match_indices(not_text).next() {
            Some((at, found)) => Err(source.diagnose(
                &(at..at + found.len()),
                "the file is neither UTF-8 nor UTF-16 with a byte order mark",
                "save it as UTF-8",
            )),
            None => Ok(source),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The lines under a top-level key, found by their indentation alone, so the rest need not be valid YAML.
    pub fn section(&self, key: &str) -> String {
        let is_other = |line: &&str| top_level_key(line).is_none_or(|it| !it.eq_ignore_ascii_case(key));
        let mut lines = self.text.split_inclusive('\n').skip_while(is_other);
        let first = lines.next();
        first.into_iter().chain(lines.take_while(|line| line.starts_with([' ', '\n', '#', '}']))).collect()
    }

    pub fn line_of(&self, span: &Span) -> usize {
        self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1
    }

    /// A diagnostic that underlines the first line of `span`.
    pub fn diagnose(&self, span: &Span, message: impl AsRef<str>, suggestion: impl AsRef<str>) -> Diagnostic {
        // The end of the file belongs to its last line.
        let text = self.text.trim_end_matches('\n');
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |newline| start + newline);
        let end = text.floor_char_boundary(span.end.clamp(start, line_end));
        let parts = [&text[line_start..start], &text[start..end], &text[end..line_end]];
        let section = text[..line_end].lines().rev().find_map(top_level_key).unwrap_or_default();
        let diagnostic = Diagnostic::of_file(&self.name, message, suggestion);
        diagnostic.on_line(self.line_of(&(start..end)), parts, (self.may_hold_secrets)(section))
    }
}

fn top_level_key(line: &str) -> Option<&str> {
    line.starts_with(char::is_alphabetic).then(|| line.split(':').next().unwrap_or_default().trim_end())
}
