//! Keeps the live view below the scrollback.
//!
//! Between frames the cursor rests on a blank row above the view. Erasing from there down is right however
//! the terminal has rewrapped the view since, and whatever is typed lands on that row. No mode stays changed
//! after a write, so even `kill -9` leaves a terminal that works.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use anstream::adapter::strip_str;
use anstream::{AutoStream, ColorChoice};
use jiff::{SignedDuration, Timestamp};

use crate::clock::{self, Clock};
use crate::report::Page;
use crate::report::live::{self, Size};
use crate::runner::{State, Status};

const FRAME: Duration = Duration::from_millis(125);
const CLEAR_ROW: &str = "\r\x1b[2K";
/// From the second column, since tmux copies the screen to its history when all of it is erased.
const CLEAR_BELOW: &str = "\r\x1b[2K\x1b[C\x1b[J\r";
/// A terminal that takes some character for wider than we do must not add a row.
const NO_WRAP: [&str; 2] = ["\x1b[?7l", "\x1b[?7h"];

#[derive(Clone)]
struct Subject {
    status: Status,
    /// The run's clock less the system's. Only `demo` has any.
    lead: SignedDuration,
    keys: &'static str,
}

/// Apart from `DRAWN`, so that a runner need not wait on a slow terminal to say where it is.
static SUBJECT: Mutex<Option<Subject>> = Mutex::new(None);
/// What is on the terminal. Whoever writes there holds this.
static DRAWN: Mutex<Option<Frame>> = Mutex::new(None);
/// A signal has asked for a halt, which the runner records only once its present write has ended.
static HALTING: AtomicBool = AtomicBool::new(false);
static CLOSED: AtomicBool = AtomicBool::new(false);

#[derive(PartialEq)]
struct Frame {
    rows: Vec<String>,
    size: Size,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Some CI systems give a job a terminal, and keep every frame in its log.
pub fn is_available() -> bool {
    let variable = |name| std::env::var(name).unwrap_or_default().to_lowercase();
    std::io::stderr().is_terminal()
        && !["", "dumb", "unknown"].contains(&&*variable("TERM"))
        && ["", "0", "false"].contains(&&*variable("CI"))
        && size().is_some()
}

/// Less the last column, where terminals differ, the cursor's row, and one row of the scrollback.
fn size() -> Option<Size> {
    let size = rustix::termios::tcgetwinsize(std::io::stderr()).ok().filter(|size| size.ws_col > 0)?;
    Some(Size { columns: usize::from(size.ws_col) - 1, rows: usize::from(size.ws_row).saturating_sub(2) })
}

/// From the next frame on. `now` is the time on the run's clock.
pub fn show(status: &Status, now: Timestamp, keys: &'static str) {
    static PAINTER: Once = Once::new();
    let lead = now.duration_since(Clock::system().now());
    *locked(&SUBJECT) = Some(Subject { status: status.clone(), lead, keys });
    PAINTER.call_once(|| {
        std::thread::spawn(|| {
            loop {
                paint(&mut locked(&DRAWN));
                clock::block_for(FRAME);
            }
        });
    });
}

pub fn show_halting() {
    HALTING.store(true, Ordering::Relaxed);
}

pub fn hide() {
    *locked(&SUBJECT) = None;
    paint(&mut locked(&DRAWN));
}

/// For good. What a run that got anywhere has come to stays in the scrollback.
pub fn close(last: Option<&Status>) {
    CLOSED.store(true, Ordering::Relaxed);
    hide();
    let has_story = |status: &&Status| status.state != State::Running && !status.pools.is_empty();
    if let Some((status, size)) = last.filter(has_story).zip(size()) {
        let mut page = Page::default();
        live::last_look(page.end(), status, size.columns);
        super::output::progress(&page);
    }
}

/// Makes room for whole lines, which then belong to the scrollback.
pub fn above(print: impl FnOnce()) {
    let mut drawn = locked(&DRAWN);
    let was_shown = drawn.take().is_some() && is_in_foreground();
    if was_shown {
        write(CLEAR_BELOW);
    }
    print();
    if was_shown {
        paint(&mut drawn);
    }
}

fn paint(drawn: &mut Option<Frame>) {
    let subject = locked(&SUBJECT).clone().filter(|_| !CLOSED.load(Ordering::Relaxed));
    if subject.is_none() && drawn.is_none() {
        return;
    }
    if !is_in_foreground() {
        *drawn = None;
        return;
    }
    let next = subject.and_then(frame);
    if next != *drawn {
        write(&strokes(drawn.as_ref(), next.as_ref()));
        *drawn = next;
    }
}

fn frame(Subject { mut status, lead, mut keys }: Subject) -> Option<Frame> {
    if HALTING.load(Ordering::Relaxed) {
        (status.stopping, keys) = (true, "Ctrl-C exits at once");
    }
    let (size, mut page) = (size()?, Page::default());
    let now = Clock::system().now().saturating_add(lead).ok()?;
    live::view(&status, now, size, keys).iter().for_each(|line| line.write(&mut page));
    let has_colour = AutoStream::choice(&std::io::stderr()) != ColorChoice::Never;
    let row = |row: &str| if has_colour { row.into() } else { strip_str(row).to_string() };
    let rows: Vec<_> = page.as_str().lines().map(row).collect();
    (!rows.is_empty()).then_some(Frame { rows, size })
}

/// Every row is written again, which mends whatever a key or another program has done to the view.
fn strokes(before: Option<&Frame>, next: Option<&Frame>) -> String {
    let Some(Frame { rows, size }) = next else { return CLEAR_BELOW.into() };
    // Erasing everything flickers, so that is only for rows that may have moved or are no longer needed.
    let covers = before.is_some_and(|before| before.size == *size && before.rows.len() <= rows.len());
    let start = if covers { CLEAR_ROW } else { CLEAR_BELOW };
    let body: String = rows.iter().flat_map(|row| ["\n", CLEAR_ROW, row]).collect();
    format!("{start}{}{body}{}\r\x1b[{}A", NO_WRAP[0], NO_WRAP[1], rows.len())
}

/// After Ctrl-Z and `bg`, or with `&`, the screen is the shell's.
fn is_in_foreground() -> bool {
    rustix::termios::tcgetpgrp(std::io::stderr()).ok().is_none_or(|group| group == rustix::process::getpgrp())
}

fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
