//! Escapes text so that Markdown shows it literally.
//!
//! A backslash stops markup, but a site such as GitHub still links addresses, and notifies whoever an `@` or a `#`
//! names. Only a code span stops that.

use ekslift_model::text::printable;

pub fn text(raw: &str) -> String {
    pieces(raw, |piece| {
        let words = piece.split(' ').map(|word| {
            let core = word.trim_start_matches('(').trim_end_matches([',', '.', ';', ')']);
            match word.split_once(core) {
                Some((before, after)) if is_linked(core) => format!("{before}`{core}`{after}"),
                _ => escaped(word),
            }
        });
        words.collect::<Vec<_>>().join(" ")
    })
}

pub fn code(raw: &str) -> String {
    pieces(raw, |piece| if piece.trim().is_empty() { piece.into() } else { format!("`{piece}`") })
}

/// Escapes the text of a fix, keeping the commands that it has in backticks as code spans.
pub fn advice(raw: &str) -> String {
    let parts = raw.split('`').enumerate().filter(|(_, part)| !part.is_empty());
    // Separate adjacent code spans, or their backticks would be read as one delimiter.
    let join = |all: String, part: String| {
        let gap = if all.ends_with('`') && part.starts_with('`') { " " } else { "" };
        all + gap + &part
    };
    parts.map(|(index, part)| if index % 2 == 1 { code(part) } else { text(part) }).fold(String::new(), join)
}

/// Renders the text between pipes, backticks and angle brackets, and writes those four as HTML entities: renderers
/// disagree about them inside a code span in a table.
fn pieces(raw: &str, render: impl Fn(&str) -> String) -> String {
    let (raw, mut all) = (printable(raw), String::new());
    let mut from = 0;
    for (at, special) in raw.match_indices(['|', '`', '<', '>']) {
        all += &render(&raw[from..at]);
        all += match special {
            "|" => "&#124;",
            "`" => "&#96;",
            "<" => "&lt;",
            _ => "&gt;",
        };
        from = at + 1;
    }
    all + &render(&raw[from..])
}

/// Whether the word could be rendered as a mention, an issue reference, a link, mathematics or an emoji.
fn is_linked(word: &str) -> bool {
    let lower = word.to_lowercase();
    let is_time = word.chars().all(|c| c.is_ascii_digit() || c == ':') && !word.starts_with(':');
    word.contains(['@', '#', '$'])
        || ["//", "www.", "gh-"].iter().any(|sign| lower.contains(sign))
        || (word.matches(':').count() > 1 && !is_time)
}

fn escaped(word: &str) -> String {
    word.chars().fold(String::new(), |mut safe, c| {
        match c {
            '&' => safe.push_str("&amp;"),
            '\\' | '*' | '_' | '[' | ']' | '~' | '{' | '}' => safe.extend(['\\', c]),
            _ => safe.push(c),
        }
        safe
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text() {
        for (raw, safe) in [
            ("plain words (1.35), at 09:00:00.", "plain words (1.35), at 09:00:00."),
            ("<img src=x> &lt;", "&lt;img src=x&gt; &amp;lt;"),
            ("a|b\\|c", "a&#124;b\\\\&#124;c"),
            ("**b** _i_ ~~s~~ `c`", "\\*\\*b\\*\\* \\_i\\_ \\~\\~s\\~\\~ &#96;c&#96;"),
            ("[x](javascript:y)", "\\[x\\](javascript:y)"),
            ("![x](https://e.example/p.png)", "`![x](https://e.example/p.png`)"),
            ("ask @org/team, see #12 (GH-3).", "ask `@org/team`, see `#12` (`GH-3`)."),
            ("WWW.e.example :tada: $x$", "`WWW.e.example` `:tada:` `$x$`"),
            ("@a`<b>", "`@a`&#96;&lt;b&gt;"),
            ("one\n# two\x1b", "`one\\n#` two\\\\u\\{1b\\}"),
        ] {
            assert_eq!(text(raw), safe);
        }
    }

    #[test]
    fn nothing_ends_a_code_span_early() {
        assert_eq!(code("a`b|<i>"), "`a`&#96;`b`&#124;&lt;`i`&gt;");
        assert_eq!(advice("run `x @y`, or @z`<b>"), "run `x @y`, or `@z`&lt;`b`&gt;");
        assert_eq!(advice("@a`@b`"), "`@a` `@b`");
    }
}
