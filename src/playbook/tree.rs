//! A playbook's YAML tree, or the diagnostic that says why it has none.

use std::rc::Rc;

use granit_parser::{ErrorKind, ScanError};

use crate::source::Span;
use crate::yaml::{
    MAX_TEXT, MAX_VALUES, Mode, Node, Refusal, YamlError, {self},
};
use crate::{Diagnostic, Source};

pub fn parse(source: &Source) -> Result<Rc<Node>, Diagnostic> {
    match yaml::documents(&source.text, Mode::Playbook) {
        Ok(mut documents) => Ok(documents.pop().unwrap_or_else(|| Rc::new(Node::empty()))),
        Err(YamlError::Syntax(error)) => Err(syntax_error(source, &error)),
        Err(YamlError::Refused(span, refusal)) => Err(refused(source, &span, refusal)),
    }
}

fn refused(source: &Source, span: &Span, refusal: Refusal) -> Diagnostic {
    let (message, suggestion) = match refusal {
        Refusal::Tag => (
            "a tag, which begins with `!`, means nothing here".into(),
            "write the value itself; quote text that begins with `!`",
        ),
        Refusal::RecursiveAlias => ("this alias is inside the value that it names".into(), "remove it"),
        Refusal::SecondDocument => (
            "a second YAML document begins here".into(),
            "remove the `---` above it, or give each document a file of its own",
        ),
        Refusal::TooDeep => (
            format!("values are nested more than {} deep", Mode::Playbook.max_depth()),
            "look for a run of brackets or dashes, or a chain of aliases",
        ),
        Refusal::TooLarge => (
            format!(
                "with its aliases written out, the file passes {MAX_VALUES} values or {} MiB here",
                MAX_TEXT >> 20
            ),
            "look for aliases that repeat other aliases",
        ),
    };
    source.diagnose(span, message, suggestion)
}

fn syntax_error(source: &Source, error: &ScanError) -> Diagnostic {
    let at = error.marker().byte_offset().unwrap_or(0);
    let span = at..source.text.ceil_char_boundary(at + 1);
    let suggestion = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return refused(source, &span, Refusal::TooDeep),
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
