//! Results go to stdout, progress to stderr. A closed pipe is ignored: it must not abandon a run.

use std::fmt::Display;
use std::io::Write;
use std::os::fd::AsFd;

use clap::ValueEnum;
use serde::Serialize;

use super::wrap::wrap;
use crate::playbook::Diagnostic;
use crate::report::{DIM, PLAIN, Page, WARN};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    /// Prints a command's one result, as a document or as the page that `write` fills.
    pub fn print(self, document: &impl Serialize, write: impl FnOnce(&mut Page)) {
        match self {
            Self::Json => {
                bytes((serde_json::to_string_pretty(document).unwrap_or_default() + "\n").as_bytes())
            }
            Self::Text => {
                let mut page = Page::default();
                write(&mut page);
                result(&page);
            }
        }
    }
}

pub fn result(page: &Page) {
    let _ = anstream::stdout().write_all(fitted(page, std::io::stdout()).as_bytes());
}

pub fn progress(page: &Page) {
    let _ = anstream::stderr().write_all(fitted(page, std::io::stderr()).as_bytes());
}

/// Only for a terminal: in a file or a pipe, a line stays one line for `grep`.
fn fitted(page: &Page, stream: impl AsFd) -> String {
    const NARROWEST: u16 = 40;
    match rustix::termios::tcgetwinsize(stream) {
        Ok(size) if size.ws_col >= NARROWEST => wrap(page.as_str(), size.ws_col.into()),
        _ => page.as_str().into(),
    }
}

pub fn note(text: impl Display) {
    progress(Page::default().put(WARN, "note").line(PLAIN, format_args!(": {text}")));
}

/// A command's last line.
pub fn next(moves: impl Display) {
    progress(Page::default().put(DIM, "next").line(PLAIN, format_args!(": {moves}")));
}

pub fn json_line(value: &impl Serialize) {
    bytes((serde_json::to_string(value).unwrap_or_default() + "\n").as_bytes());
}

pub fn bytes(bytes: &[u8]) {
    let mut stdout = std::io::stdout().lock();
    let _ = stdout.write_all(bytes).and_then(|()| stdout.flush());
}

pub fn diagnostics(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        let _ = writeln!(anstream::stderr(), "{}\n", diagnostic.render(true).trim_end());
    }
}

/// `EKSLIFT_LOG=debug` traces our own modules. The libraries' logs stay off, since they can hold signed headers.
pub fn start_logging() {
    use tracing_subscriber::prelude::*;
    let level = std::env::var("EKSLIFT_LOG").ok().and_then(|level| level.parse().ok());
    let ours = tracing_subscriber::filter::Targets::new()
        .with_target("ekslift", level.unwrap_or(tracing::Level::ERROR));
    let _ = tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(ours)
        .try_init();
}
