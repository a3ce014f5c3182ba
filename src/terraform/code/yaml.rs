//! YAML and JSON as a tree. YAML may be a Terraform template, in a file of its own or in a heredoc.

use std::rc::Rc;

use ekslift_playbook::yaml::{
    Content, Mode, Style, YamlError, {self},
};

use super::{Entry, Kind, Node, Span, Syntax};

pub fn parse_json(text: &str) -> Result<Vec<Rc<Node>>, String> {
    serde_json::from_str::<serde::de::IgnoredAny>(text)
        .map_err(|error| format!("is not valid JSON: {error}"))?;
    // JSON is valid YAML once its tabs are spaces. No value changes, since a JSON string cannot hold a raw tab.
    Template { text, holes: &[], is_json: true, offset: 0 }.documents(&text.replace('\t', " "))
}

/// The documents in `part` of `text`. `holes` are the expressions that are interpolated there.
pub fn parse(text: &str, part: Span, holes: &[Rc<Node>]) -> Result<Vec<Rc<Node>>, String> {
    Template { text, holes, is_json: false, offset: part.start }.documents(&masked(&text[part]))
}

/// Makes a template parse as YAML, keeping every byte offset: each `${...}` becomes a plain word, and each `%{...}`
/// line a comment.
fn masked(text: &str) -> String {
    let hide = |line: &str| {
        if line.trim_start().starts_with("%{") {
            return line.replacen('%', "#", 1);
        }
        let (mut shown, mut rest) = (String::new(), line);
        while let Some(hole) = first_hole(rest) {
            shown.extend([&rest[..hole.start], &"_".repeat(hole.len())]);
            rest = &rest[hole.end..];
        }
        shown + rest
    };
    text.split_inclusive('\n').map(hide).collect()
}

fn first_hole(text: &str) -> Option<Span> {
    let (start, mut depth) = (text.find("${")?, 0);
    let length = text[start..].bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        byte == b'}' && depth == 0
    })?;
    Some(start..start + length + 1)
}

/// The file that a masked YAML text comes from.
struct Template<'a> {
    text: &'a str,
    holes: &'a [Rc<Node>],
    is_json: bool,
    /// Where the YAML begins in `text`.
    offset: usize,
}

impl Template<'_> {
    fn documents(&self, masked: &str) -> Result<Vec<Rc<Node>>, String> {
        let documents = yaml::documents(masked, Mode::AsWritten).map_err(|error| match error {
            YamlError::Syntax(error) => format!("is not valid YAML at line {}", error.marker().line()),
            YamlError::Refused(..) => {
                format!("has values nested more than {} deep", Mode::AsWritten.max_depth())
            }
        })?;
        Ok(documents.iter().map(|document| self.node(document, Syntax::BlockYaml)).collect())
    }

    /// `around` is the syntax of the list or mapping that holds the node.
    fn node(&self, node: &yaml::Node, around: Syntax) -> Rc<Node> {
        let span = node.span.start + self.offset..node.span.end + self.offset;
        let own = match node.style {
            _ if self.is_json => Syntax::Json,
            Style::Block => Syntax::BlockYaml,
            Style::Flow | Style::Alias => Syntax::FlowYaml,
        };
        let (syntax, kind) = match &node.content {
            Content::List(items) => {
                (own, Kind::List(items.iter().map(|item| self.node(item, own)).collect()))
            }
            Content::Map(pairs) => {
                let entries =
                    pairs.iter().map(|(key, value)| entry(&self.node(key, own), self.node(value, own)));
                (own, Kind::Map(entries.collect()))
            }
            Content::Text(text) if node.style == Style::Flow => (around, self.scalar(text, &span)),
            Content::Empty if node.style == Style::Flow => (around, Kind::Null),
            Content::Text(_) | Content::Empty => (around, Kind::Opaque),
        };
        Rc::new(Node { span, syntax, kind })
    }

    fn scalar(&self, text: &str, span: &Span) -> Kind {
        let written = self.text.get(span.clone()).unwrap_or_default();
        let bare = written.trim_matches(['"', '\'']);
        if first_hole(bare) == Some(0..bare.len()) {
            let hole = self.holes.iter().find(|hole| span.contains(&hole.span.start));
            return hole.map_or(Kind::Opaque, |hole| Kind::Template(vec![hole.clone()]));
        }
        if written.contains("${") { Kind::Opaque } else { Kind::Text(text.into()) }
    }
}

fn entry(key: &Node, value: Rc<Node>) -> Entry {
    Entry {
        name: key.text().unwrap_or_default().into(),
        key: key.span.clone(),
        span: key.span.start..value.span.end.max(key.span.end),
        value,
    }
}
