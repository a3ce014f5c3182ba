//! YAML and JSON as a tree. YAML may be a Terraform template, in a file of its own or in a heredoc.

use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

use super::{Entry, Kind, Node, Span, Syntax};

const DEEPEST: usize = 64;

pub fn parse_json(text: &str) -> Result<Vec<Rc<Node>>, String> {
    serde_json::from_str::<serde::de::IgnoredAny>(text)
        .map_err(|error| format!("is not valid JSON: {error}"))?;
    // Outside its strings, where a tab cannot be, JSON is YAML once its tabs are spaces.
    Builder { text, holes: &[], is_json: true, open: Vec::new() }.documents(&text.replace('\t', " "), 0)
}

/// The documents in `part` of `text`. `holes` are the expressions that are interpolated there.
pub fn parse(text: &str, part: Span, holes: &[Rc<Node>]) -> Result<Vec<Rc<Node>>, String> {
    Builder { text, holes, is_json: false, open: Vec::new() }
        .documents(&masked(&text[part.clone()]), part.start)
}

/// The same number of bytes, with each `${...}` a plain word and each `%{...}` a comment.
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

/// A list or mapping whose end is still to come.
struct Open {
    start: usize,
    syntax: Syntax,
    children: Vec<Rc<Node>>,
}

struct Builder<'a> {
    text: &'a str,
    holes: &'a [Rc<Node>],
    is_json: bool,
    open: Vec<Open>,
}

impl Builder<'_> {
    fn documents(mut self, yaml: &str, offset: usize) -> Result<Vec<Rc<Node>>, String> {
        let mut documents = Vec::new();
        for event in Parser::new_from_str_with_options(yaml, granit_parser::options! { emit_comments: false })
        {
            let (event, span) =
                event.map_err(|error| format!("is not valid YAML at line {}", error.marker().line()))?;
            let span = span.byte_range().unwrap_or_default();
            let done = self.take(event, span.start + offset..span.end + offset);
            if self.open.len() > DEEPEST {
                return Err(format!("has values nested more than {DEEPEST} deep"));
            }
            match (done, self.open.last_mut()) {
                (Some(node), Some(parent)) => parent.children.push(node),
                (Some(node), None) if !matches!(node.kind, Kind::Null) => documents.push(node),
                _ => {}
            }
        }
        Ok(documents)
    }

    /// The node that this event completes.
    fn take(&mut self, event: Event, span: Span) -> Option<Rc<Node>> {
        let kind = match event {
            Event::Scalar(text, style, ..) => {
                let written = self.text.get(span.clone())?;
                let bare = written.trim_matches(['"', '\'']);
                match style {
                    _ if first_hole(bare) == Some(0..bare.len()) => {
                        let hole = self.holes.iter().find(|hole| span.contains(&hole.span.start));
                        hole.map_or(Kind::Opaque, |hole| Kind::Template(vec![hole.clone()]))
                    }
                    _ if written.contains("${") => Kind::Opaque,
                    ScalarStyle::Literal | ScalarStyle::Folded => Kind::Opaque,
                    ScalarStyle::Plain if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") => Kind::Null,
                    _ => Kind::Text(text.into()),
                }
            }
            Event::Alias(_) => Kind::Opaque,
            Event::SequenceStart(style, ..) | Event::MappingStart(style, ..) => {
                let syntax = match style {
                    _ if self.is_json => Syntax::Json,
                    StructureStyle::Block => Syntax::BlockYaml,
                    StructureStyle::Flow => Syntax::FlowYaml,
                };
                self.open.push(Open { start: span.start, syntax, children: Vec::new() });
                return None;
            }
            Event::SequenceEnd => return self.close(span.end, Kind::List),
            Event::MappingEnd => {
                return self.close(span.end, |children| {
                    Kind::Map(children.as_chunks().0.iter().map(entry).collect())
                });
            }
            _ => return None,
        };
        let syntax = self.open.last().map_or(Syntax::BlockYaml, |parent| parent.syntax);
        Some(Rc::new(Node { span, syntax, kind }))
    }

    fn close(&mut self, end: usize, kind: impl FnOnce(Vec<Rc<Node>>) -> Kind) -> Option<Rc<Node>> {
        let Open { start, syntax, children } = self.open.pop()?;
        // The parser ends a block where the next one starts, past any comments.
        let end = match syntax {
            Syntax::BlockYaml => {
                children.iter().rfind(|it| !it.span.is_empty()).map_or(start, |it| it.span.end)
            }
            _ => end,
        };
        Some(Rc::new(Node { span: start..end, syntax, kind: kind(children) }))
    }
}

fn entry([key, value]: &[Rc<Node>; 2]) -> Entry {
    Entry {
        name: key.text().unwrap_or_default().into(),
        key: key.span.clone(),
        span: key.span.start..value.span.end.max(key.span.end),
        value: value.clone(),
    }
}
