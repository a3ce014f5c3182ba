//! YAML as a tree that remembers positions. Scalars stay text, so `1.40` and `012` keep their zeros.

use std::collections::BTreeMap;
use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError};

use super::diagnostic::{Diagnostic, quoted};
use super::source::{Source, Span};

const MAX_DEPTH: usize = 32;
/// Both are counted with every alias written out.
const MAX_VALUES: usize = 100_000;
const MAX_TEXT: usize = 4 << 20;

pub struct Node {
    pub span: Span,
    pub content: Content,
    size: Size,
}

pub enum Content {
    Empty,
    Text(String),
    List(Vec<Rc<Node>>),
    /// As written: duplicates and merge keys are the reader's business.
    Map(Vec<(Rc<Node>, Rc<Node>)>),
}

/// What a node amounts to once its aliases are written out.
#[derive(Clone, Copy, Default)]
struct Size {
    depth: usize,
    values: usize,
    text: usize,
}

/// The file's one document. After a syntax error there is no telling what the rest means.
pub fn parse(source: &Source) -> Result<Rc<Node>, Diagnostic> {
    let mut builder =
        Builder { source, open: Vec::new(), anchors: BTreeMap::new(), total: Size::default(), root: None };
    let options = granit_parser::options! { emit_comments: false };
    for event in Parser::new_from_str_with_options(&source.text, options) {
        let (event, span) = event.map_err(|error| syntax_error(source, &error))?;
        builder.take(event, span.byte_range().unwrap_or_default())?;
    }
    Ok(builder
        .root
        .unwrap_or_else(|| Rc::new(Node { span: 0..0, content: Content::Empty, size: Size::default() })))
}

/// A list or mapping whose end is still to come.
struct Open {
    start: usize,
    anchor: usize,
    children: Vec<Rc<Node>>,
}

struct Builder<'a> {
    source: &'a Source,
    open: Vec<Open>,
    anchors: BTreeMap<usize, Rc<Node>>,
    total: Size,
    root: Option<Rc<Node>>,
}

impl Builder<'_> {
    fn take(&mut self, event: Event, span: Span) -> Result<(), Diagnostic> {
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let message = format!("the tag {} means nothing here", quoted(&tag.original()));
            return Err(self.source.diagnose(
                &span,
                message,
                "write the value itself; quote text that begins with `!`",
            ));
        }
        match event {
            Event::Scalar(text, style, anchor, _) => {
                let size = Size { depth: 0, values: 1, text: text.len() };
                let is_null =
                    style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let content = if is_null { Content::Empty } else { Content::Text(text.into()) };
                self.count(size, &span)?;
                self.place(Rc::new(Node { span, content, size }), anchor)
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned().ok_or_else(|| {
                    self.source.diagnose(&span, "this alias is inside the value that it names", "remove it")
                })?;
                self.count(node.size, &span)?;
                self.place(node, 0)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.count(Size { depth: 1, values: 1, text: 0 }, &span)?;
                self.open.push(Open { start: span.start, anchor, children: Vec::new() });
                Ok(())
            }
            Event::SequenceEnd => self.close(span.end, Content::List),
            Event::MappingEnd => self.close(span.end, |children| {
                Content::Map(
                    children.as_chunks().0.iter().cloned().map(|[key, value]| (key, value)).collect(),
                )
            }),
            _ => Ok(()),
        }
    }

    fn close(
        &mut self,
        end: usize,
        content: impl FnOnce(Vec<Rc<Node>>) -> Content,
    ) -> Result<(), Diagnostic> {
        let Some(Open { start, anchor, children }) = self.open.pop() else { return Ok(()) };
        let sizes = || children.iter().map(|child| child.size);
        let size = Size {
            depth: 1 + sizes().map(|size| size.depth).max().unwrap_or(0),
            values: 1 + sizes().map(|size| size.values).sum::<usize>(),
            text: sizes().map(|size| size.text).sum(),
        };
        self.place(Rc::new(Node { span: start..end, content: content(children), size }), anchor)
    }

    /// Anchor 0 is the parser's "none".
    fn place(&mut self, node: Rc<Node>, anchor: usize) -> Result<(), Diagnostic> {
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match (self.open.last_mut(), &self.root) {
            (Some(parent), _) => parent.children.push(node),
            // A stray `---` makes an empty document, which does no harm.
            (None, _) if matches!(node.content, Content::Empty) => {}
            (None, None) => self.root = Some(node),
            (None, Some(_)) => {
                let suggestion = "remove the `---` above it, or give each document a file of its own";
                return Err(self.source.diagnose(
                    &node.span,
                    "a second YAML document begins here",
                    suggestion,
                ));
            }
        }
        Ok(())
    }

    fn count(&mut self, size: Size, span: &Span) -> Result<(), Diagnostic> {
        self.total.values += size.values;
        self.total.text += size.text;
        if self.open.len() + size.depth > MAX_DEPTH {
            return Err(too_deep(self.source, span));
        }
        if self.total.values > MAX_VALUES || self.total.text > MAX_TEXT {
            let message = format!(
                "with its aliases written out, the file passes {MAX_VALUES} values or {} MiB here",
                MAX_TEXT >> 20
            );
            return Err(self.source.diagnose(span, message, "look for aliases that repeat other aliases"));
        }
        Ok(())
    }
}

fn too_deep(source: &Source, span: &Span) -> Diagnostic {
    let message = format!("values are nested more than {MAX_DEPTH} deep");
    source.diagnose(span, message, "look for a run of brackets or dashes, or a chain of aliases")
}

fn syntax_error(source: &Source, error: &ScanError) -> Diagnostic {
    let at = error.marker().byte_offset().unwrap_or(0);
    let span = at..source.text.ceil_char_boundary(at + 1);
    let suggestion = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep(source, &span),
        _ if source.text.starts_with("```") => "remove the Markdown fence lines (```) from around the YAML",
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar
        | ErrorKind::TabAtBlockScalarStart => "indent with spaces: YAML does not allow tabs",
        ErrorKind::UnclosedQuotedScalar | ErrorKind::InvalidQuotedScalarIndent => "add the closing quote",
        ErrorKind::UnknownQuotedScalarEscape => "use single quotes around text that holds a backslash",
        ErrorKind::UnclosedFlowCollection { .. }
        | ErrorKind::MismatchedFlowCollectionEnd { .. }
        | ErrorKind::ExpectedFlowMappingSeparator
        | ErrorKind::ExpectedFlowSequenceSeparator => "look for a missing comma or closing bracket",
        ErrorKind::UnknownAnchor => {
            "define `&name` above its first `*name`, or quote text that begins with `*`"
        }
        _ => {
            "check the indentation here and on the line above, put a space after each key's colon, and quote text that holds `: `"
        }
    };
    source.diagnose(&span, format!("this is not valid YAML: {}", error.info()), suggestion)
}
