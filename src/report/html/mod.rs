//! A report as one HTML file, which runs nothing and fetches nothing.

mod axis;
mod chart;
mod timeline;

use base64::Engine;
use ekslift_model::text::printable as safe;
use maud::{Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use self::axis::Axis;
use super::Document;
use crate::document::{Block, Cell, Section, Table, Tone};

pub const OPENING: &str = "<!DOCTYPE html>\n<!-- ekslift report -->\n";

const STYLE: &str = include_str!("style.css");

pub fn html(document: &Document) -> String {
    // The Content Security Policy allows only our style sheet, in case any markup slips past the escaping.
    let style_hash = base64::engine::general_purpose::STANDARD.encode(Sha256::digest(STYLE));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style_hash}'; img-src data:; base-uri 'none'; form-action 'none'"
    );
    let page = html! {
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (document.outcome.word) ": " (document.subject()) " of " (safe(&document.title)) }
                // An empty icon stops the browser from requesting a favicon.
                link rel="icon" href="data:,";
                style { (PreEscaped(STYLE)) }
            }
            body {
                (header(document))
                main { @for section in &document.sections { (self::section(section)) } }
                footer { (document.colophon) }
                svg.patterns aria-hidden="true" {
                    pattern #hatch width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" {
                        rect width="6" height="6" {}
                        line x1="3" x2="3" y2="6" {}
                    }
                }
            }
        }
    };
    format!("{OPENING}{}\n", page.into_string())
}

fn header(document: &Document) -> Markup {
    let outcome = &document.outcome;
    html! {
        header {
            p.eyebrow {
                span { (document.subject()) @if !document.rehearsal { " report" } }
                @if let Some(ticket) = &document.ticket { span.ticket { (safe(ticket)) } }
                @if document.simulated { span.simulated { "Simulated: no real cluster was changed" } }
            }
            h1 { (safe(&document.title)) }
            div class={ "outcome " (tone(outcome.tone)) } {
                p { strong { (outcome.word) } " " span { (safe(&outcome.sentence)) } }
                @if !outcome.notes.is_empty() { ul { @for note in &outcome.notes { li { (safe(note)) } } } }
            }
            dl.figures {
                @for figure in &document.figures {
                    div {
                        dt { (safe(&figure.label)) }
                        dd class=(tone(figure.tone)) { (safe(&figure.value)) }
                        dd.detail { (safe(&figure.detail)) }
                    }
                }
            }
            dl.facts { @for (name, value) in &document.facts { div { dt { (name) } dd { (content(value)) } } } }
            nav { @for section in &document.sections { a href={ "#" (anchor(section)) } { (section.title) } " " } }
        }
    }
}

fn anchor(section: &Section) -> String {
    section.title.to_lowercase().replace(' ', "-")
}

fn section(section: &Section) -> Markup {
    html! {
        section id=(anchor(section)) {
            h2 { (section.title) }
            @for block in &section.blocks {
                @match block {
                    Block::Heading(heading) => h3 { (safe(heading)) },
                    Block::Text(paragraph) => p { (safe(paragraph)) },
                    Block::Table(rows) => (table(rows)),
                    Block::Appendix(title, rows) => details { summary { (safe(title)) } (table(rows)) },
                    Block::Timeline(run) => (timeline::timeline(&Axis::of(run))),
                    Block::Charts(run, gates) => (chart::charts(&Axis::of(run), gates)),
                }
            }
        }
    }
}

fn table(Table { columns, rows }: &Table) -> Markup {
    html! {
        div.table {
            table {
                thead { tr { @for column in *columns { th { (column) } } } }
                tbody { @for row in rows { tr { @for cell in row { td.brief[cell.is_brief] { (content(cell)) } } } "\n" } }
            }
        }
    }
}

fn content(cell: &Cell) -> Markup {
    let text = if cell.is_code {
        html! { code { (safe(&cell.text)) } }
    } else {
        html! { (safe(&cell.text)) }
    };
    html! {
        @if cell.tone == Tone::Plain { (text) } @else { span class=(tone(cell.tone)) { (text) } }
        @if let Some(note) = &cell.note { " " small { (safe(note)) } }
        @if let Some(fix) = &cell.fix {
            " " small {
                "Fix: "
                @for (index, part) in safe(fix).split('`').enumerate() {
                    @if index % 2 == 1 { code { (part) } } @else { (part) }
                }
            }
        }
    }
}

/// One entry of a legend.
fn key(class: &str, meaning: &str) -> Markup {
    html! { span { i class=(class) {} (meaning) } " " }
}

fn tone(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Quiet => "quiet",
        Tone::Good => "good",
        Tone::Warn => "warn",
        Tone::Bad => "bad",
    }
}
