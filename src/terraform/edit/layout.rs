//! The smallest changes to text that set a value, or add or remove a member, in the style around it.

use serde_json::Value;

use crate::code::{Node, Span, Syntax};

/// One edit to a file: the bytes to replace, and their new text.
pub struct Splice {
    pub span: Span,
    pub text: String,
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// Whether the text is unchanged when read as a number. Version 1.40 is not: it becomes 1.4.
fn survives_as_number(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(|number| number.is_finite() && number.to_string() == text)
}

/// Whether every YAML parser reads the text as a string even without quotes.
fn is_word(text: &str) -> bool {
    const KEYWORDS: &[&str] = &["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic())
        || text.starts_with(|c: char| c.is_ascii_digit()) && text.matches('.').count() > 1;
    starts_well
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@+/".contains(c))
        && !KEYWORDS.contains(&text.to_lowercase().as_str())
}

fn is_yaml(syntax: Syntax) -> bool {
    matches!(syntax, Syntax::BlockYaml | Syntax::FlowYaml)
}

pub fn scalar(syntax: Syntax, text: &str) -> String {
    if is_yaml(syntax) && is_word(text) { text.into() } else { quoted(text) }
}

/// Keeps the old value's quotes, or its lack of them where the new value allows.
pub fn replace_text(code: &str, node: &Node, value: &str) -> Splice {
    let old = &code[node.span.clone()];
    let text = match old.chars().next() {
        Some('"') => quoted(value),
        Some('\'') if !value.contains(|c: char| c == '\'' || c.is_control()) => format!("'{value}'"),
        _ if old.parse::<f64>().is_ok() && survives_as_number(value) => value.into(),
        _ => scalar(node.syntax, value),
    };
    Splice { span: node.span.clone(), text }
}

/// A key in the style of `neighbour`, the text of another key.
pub fn key(syntax: Syntax, neighbour: &str, name: &str) -> String {
    let is_bare = syntax != Syntax::Json
        && !neighbour.starts_with('"')
        && name.chars().all(|c| c.is_ascii_alphabetic());
    if is_bare { scalar(Syntax::FlowYaml, name) } else { quoted(name) }
}

pub fn entry(syntax: Syntax, neighbour: &str, name: &str, value: &Value) -> String {
    let assign = if syntax == Syntax::Hcl { " =" } else { ":" };
    let inner = if syntax == Syntax::BlockYaml { Syntax::FlowYaml } else { syntax };
    format!("{}{assign} {}", key(syntax, neighbour, name), inline(inner, neighbour, value))
}

/// A string or a mapping, on one line.
pub fn inline(syntax: Syntax, neighbour: &str, value: &Value) -> String {
    let Value::Object(map) = value else { return scalar(syntax, value.as_str().unwrap_or_default()) };
    let entries: Vec<_> = map.iter().map(|(name, value)| entry(syntax, neighbour, name, value)).collect();
    match (syntax, entries.as_slice()) {
        (Syntax::BlockYaml, [only]) => only.clone(),
        (Syntax::Hcl, _) => format!("{{ {} }}", entries.join(", ")),
        _ => format!("{{{}}}", entries.join(", ")),
    }
}

pub fn line_start(code: &str, at: usize) -> usize {
    code[..at].rfind('\n').map_or(0, |newline| newline + 1)
}

/// The line ending (CRLF or LF) of the line that holds `at`, or else of the line before.
fn line_end(code: &str, at: usize) -> &'static str {
    let newline = code[at..].find('\n').map(|length| at + length).or_else(|| code[..at].rfind('\n'));
    if newline.is_some_and(|newline| code[..newline].ends_with('\r')) { "\r\n" } else { "\n" }
}

/// The positions of the members of a list or mapping. In a YAML block, an item's span begins at its dash.
pub struct Members<'a> {
    code: &'a str,
    syntax: Syntax,
    is_list: bool,
    spans: Vec<Span>,
}

impl<'a> Members<'a> {
    pub fn of_map(code: &'a str, map: &Node) -> Self {
        Self {
            code,
            syntax: map.syntax,
            is_list: false,
            spans: map.entries().iter().map(|it| it.span.clone()).collect(),
        }
    }

    pub fn of_list(code: &'a str, syntax: Syntax, items: impl Iterator<Item = Span>) -> Self {
        let with_dash = |item: Span| match code[..item.start].trim_end().strip_suffix('-') {
            Some(before_dash) if syntax == Syntax::BlockYaml => before_dash.len()..item.end,
            _ => item,
        };
        Self { code, syntax, is_list: true, spans: items.map(with_dash).collect() }
    }

    /// Inserts a member ahead of an existing one, which leaves trailing commas and comments as they are.
    pub fn insert_before(&self, position: usize, member: &str) -> Option<Splice> {
        let at = self.spans.get(position)?.start;
        let (lead, end) = (&self.code[line_start(self.code, at)..at], line_end(self.code, at));
        let text = match self.syntax {
            Syntax::BlockYaml => {
                format!(
                    "{}{member}{end}{}",
                    if self.is_list { "- " } else { "" },
                    " ".repeat(lead.chars().count())
                )
            }
            _ if !lead.trim().is_empty() => format!("{member}, "),
            Syntax::Hcl if !self.is_list => format!("{member}{end}{lead}"),
            _ => format!("{member},{end}{lead}"),
        };
        Some(Splice { span: at..at, text })
    }

    /// Removes a member. Comments stay, even one that was about the member.
    pub fn remove(&self, position: usize) -> Option<Splice> {
        let member = self.spans.get(position)?;
        let is_blank = |gap: Span| {
            self.code.get(gap).is_some_and(|gap| gap.chars().all(|c| c == ',' || c.is_whitespace()))
        };
        let rest = &self.code[member.end..];
        let previous = position.checked_sub(1).and_then(|position| self.spans.get(position));
        let span = match (previous, self.spans.get(position + 1)) {
            (_, Some(next)) if is_blank(member.end..next.start) => member.start..next.start,
            (Some(previous), None) if is_blank(previous.end..member.start) => previous.end..member.end,
            _ => {
                let rest = rest.trim_start_matches([' ', '\t']);
                let rest = rest.strip_prefix(',').unwrap_or(rest).trim_start_matches([' ', '\t']);
                let start = line_start(self.code, member.start);
                match rest.strip_prefix(line_end(self.code, member.end)) {
                    Some(below) if self.code[start..member.start].trim().is_empty() => {
                        start..self.code.len() - below.len()
                    }
                    _ => member.start..self.code.len() - rest.len(),
                }
            }
        };
        Some(Splice { span, text: String::new() })
    }
}
