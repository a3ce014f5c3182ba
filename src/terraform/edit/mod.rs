//! Reads and changes one value in a file, and leaves every other byte as it is.

mod amis;
mod diff;
mod layout;
pub mod mapping;

use std::rc::Rc;

use ekslift_model::upgrade::{InputError, Place};

pub use self::amis::set_amis;
use crate::code::{Code, Kind, Node, Span};

fn refuse<T>(message: String, fix: &str) -> Result<T, InputError> {
    Err(InputError::new(message, fix))
}

/// A file's bytes after an edit, with a diff of the change.
#[derive(Debug)]
pub struct Edited {
    pub bytes: Vec<u8>,
    /// Shows nothing of the file but the value, so it is safe to keep. Empty if nothing changed.
    pub diff: String,
}

pub fn read_value(place: &Place, bytes: &[u8]) -> Result<String, InputError> {
    let code = open(place, bytes)?;
    literal(place, locate(place, &code)?.1).map(String::from)
}

pub fn set_value(place: &Place, bytes: &[u8], value: &str) -> Result<Edited, InputError> {
    let before = open(place, bytes)?;
    let (entry, node) = locate(place, &before)?;
    if literal(place, node)? == value {
        return Ok(Edited { bytes: bytes.into(), diff: String::new() });
    }
    let splice = layout::replace_text(&before.text, node, value);
    let bytes = before.bytes_with(splice.span, &splice.text);
    let after = open(place, &bytes).or_else(|_| unconfirmed(place))?;
    match locate(place, &after) {
        Ok((edited, node)) if node.text() == Some(value) => {
            Ok(Edited { diff: diff::of(place, (&before, &[entry]), (&after, &[edited])), bytes })
        }
        _ => unconfirmed(place),
    }
}

fn unconfirmed<T>(place: &Place) -> Result<T, InputError> {
    refuse(format!("{place} would not read back as the new value"), "make this change yourself")
}

fn open(place: &Place, bytes: &[u8]) -> Result<Code, InputError> {
    Code::parse(&place.file, bytes).or_else(|error| {
        refuse(format!("{} {error}", place.file.display()), "mend the file, or name another in the playbook")
    })
}

/// The documents that match the place's `document`, or all of them if it names none.
fn documents<'a>(place: &'a Place, code: &'a Code) -> impl Iterator<Item = &'a Rc<Node>> {
    let is_named = move |(at, document): &(usize, &Rc<Node>)| match place.document.as_deref() {
        None => true,
        Some(wanted) => match wanted.split_once('/') {
            Some((kind, name)) => is_object(document, kind, name),
            None => wanted.parse() == Ok(at + 1),
        },
    };
    code.documents.iter().enumerate().filter(is_named).map(|(_, document)| document)
}

fn is_object(document: &Rc<Node>, kind: &str, name: &str) -> bool {
    document.text_at(&["kind"]).is_some_and(|it| it.eq_ignore_ascii_case(kind))
        && document.text_at(&["metadata", "name"]) == Some(name)
}

/// The one value at the place, and the span of its entry.
fn locate<'a>(place: &'a Place, code: &'a Code) -> Result<(Span, &'a Rc<Node>), InputError> {
    let names = &place.key.0;
    let mut found: Vec<_> = documents(place, code).flat_map(|document| document.find(names)).collect();
    match (found.pop(), found.len()) {
        (Some(only), 0) => Ok(only),
        (Some(_), others) if code.documents.len() > 1 => refuse(
            format!("{place} matches {} values", others + 1),
            "choose one document with `document: KIND/NAME`",
        ),
        (Some(_), others) => refuse(format!("{place} is written {} times", others + 1), "keep one of them"),
        (None, _) => {
            let exists =
                |length: &usize| documents(place, code).any(|it| !it.find(&names[..*length]).is_empty());
            let fix = match (0..names.len()).rfind(exists) {
                None => "the file has no such document".into(),
                Some(length) => format!(
                    "add `{}` there with its present value, or correct the playbook's key",
                    names[length]
                ),
            };
            refuse(format!("cannot find {place}"), &fix)
        }
    }
}

fn literal<'a>(place: &Place, node: &'a Node) -> Result<&'a str, InputError> {
    match &node.kind {
        Kind::Text(text) => Ok(text),
        Kind::Null => refuse(format!("{place} is null"), "set it to the version that runs now"),
        Kind::List(_) | Kind::Map(_) => {
            refuse(format!("{place} holds several values"), "lengthen the playbook's key to name one of them")
        }
        _ => computed(place),
    }
}

fn computed<T>(place: &Place) -> Result<T, InputError> {
    refuse(
        format!("{place} is computed from something else"),
        "in the playbook, name the variable, local or anchor where the value is written out",
    )
}
