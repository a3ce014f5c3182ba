//! `kubectl create configmap` and `kubectl create namespace` send protobuf, whatever the server offers.

use serde_json::{Value, json};

use crate::Kind;

/// `None` for any other kind, or for damaged input.
pub fn decode(kind: Kind, body: &[u8]) -> Option<Value> {
    if !matches!(kind, Kind::ConfigMap | Kind::Namespace) {
        return None;
    }
    let envelope = fields(body.strip_prefix(b"k8s\0")?)?;
    let object = fields(first(&envelope, 2)?)?;
    let metadata = fields(first(&object, 1)?)?;
    let mut json = json!({
        "metadata": {
            "name": str::from_utf8(first(&metadata, 1)?).ok()?,
            "labels": text_map(&metadata, 11)?,
            "annotations": text_map(&metadata, 12)?,
        },
    });
    if kind == Kind::ConfigMap {
        json["data"] = text_map(&object, 2)?;
    }
    Some(json)
}

type Fields<'a> = Vec<(u64, &'a [u8])>;

/// The length-delimited fields of a message, by number.
fn fields(mut bytes: &[u8]) -> Option<Fields<'_>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (tag, number) = (varint(&mut bytes)?, varint(&mut bytes)?);
        match tag & 7 {
            0 => {}
            2 => fields.push((tag >> 3, bytes.split_off(..usize::try_from(number).ok()?)?)),
            _ => return None,
        }
    }
    Some(fields)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn first<'a>(fields: &Fields<'a>, number: u64) -> Option<&'a [u8]> {
    fields.iter().find(|(field, _)| *field == number).map(|(_, bytes)| *bytes)
}

fn text_map(message: &Fields, number: u64) -> Option<Value> {
    let entries = message.iter().filter(|(field, _)| *field == number).map(|(_, entry)| {
        let entry = fields(entry)?;
        Some((str::from_utf8(first(&entry, 1)?).ok()?, str::from_utf8(first(&entry, 2)?).ok()?))
    });
    entries.collect()
}
