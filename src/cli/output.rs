//! Results go to stdout, progress to stderr. A failed write is reported at the end: it must not abandon a run.

use std::fmt::Display;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::OnceLock;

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

/// The first write to stdout that failed.
static STDOUT_ERROR: OnceLock<std::io::Error> = OnceLock::new();

pub fn result(page: &Page) {
    let text = fitted(page, std::io::stdout());
    let mut stdout = anstream::stdout();
    screen::above(|| notice_failure(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())));
}

pub fn progress(page: &Page) {
    let text = fitted(page, std::io::stderr());
    screen::above(|| drop(anstream::stderr().write_all(text.as_bytes())));
}

fn notice_failure(written: std::io::Result<()>) {
    if let Err(error) = written {
        _ = STDOUT_ERROR.set(error);
    }
}

/// Whether stdout takes no more, so that a command that only prints can stop.
pub fn is_unread() -> bool {
    STDOUT_ERROR.get().is_some()
}

/// Why output that someone wanted was lost. Whoever closes a pipe has had all they want.
pub fn lost() -> Option<&'static std::io::Error> {
    STDOUT_ERROR.get().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
}

/// The flags that chose the playbook and the state directory, each after a space.
static FLAGS: OnceLock<String> = OnceLock::new();

pub fn suggest_with(flags: String) {
    _ = FLAGS.set(flags);
}

/// Adds the global flags to each suggested command that lacks them. A fix is stored without any, since it may be read
/// on another machine, and pasted like that it could reach another cluster.
fn with_flags(text: &str) -> String {
    const PROGRAM: &str = "`ekslift";
    let flags = FLAGS.get().map_or("", String::as_str);
    let lacks_flags =
        |rest: &str| rest.strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    let mut parts = text.split(PROGRAM);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, rest| text + PROGRAM + if lacks_flags(rest) { flags } else { "" } + rest)
}

/// Wraps the page only for a terminal: in a file or a pipe, a line stays one line for `grep`.
fn fitted(page: &Page, stream: impl AsFd) -> String {
    const NARROWEST: u16 = 40;
    let text = with_flags(page.as_str());
    match rustix::termios::tcgetwinsize(stream) {
        Ok(size) if size.ws_col >= NARROWEST => wrap(&text, size.ws_col.into()),
        _ => text,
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
    notice_failure(stdout.write_all(bytes).and_then(|()| stdout.flush()));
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
