//! Changes the AMIs that an EC2NodeClass selects, in a manifest or in a variable that feeds one.

use std::rc::Rc;

use ekslift_model::NodeClassName;
use ekslift_model::aws::AmiSelector;
use ekslift_model::upgrade::{InputError, Place};
use serde_json::{Value, json};

use super::layout::{Members, Splice};
use super::{Edited, computed, diff, documents, is_object, layout, locate, open, refuse, unconfirmed};
use crate::code::{Code, Kind, Node, Span};

const TERMS: &str = "amiSelectorTerms";
const FAMILY: &str = "amiFamily";
/// Karpenter allows 30 terms, and none takes more than a few splices.
const MOST_SPLICES: usize = 200;

/// Sets the AMI selector, one splice at a time, parsing the file again after each until it selects `to`.
pub fn set_amis(
    place: &Place,
    bytes: &[u8],
    class: &NodeClassName,
    to: &AmiSelector,
) -> Result<Edited, InputError> {
    let before = open(place, bytes)?;
    let (shown, mut splice) = next_splice(place, &before, class, to)?;
    let mut edited = Edited { bytes: bytes.into(), diff: String::new() };
    let mut code = open(place, bytes)?;
    for _ in 0..MOST_SPLICES {
        let Some(Splice { span, text }) = splice else { return Ok(edited) };
        edited.bytes = code.bytes_with(span, &text);
        code = open(place, &edited.bytes).or_else(|_| unconfirmed(place))?;
        let now_shown;
        (now_shown, splice) = next_splice(place, &code, class, to).or_else(|_| unconfirmed(place))?;
        if splice.is_none() {
            edited.diff = diff::of(place, (&before, &shown), (&code, &now_shown));
        }
    }
    unconfirmed(place)
}

/// The parts of the file that select AMIs, and the next change that they need.
fn next_splice(
    place: &Place,
    code: &Code,
    class: &NodeClassName,
    to: &AmiSelector,
) -> Result<(Vec<Span>, Option<Splice>), InputError> {
    let (entry, node) = locate_amis(place, code, class)?;
    let (text, terms) = (&code.text, json!(to.terms));
    let lacks_form = || {
        refuse(
            format!("{place} cannot hold {to}, which is another kind of selector"),
            "write `amiSelectorTerms` out in the class's manifest, and name the manifest in the playbook",
        )
    };
    let splice = match &node.kind {
        Kind::Map(_) => return manifest(place, text, node, to),
        Kind::List(items) if items.iter().all(|item| item.text().is_some()) => match to.ids() {
            Some(ids) => list(place, text, node, &json!(ids))?,
            None => return lacks_form(),
        },
        // Without an alias an EC2NodeClass needs `amiFamily`, which cannot be set from a bare list of terms.
        Kind::List(items) if to.alias().is_none() && items.iter().any(|it| it.entry("alias").is_some()) => {
            return lacks_form();
        }
        Kind::List(_) => list(place, text, node, &terms)?,
        Kind::Text(old) => {
            let new = match (to.alias(), to.ids().as_deref()) {
                (None, Some([id])) if old.starts_with("ami-") => id.to_string(),
                (Some(alias), _) if old.contains('@') => format!("{}@{}", alias.family, alias.release),
                (Some(alias), _) if !old.starts_with("ami-") => alias.release.into(),
                _ => return lacks_form(),
            };
            (*old != new).then(|| layout::replace_text(text, node, &new))
        }
        _ => return computed(place),
    };
    Ok((vec![entry], splice))
}

