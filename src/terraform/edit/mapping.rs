//! Sets one key of a YAML mapping, adding the key and its parents where they are missing.

use std::path::Path;

use super::layout;
use crate::code::{Code, Entry, Kind, Node, Span, Syntax};

/// One key of a mapping, with its value as YAML on one line.
pub struct Field {
    pub key: &'static str,
    pub value: String,
    /// A key that is mutually exclusive with this one, and that this field replaces.
    pub rival: Option<&'static str>,
}

/// Sets the field in the mapping at `path`, creating any missing parents. `None` if the text has a shape that is not
/// safe to edit.
pub fn set(bytes: &[u8], path: &[&str], field: &Field) -> Option<Vec<u8>> {
    let code = Code::parse(Path::new("playbook.yaml"), bytes).ok()?;
    let [root] = &code.documents[..] else { return None };
    let newline = if code.text.contains("\r\n") { "\r\n" } else { "\n" };
    let text = Text { text: &code.text, newline, step: step_of(&code.text, root) };
    let (span, new) = text.within(root, path, field, true)?;
    Some(code.bytes_with(span, &new))
}

/// A name as a YAML key, quoted if YAML could read it as a number, a boolean or null.
pub fn key(name: &str) -> String {
    layout::scalar(Syntax::BlockYaml, name)
}

fn column(text: &str, at: usize) -> usize {
    at - layout::line_start(text, at)
}

/// The file's indentation width.
fn step_of(text: &str, root: &Node) -> usize {
    let step = |entry: &Entry| {
        if entry.value.syntax != Syntax::BlockYaml {
            return None;
        }
        let inner = entry.value.entries().first()?;
        column(text, inner.key.start).checked_sub(column(text, entry.key.start))
    };
    root.entries().iter().find_map(step).unwrap_or(2)
}

/// Finds an entry by name, ignoring case as the playbook's reader does.
fn entry<'a>(map: &'a Node, name: &str) -> Option<&'a Entry> {
    map.entry(name).or_else(|| map.entries().iter().find(|entry| entry.name.eq_ignore_ascii_case(name)))
}

/// `{a: {key: value}}`
fn flow(path: &[&str], field: &Field) -> String {
    format!("{{{}}}", flow_entry(path, field))
}

fn flow_entry(path: &[&str], field: &Field) -> String {
    match path.split_first() {
        Some((name, rest)) => format!("{}: {}", key(name), flow(rest, field)),
        None => format!("{}: {}", field.key, field.value),
    }
}

struct Text<'a> {
    text: &'a str,
    newline: &'static str,
    step: usize,
}

type Splice = (Span, String);

impl Text<'_> {
    fn within(&self, map: &Node, path: &[&str], field: &Field, is_root: bool) -> Option<Splice> {
        let Kind::Map(_) = map.kind else { return None };
        let Some((name, rest)) = path.split_first() else {
            return match (entry(map, field.key), field.rival.and_then(|rival| entry(map, rival))) {
                (Some(own), _) => self.replace(own, &field.value),
                (None, Some(rival)) => Some((rival.key.start..self.end_of(rival)?, flow_entry(&[], field))),
                (None, None) => self.append(map, path, field, is_root),
            };
        };
        let Some(found) = entry(map, name) else { return self.append(map, path, field, is_root) };
        match &found.value.kind {
            Kind::Map(_) => self.within(&found.value, rest, field, false),
            // `coredns: latest` is short for its version.
            Kind::Text(_) if rest.is_empty() && field.key == "version" => self.replace(found, &field.value),
            Kind::Text(_) if rest.is_empty() => {
                let version = &self.text[found.value.span.clone()];
                self.replace(found, &format!("{{version: {version}, {}}}", flow_entry(&[], field)))
            }
            Kind::Null if map.syntax == Syntax::BlockYaml && self.is_bare(found) && !rest.is_empty() => {
                let at = self.line_end(found.key.end);
                Some((at..at, self.block(column(self.text, found.key.start) + self.step, rest, field)))
            }
            Kind::Null => self.replace(found, &flow(rest, field)),
            _ => None,
        }
    }

    /// Whether the entry has nothing after its colon, not even `~`.
    fn is_bare(&self, entry: &Entry) -> bool {
        let written = self.text.get(entry.value.span.clone()).unwrap_or_default();
        matches!(entry.value.kind, Kind::Null) && !["~", "null", "Null", "NULL"].contains(&written)
    }

    fn after_colon(&self, entry: &Entry) -> Option<usize> {
        let rest = &self.text[entry.key.end..];
        Some(self.text.len() - rest.trim_start_matches(' ').strip_prefix(':')?.len())
    }

    fn end_of(&self, entry: &Entry) -> Option<usize> {
        match entry.value.entries().last() {
            Some(last) if entry.value.syntax == Syntax::BlockYaml => self.end_of(last),
            _ if self.is_bare(entry) => self.after_colon(entry),
            _ => Some(self.text.get(..entry.value.span.end)?.trim_end().len()),
        }
    }

    fn replace(&self, entry: &Entry, value: &str) -> Option<Splice> {
        let (span, end) = (&entry.value.span, self.end_of(entry)?);
        let old = self.text.get(span.start..end).unwrap_or_default();
        Some(match (&entry.value.kind, old.chars().next()) {
            (Kind::Text(_), Some('"' | '\'')) if !value.starts_with(['{', '[']) => {
                (span.start..end, layout::replace_text(self.text, &entry.value, value).text)
            }
            (Kind::Text(_), _) | (Kind::List(_), Some('[')) => (span.start..end, value.into()),
            _ => (self.after_colon(entry)?..end, format!(" {value}")),
        })
    }

    fn append(&self, map: &Node, path: &[&str], field: &Field, is_root: bool) -> Option<Splice> {
        let Some(last) = map.entries().last() else {
            let inside = map.span.start + self.text.get(map.span.start..)?.find('{')? + 1;
            return Some((inside..inside, flow_entry(path, field)));
        };
        if map.syntax != Syntax::BlockYaml {
            let at = self.end_of(last)?;
            return Some((at..at, format!(", {}", flow_entry(path, field))));
        }
        let lines = self.block(column(self.text, last.key.start), path, field);
        // Add a top-level section at the end of the file, so that commented-out settings stay with their section.
        let at = self.line_end(if is_root { self.text.trim_end().len() } else { self.end_of(last)? });
        let is_spaced = is_root && self.text.trim_end().contains(&self.newline.repeat(2));
        Some((at..at, if is_spaced { self.newline.to_owned() + &lines } else { lines }))
    }

    /// The field under `path` as block YAML, with a line break before each line. The innermost mapping is on one line,
    /// as `init` writes it.
    fn block(&self, indent: usize, path: &[&str], field: &Field) -> String {
        let start = format!("{}{}", self.newline, " ".repeat(indent));
        match path {
            [name, rest @ ..] if !rest.is_empty() => {
                format!("{start}{}:{}", key(name), self.block(indent + self.step, rest, field))
            }
            _ => start + &flow_entry(path, field),
        }
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find(['\r', '\n']).map_or(self.text.len(), |length| at + length)
    }
}
