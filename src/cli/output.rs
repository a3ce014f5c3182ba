//! Results go to stdout, progress to stderr. A closed pipe is ignored: it must not abandon a run.

use std::fmt::Display;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use ekslift_playbook::Diagnostic;
use ekslift_report::{DIM, PLAIN, Page, WARN};
use serde::Serialize;

use super::screen;
use super::wrap::wrap;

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

static STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

pub fn result(page: &Page) {
    let text = fitted(page, std::io::stdout());
    screen::above(|| notice_closing(anstream::stdout().write_all(text.as_bytes())));
}

pub fn progress(page: &Page) {
    let text = fitted(page, std::io::stderr());
    screen::above(|| drop(anstream::stderr().write_all(text.as_bytes())));
}

fn notice_closing(written: std::io::Result<()>) {
    if written.is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        STDOUT_CLOSED.store(true, Ordering::Relaxed);
    }
}

/// Whether stdout's pipe has closed, so that a command that only prints can stop.
pub fn is_unread() -> bool {
    STDOUT_CLOSED.load(Ordering::Relaxed)
}

/// Wraps the page only for a terminal: in a file or a pipe, a line stays one line for `grep`.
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

/// Prints a command's last line, which says what to do next.
pub fn next(moves: impl Display) {
    progress(Page::default().put(DIM, "next").line(PLAIN, format_args!(": {moves}")));
}

pub fn json_line(value: &impl Serialize) {
    bytes((serde_json::to_string(value).unwrap_or_default() + "\n").as_bytes());
}

pub fn bytes(bytes: &[u8]) {
    let mut stdout = std::io::stdout().lock();
    notice_closing(stdout.write_all(bytes).and_then(|()| stdout.flush()));
}

pub fn diagnostics(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        let _ = writeln!(anstream::stderr(), "{}\n", diagnostic.render(true).trim_end());
    }
}

/// The log's writer to stderr. It never returns an error, because the logger would report that on stderr, and
/// panic if stderr is what has closed.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        screen::above(|| drop(std::io::stderr().write_all(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// `EKSLIFT_LOG=debug` traces our own modules. The libraries' logs stay off, since they can hold signed headers.
pub fn start_logging() {
    use tracing_subscriber::prelude::*;
    let level = std::env::var("EKSLIFT_LOG").ok().and_then(|level| level.parse().ok());
    let ours = tracing_subscriber::filter::Targets::new()
        .with_target("ekslift", level.unwrap_or(tracing::Level::ERROR));
    let _ = tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(|| Log))
        .with(ours)
        .try_init();
}
