//! The changes that the fuzzer makes: to bytes, to words and lines, and to the values of JSON.

use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value, json};

const LONGEST: usize = 4 << 20;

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

pub fn mutant(input: &[u8], dice: &mut Rng) -> Vec<u8> {
    let rounds = 1 + dice.usize(..4) * dice.usize(..2);
    // Most changes to the bytes of JSON would stop at its syntax.
    let json = serde_json::from_slice::<Value>(input).ok().filter(|json| json.is_object() || json.is_array());
    let mut bytes = match json.filter(|_| dice.u8(..8) > 0) {
        Some(mut json) => {
            (0..rounds).for_each(|_| change_json(&mut json, dice));
            json.to_string().into_bytes()
        }
        None => (0..rounds).fold(input.to_vec(), |bytes, _| change_bytes(bytes, dice)),
    };
    bytes.truncate(LONGEST);
    bytes
}

fn pick<T: Copy>(choices: &[T], dice: &mut Rng) -> T {
    choices[dice.usize(..choices.len())]
}

/// The next run of bytes that fit, from anywhere.
fn run_of(bytes: &[u8], fits: fn(u8) -> bool, dice: &mut Rng) -> Range<usize> {
    let from = dice.usize(..=bytes.len());
    let inside = (from..bytes.len()).find(|&at| fits(bytes[at])).unwrap_or(from);
    let start = (0..inside).rfind(|&at| !fits(bytes[at])).map_or(0, |at| at + 1);
    start..(inside..bytes.len()).find(|&at| !fits(bytes[at])).unwrap_or(bytes.len())
}

fn change_bytes(mut bytes: Vec<u8>, dice: &mut Rng) -> Vec<u8> {
    let is_word: fn(u8) -> bool = |byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let in_line: fn(u8) -> bool = |byte| byte != b'\n';
    let at = dice.usize(..=bytes.len());
    let short = at..bytes.len().min(at + 1 + dice.usize(..8));
    let (range, new): (Range<usize>, Vec<u8>) = match dice.u8(..12) {
        0 => (at..bytes.len().min(at + 1), vec![dice.u8(..)]),
        1 => (short, Vec::new()),
        2 => (at..bytes.len(), Vec::new()),
        3 | 4 => (at..at, pick(MARKS, dice).into()),
        5 => (at..at, pick(MARKS, dice).repeat(1 << dice.u8(1..14)).into()),
        6 => (at..at, bytes[short].repeat(1 << dice.u8(..12))),
        7 | 8 => (run_of(&bytes, |byte| byte.is_ascii_digit(), dice), pick(NUMBERS, dice).into()),
        9 => (run_of(&bytes, is_word, dice), pick(MARKS, dice).into()),
        10 => (run_of(&bytes, is_word, dice), bytes[run_of(&bytes, is_word, dice)].to_vec()),
        _ => (run_of(&bytes, in_line, dice), bytes[run_of(&bytes, in_line, dice)].to_vec()),
    };
    drop(bytes.splice(range, new));
    bytes
}

fn size(json: &Value) -> usize {
    1 + match json {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.values().map(size).sum(),
        _ => 0,
    }
}

/// The value at this place in a walk of the whole, parents first.
fn nth<'a>(json: &'a mut Value, place: &mut usize) -> Option<&'a mut Value> {
    if *place == 0 {
        return Some(json);
    }
    *place -= 1;
    match json {
        Value::Array(items) => items.iter_mut().find_map(|item| nth(item, place)),
        Value::Object(fields) => fields.values_mut().find_map(|value| nth(value, place)),
        _ => None,
    }
}

fn change_json(whole: &mut Value, dice: &mut Rng) {
    let values = size(whole);
    let other = nth(whole, &mut dice.usize(..values)).unwrap().clone();
    let value = nth(whole, &mut dice.usize(..values)).unwrap();
    let keeps_its_type = dice.u8(..4) > 0;
    *value = match value.take() {
        _ if !keeps_its_type => match dice.u8(..6) {
            0 => Value::Null,
            1 => json!([]),
            2 => json!({}),
            3 => json!(""),
            _ => other,
        },
        Value::Null => other,
        Value::Bool(flag) => (!flag).into(),
        Value::Number(_) => serde_json::from_str(pick(NUMBERS, dice)).unwrap_or_default(),
        Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => pick(TIMES, dice).into(),
        Value::String(_) if other.is_string() && dice.bool() => other,
        Value::String(text) => String::from_utf8_lossy(&change_bytes(text.into(), dice)).into(),
        Value::Array(mut items) if !items.is_empty() => {
            let (one, another) = (dice.usize(..items.len()), dice.usize(..items.len()));
            match dice.u8(..4) {
                0 => _ = items.remove(one),
                1 => items.truncate(one),
                2 => items.swap(one, another),
                _ => items.insert(one, items[another].clone()),
            }
            items.into()
        }
        Value::Object(mut fields) if !fields.is_empty() => {
            let key = fields.keys().nth(dice.usize(..fields.len())).unwrap().clone();
            let moved = fields.remove(&key).filter(|_| dice.bool());
            let renamed = String::from_utf8_lossy(&change_bytes(key.into(), dice)).into_owned();
            fields.extend(moved.map(|value| (renamed, value)));
            fields.into()
        }
        Value::Array(_) | Value::Object(_) => json!([other]),
    };
}