fn locate_amis<'a>(
    place: &'a Place,
    code: &'a Code,
    class: &NodeClassName,
) -> Result<(Span, &'a Rc<Node>), InputError> {
    if !place.key.0.is_empty() || place.document.is_some() {
        return locate(place, code);
    }
    let mut classes = documents(place, code).filter(|it| is_object(it, "EC2NodeClass", class));
    match (classes.next(), classes.next()) {
        (Some(only), None) => Ok((only.span.clone(), only)),
        (None, _) => refuse(
            format!("{place} has no EC2NodeClass named {class}"),
            "name the file that has, or give its `key` or `document`",
        ),
        _ => refuse(
            format!("{place} has more than one EC2NodeClass named {class}"),
            "give its number as `document`",
        ),
    }
}

/// `node` is the resource, the manifest or its spec.
fn manifest(
    place: &Place,
    code: &str,
    node: &Node,
    to: &AmiSelector,
) -> Result<(Vec<Span>, Option<Splice>), InputError> {
    let spec = ["manifest", "yaml_body", "spec"]
        .iter()
        .fold(node, |node, name| node.entry(name).map_or(node, |it| &it.value));
    let position = |name: &str| spec.entries().iter().position(|entry| entry.name == name);
    let (Some(terms), Some(terms_at)) = (spec.entry(TERMS), position(TERMS)) else {
        return refuse(
            format!("`{TERMS}` is not written out at {place}"),
            "in the playbook, name the manifest, file or variable that holds the class's images",
        );
    };
    let (family, members) = (spec.entry(FAMILY), Members::of_map(code, spec));
    let splice = match (family, &to.family) {
        (Some(_), None) => position(FAMILY).and_then(|position| members.remove(position)),
        (None, Some(wanted)) => members.insert_before(
            terms_at,
            &layout::entry(spec.syntax, &code[terms.key.clone()], FAMILY, &json!(wanted)),
        ),
        (Some(family), Some(wanted)) if family.value.text().is_some_and(|it| it != wanted) => {
            Some(layout::replace_text(code, &family.value, wanted))
        }
        _ => None,
    };
    let shown = [Some(terms), family].into_iter().flatten().map(|entry| entry.span.clone()).collect();
    Ok((shown, list(place, code, &terms.value, &json!(to.terms))?.or(splice)))
}

/// Items are added and removed at the front, so that restoring the old selector restores the file's exact bytes.
fn list(place: &Place, code: &str, node: &Node, wanted: &Value) -> Result<Option<Splice>, InputError> {
    let (Kind::List(items), Some(_), Value::Array(wanted)) = (&node.kind, node.literal(), wanted) else {
        return computed(place);
    };
    let (Some(first), Some(first_wanted)) = (items.first(), wanted.first()) else {
        return refuse(
            format!("{place} selects no image"),
            "write out the images that the class selects now",
        );
    };
    let members = Members::of_list(code, node.syntax, items.iter().map(|item| item.span.clone()));
    let neighbour = first.entries().first().map_or("", |entry| &code[entry.key.clone()]);
    if items.len() > wanted.len() {
        return Ok(members.remove(0));
    }
    if items.len() < wanted.len() {
        return Ok(members.insert_before(0, &layout::inline(first.syntax, neighbour, first_wanted)));
    }
    let differing = items.iter().zip(wanted).find(|(item, wanted)| item.literal().as_ref() != Some(wanted));
    Ok(differing.map(|(item, wanted)| replace_item(code, item, wanted, neighbour)))
}

fn replace_item(code: &str, item: &Node, wanted: &Value, neighbour: &str) -> Splice {
    let only = wanted.as_object().filter(|term| term.len() == 1).and_then(|term| term.iter().next());
    match (item.entries(), only, wanted.as_str()) {
        (_, _, Some(id)) => layout::replace_text(code, item, id),
        ([entry], Some((name, Value::String(text))), _) if entry.value.text().is_some() => {
            match entry.name == *name {
                true => layout::replace_text(code, &entry.value, text),
                false => Splice {
                    span: entry.key.clone(),
                    text: layout::key(item.syntax, &code[entry.key.clone()], name),
                },
            }
        }
        _ => Splice { span: item.span.clone(), text: layout::inline(item.syntax, neighbour, wanted) },
    }
}
