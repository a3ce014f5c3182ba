//! YAML as a tree that remembers positions. Scalars stay text, so `1.40` and `012` keep their zeros.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StructureStyle};

/// With [`Mode::Playbook`], these limits apply with every alias expanded.
pub(crate) const MAX_VALUES: usize = 100_000;
pub(crate) const MAX_TEXT: usize = 4 << 20;

/// What a text is read for.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// For its meaning: one document of limited size, with its aliases expanded and no custom tag.
    Playbook,
    /// For editing someone else's file: any number of documents, with each alias left where it is written.
    AsWritten,
}

impl Mode {
    pub fn max_depth(self) -> usize {
        match self {
            Self::Playbook => 32,
            Self::AsWritten => 64,
        }
    }
}

/// A YAML node, with its position in the source.
pub struct Node {
    pub span: Range<usize>,
    pub content: Content,
    pub style: Style,
    size: Size,
}

/// The value of a YAML node: null, a scalar, a sequence or a mapping.
pub enum Content {
    Empty,
    Text(String),
    List(Vec<Rc<Node>>),
    /// The pairs as written, with any duplicate keys and merge keys.
    Map(Vec<(Rc<Node>, Rc<Node>)>),
}

/// How a node is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A plain or quoted scalar, or a collection in brackets.
    Flow,
    /// A scalar after `|` or `>`, or a collection that is laid out by indentation.
    Block,
    /// An alias that was not expanded. Its content is empty.
    Alias,
}

/// Why a text has no tree.
pub enum YamlError {
    Syntax(ScanError),
    /// The text is valid up to this span.
    Refused(Range<usize>, Refusal),
}

/// What a [`Mode`] does not allow.
pub enum Refusal {
    Tag,
    RecursiveAlias,
    SecondDocument,
    TooDeep,
    TooLarge,
}

/// The size of a node once its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    depth: usize,
    values: usize,
    text: usize,
}

impl Node {
    pub(crate) fn empty() -> Self {
        Self { span: 0..0, content: Content::Empty, style: Style::Flow, size: Size::default() }
    }
}

/// The documents that are not empty. It stops at the first error, after which the rest cannot be trusted.
pub fn documents(text: &str, mode: Mode) -> Result<Vec<Rc<Node>>, YamlError> {
    let mut builder = Builder {
        mode,
        open: Vec::new(),
        anchors: BTreeMap::new(),
        total: Size::default(),
        documents: Vec::new(),
    };
    for event in Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false }) {
        let (event, span) = event.map_err(YamlError::Syntax)?;
        builder.take(event, span.byte_range().unwrap_or_default())?;
    }
    Ok(builder.documents)
}

/// A list or mapping whose end is still to come.
struct Open {
    start: usize,
    anchor: usize,
    style: Style,
    children: Vec<Rc<Node>>,
}

struct Builder {
    mode: Mode,
    open: Vec<Open>,
    anchors: BTreeMap<usize, Rc<Node>>,
    total: Size,
    documents: Vec<Rc<Node>>,
}

impl Builder {
    fn take(&mut self, event: Event, span: Range<usize>) -> Result<(), YamlError> {
        if self.mode == Mode::Playbook && event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err(YamlError::Refused(span, Refusal::Tag));
        }
        match event {
            Event::Scalar(text, style, anchor, _) => {
                let size = Size { depth: 0, values: 1, text: text.len() };
                let is_null =
                    style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let content = if is_null { Content::Empty } else { Content::Text(text.into()) };
                let is_block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
                let style = if is_block { Style::Block } else { Style::Flow };
                self.count(size, &span)?;
                self.place(Rc::new(Node { span, content, style, size }), anchor)
            }
            Event::Alias(_) if self.mode == Mode::AsWritten => {
                self.place(Rc::new(Node { span, style: Style::Alias, ..Node::empty() }), 0)
            }
            Event::Alias(anchor) => {
                let Some(node) = self.anchors.get(&anchor).cloned() else {
                    return Err(YamlError::Refused(span, Refusal::RecursiveAlias));
                };
                self.count(node.size, &span)?;
                self.place(node, 0)
            }
            Event::SequenceStart(style, anchor, _) | Event::MappingStart(style, anchor, _) => {
                self.count(Size { depth: 1, values: 1, text: 0 }, &span)?;
                let style = if style == StructureStyle::Block { Style::Block } else { Style::Flow };
                self.open.push(Open { start: span.start, anchor, style, children: Vec::new() });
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

    fn close(&mut self, end: usize, content: impl FnOnce(Vec<Rc<Node>>) -> Content) -> Result<(), YamlError> {
        let Some(Open { start, anchor, style, children }) = self.open.pop() else { return Ok(()) };
        let sizes = || children.iter().map(|child| child.size);
        let size = Size {
            depth: 1 + sizes().map(|size| size.depth).max().unwrap_or(0),
            values: 1 + sizes().map(|size| size.values).sum::<usize>(),
            text: sizes().map(|size| size.text).sum(),
        };
        // The parser ends a block where the next one starts, past any comments, which an edit must leave alone.
        let end = if self.mode == Mode::AsWritten && style == Style::Block {
            children.iter().rfind(|it| !it.span.is_empty()).map_or(start, |it| it.span.end)
        } else {
            end
        };
        self.place(Rc::new(Node { span: start..end, content: content(children), style, size }), anchor)
    }

    /// Adds a finished node to its parent, or makes it a document. The parser uses anchor 0 for "no anchor".
    fn place(&mut self, node: Rc<Node>, anchor: usize) -> Result<(), YamlError> {
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            // A stray `---` makes an empty document, which does no harm.
            None if matches!(node.content, Content::Empty) => {}
            None if self.mode == Mode::Playbook && !self.documents.is_empty() => {
                return Err(YamlError::Refused(node.span.clone(), Refusal::SecondDocument));
            }
            None => self.documents.push(node),
        }
        Ok(())
    }

    fn count(&mut self, size: Size, span: &Range<usize>) -> Result<(), YamlError> {
        self.total.values += size.values;
        self.total.text += size.text;
        if self.open.len() + size.depth > self.mode.max_depth() {
            return Err(YamlError::Refused(span.clone(), Refusal::TooDeep));
        }
        if self.mode == Mode::Playbook && (self.total.values > MAX_VALUES || self.total.text > MAX_TEXT) {
            return Err(YamlError::Refused(span.clone(), Refusal::TooLarge));
        }
        Ok(())
    }
}
