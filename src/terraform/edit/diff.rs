//! A unified diff that shows only the value. Its neighbours, even on the same line, may be secrets.

use ekslift_model::upgrade::Place;
use similar::TextDiff;

use crate::code::{Code, Span};

/// `before` and `after` are each a file, with the spans of it that may be shown.
pub fn of(place: &Place, before: (&Code, &[Span]), after: (&Code, &[Span])) -> String {
    let (old, new) = (redacted(before), redacted(after));
    let file = place.file.to_string_lossy();
    TextDiff::from_lines(&old, &new).unified_diff().context_radius(0).header(&file, &file).to_string()
}

/// The file with the same line numbers, but with `…` for everything outside `shown` except leading spaces and
/// punctuation.
fn redacted((code, shown): (&Code, &[Span])) -> String {
    let (mut text, mut is_redacting) = (String::new(), false);
    for (at, character) in code.text.char_indices().filter(|(_, character)| *character != '\r') {
        if character == '\n' || shown.iter().any(|span| span.contains(&at)) {
            text.push(character);
            is_redacting = false;
        } else if !is_redacting {
            is_redacting = !" \t,-{}[]".contains(character);
            text.push(if is_redacting { '…' } else { character });
        }
    }
    if text.ends_with('\n') { text } else { text + "\n" }
}
