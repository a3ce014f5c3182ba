//! A unified diff that shows only the value. Its neighbours, even on the same line, may be secrets.

use similar::TextDiff;

use crate::model::Place;
use crate::terraform::code::{Code, Span};

/// Each side is a file, and the parts of it that may be shown.
pub fn of(place: &Place, before: (&Code, &[Span]), after: (&Code, &[Span])) -> String {
    let (old, new) = (veiled(before), veiled(after));
    let file = place.file.to_string_lossy();
    TextDiff::from_lines(&old, &new).unified_diff().context_radius(0).header(&file, &file).to_string()
}

/// The same lines, with `…` for all else that is more than layout.
fn veiled((code, shown): (&Code, &[Span])) -> String {
    let (mut text, mut is_veiling) = (String::new(), false);
    for (at, character) in code.text.char_indices().filter(|(_, character)| *character != '\r') {
        if character == '\n' || shown.iter().any(|span| span.contains(&at)) {
            text.push(character);
            is_veiling = false;
        } else if !is_veiling {
            is_veiling = !" \t,-{}[]".contains(character);
            text.push(if is_veiling { '…' } else { character });
        }
    }
    if text.ends_with('\n') { text } else { text + "\n" }
}
