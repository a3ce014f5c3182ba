//! A proptest strategy for inputs that are nearly right: a seed, with a few parts replaced.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

/// What means something to one parser or another.
#[rustfmt::skip]
const MARKS: &[&str] = &[
    "", " ", "\n", "\r", "\t", "\0", "\u{feff}", "é", "İ", "💥", "\u{202e}", "\"", "'", "`", "\\", ".", ",", ":", ": ", "- ",
    "-", "+", "/", "..", "@", "%", "=", "!", "*", "?", "#", "[", "]", "{", "}", "(", ")", "&a ", "*a", "<<: ", "---\n", "|\n",
    "${", "<<EOT\n", "null", "true", "v", "e", "Ki", "d",
];
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "0", "-1", "1", "00", "24", "60", "255", "9999", "65535", "65536", "2147483647", "4294967295", "4294967296",
    "9223372036854775807", "18446744073709551615", "99999999999999999999999", "1e308", "-1e308", "1e-320", "0.5", "NaN", "inf",
];
const TIMES: &[&str] = &["1970-01-01T00:00:00Z", "9999-12-30T22:00:00Z", "-009999-01-02T02:00:00Z"];

/// What takes the place of a part of the input.
#[derive(Clone, Debug)]
enum Change {
    Remove,
    CutShort,
    Mark(&'static str, usize),
    Number(&'static str),
    Byte(u8),
    /// Another part of the same input.
    Copy(Index),
}

pub fn mutants(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let change = prop_oneof![
        2 => Just(Change::Remove),
        1 => Just(Change::CutShort),
        3 => select(MARKS).prop_map(|mark| Change::Mark(mark, 1)),
        1 => (select(MARKS), 1..14_usize).prop_map(|(mark, power)| Change::Mark(mark, 1 << power)),
        3 => select(NUMBERS).prop_map(Change::Number),
        1 => any::<u8>().prop_map(Change::Byte),
        3 => any::<Index>().prop_map(Change::Copy),
    ];
    let changes = prop::collection::vec((any::<Index>(), change, any::<bool>()), 1..4);
    // Most changes to the bytes of JSON would stop at its syntax, so usually change its values.
    (select(seeds), changes, prop::bool::weighted(0.875)).prop_map(|(seed, changes, keeps_syntax)| {
        match serde_json::from_slice(&seed) {
            Ok(mut json @ (Value::Object(_) | Value::Array(_))) if keeps_syntax => {
                changes.iter().for_each(|(at, change, _)| change_value(&mut json, at, change));
                json.to_string().into_bytes()
            }
            _ => changes
                .iter()
                .fold(seed, |bytes, (at, change, is_line)| change_bytes(bytes, at, change, *is_line)),
        }
    })
}

/// The run of bytes that fit, at or after a place.
fn run_at(bytes: &[u8], at: &Index, fits: fn(&u8) -> bool) -> Range<usize> {
    let from = at.index(bytes.len() + 1);
    let inside = bytes[from..].iter().position(fits).map_or(from, |ahead| from + ahead);
    let before = bytes[..inside].iter().rev().take_while(|byte| fits(byte)).count();
    inside - before..inside + bytes[inside..].iter().take_while(|byte| fits(byte)).count()
}

/// With `is_line`, whole lines are removed and copied, and a mark is inserted. Otherwise each replaces a word.
fn change_bytes(mut bytes: Vec<u8>, at: &Index, change: &Change, is_line: bool) -> Vec<u8> {
    let fits: fn(&u8) -> bool = if is_line {
        |byte| *byte != b'\n'
    } else {
        |byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte)
    };
    let (part, point) = (run_at(&bytes, at, fits), at.index(bytes.len() + 1));
    let (old, new) = match change {
        Change::Remove => (part, Vec::new()),
        Change::CutShort => (point..bytes.len(), Vec::new()),
        Change::Mark(mark, times) => (if is_line { point..point } else { part }, mark.repeat(*times).into()),
        Change::Number(number) => (run_at(&bytes, at, u8::is_ascii_digit), Vec::from(*number)),
        Change::Byte(byte) => (point..bytes.len().min(point + 1), vec![*byte]),
        Change::Copy(from) => (part, bytes[run_at(&bytes, from, fits)].to_vec()),
    };
    drop(bytes.splice(old, new));
    bytes
}

fn pointers(json: &Value, own: String) -> Vec<String> {
    let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
    let children: Vec<_> = match json {
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (escaped(key), value)).collect(),
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|(key, child)| pointers(child, format!("{own}/{key}")));
    below.chain([own.clone()]).collect()
}

fn change_value(whole: &mut Value, at: &Index, change: &Change) {
    let pointers = pointers(whole, String::new());
    let pointer: &String = at.get(&pointers);
    let new = match (whole.pointer(pointer).unwrap().clone(), change) {
        (_, Change::Copy(from)) => whole.pointer(from.get::<String>(&pointers)).unwrap().clone(),
        (_, Change::Byte(byte)) => {
            [json!(null), json!([]), json!({}), json!("")][usize::from(byte % 4)].clone()
        }
        (Value::String(text), _) if text.parse::<jiff::Timestamp>().is_ok() => json!(at.get(TIMES)),
        (Value::String(text), _) => {
            json!(String::from_utf8_lossy(&change_bytes(text.into(), at, change, false)))
        }
        (Value::Number(_), Change::Number(number)) => serde_json::from_str(number).unwrap_or_default(),
        (Value::Bool(flag), _) => json!(!flag),
        (Value::Array(items), Change::Mark(..)) => json!([&items[..], &items[..]].concat()),
        (Value::Array(items), _) => json!(items[..at.index(items.len().max(1))]),
        (Value::Object(fields), _) => {
            let dropped = at.index(fields.len().max(1));
            fields
                .into_iter()
                .enumerate()
                .filter(|(place, _)| *place != dropped)
                .map(|(_, field)| field)
                .collect()
        }
        (Value::Null | Value::Number(_), _) => json!(0),
    };
    *whole.pointer_mut(pointer).unwrap() = new;
}
