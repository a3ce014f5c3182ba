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
use ekslift_core::status::{State, Status};
use ekslift_model::clock;
use ekslift_model::clock::Clock;
use ekslift_report::live::Size;
use ekslift_report::{Page, live};
use jiff::{SignedDuration, Timestamp};

use super::output;

const FRAME: Duration = Duration::from_millis(125);
const CLEAR_ROW: &str = "\r\x1b[2K";
/// Erases from the second column down, since tmux copies the screen to its history when all of it is erased.
const CLEAR_BELOW: &str = "\r\x1b[2K\x1b[C\x1b[J\r";
/// Turns line wrap off and on, so that a terminal that draws a character wider than we expect does not add a row.
const NO_WRAP: [&str; 2] = ["\x1b[?7l", "\x1b[?7h"];

#[derive(Clone)]
struct Shown {
    status: Status,
    /// How far the run's clock is ahead of the system clock. Only `demo` runs ahead.
    lead: SignedDuration,
    keys: &'static str,
}

/// The status to draw. It has a separate lock from `DRAWN`, so that a runner's update never waits on a slow terminal.
static SHOWN: Mutex<Option<Shown>> = Mutex::new(None);
/// The frame that is on the terminal. Hold this lock while writing to the terminal.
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

/// Whether the live view can be used. Never in CI: some systems give a job a terminal, and log every frame.
pub fn is_available() -> bool {
    let variable = |name| std::env::var(name).unwrap_or_default().to_lowercase();
    std::io::stderr().is_terminal()
        && !["", "dumb", "unknown"].contains(&&*variable("TERM"))
        && ["", "0", "false"].contains(&&*variable("CI"))
        && size().is_some()
}

/// The room for the view: the terminal less its last column (where terminals differ), the cursor's row, and one
/// row of scrollback.
fn size() -> Option<Size> {
    let size = rustix::termios::tcgetwinsize(std::io::stderr()).ok().filter(|size| size.ws_col > 0)?;
    Some(Size { columns: usize::from(size.ws_col) - 1, rows: usize::from(size.ws_row).saturating_sub(2) })
}

/// Shows `status` from the next frame on. `now` is the time on the run's clock.
pub fn show(status: &Status, now: Timestamp, keys: &'static str) {
    static PAINTER: Once = Once::new();
    let lead = now.duration_since(Clock::system().now());
    *locked(&SHOWN) = Some(Shown { status: status.clone(), lead, keys });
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
    *locked(&SHOWN) = None;
    paint(&mut locked(&DRAWN));
}

/// Takes the view down permanently. If the run has stopped and has NodePools to show, their last state is
/// printed to the scrollback.
pub fn close(last: Option<&Status>) {
    CLOSED.store(true, Ordering::Relaxed);
    hide();
    let is_worth_keeping = |status: &&Status| status.state != State::Running && !status.pools.is_empty();
    if let Some((status, size)) = last.filter(is_worth_keeping).zip(size()) {
        let mut page = Page::default();
        live::last_look(page.end(), status, size.columns);
        output::progress(&page);
    }
}

/// Clears the view, lets `print` add whole lines to the scrollback, and redraws the view below them.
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
    let shown = if CLOSED.load(Ordering::Relaxed) { None } else { locked(&SHOWN).clone() };
    if shown.is_none() && drawn.is_none() {
        return;
    }
    if !is_in_foreground() {
        *drawn = None;
        return;
    }
    let next = shown.and_then(frame);
    if next != *drawn {
        write(&redraw_sequence(drawn.as_ref(), next.as_ref()));
        *drawn = next;
    }
}

fn frame(Shown { mut status, lead, mut keys }: Shown) -> Option<Frame> {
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

/// The escape sequences that draw `next`. Every row is rewritten, which repairs whatever a keypress or another
/// program has done to the view.
fn redraw_sequence(before: Option<&Frame>, next: Option<&Frame>) -> String {
    let Some(Frame { rows, size }) = next else { return CLEAR_BELOW.into() };
    // Erasing the whole view flickers, so do it only if rows may have moved or are no longer needed.
    let covers = before.is_some_and(|before| before.size == *size && before.rows.len() <= rows.len());
    let start = if covers { CLEAR_ROW } else { CLEAR_BELOW };
    let body: String = rows.iter().flat_map(|row| ["\n", CLEAR_ROW, row]).collect();
    format!("{start}{}{body}{}\r\x1b[{}A", NO_WRAP[0], NO_WRAP[1], rows.len())
}

/// Whether this process may draw. After Ctrl-Z and `bg`, or with `&`, the screen belongs to the shell.
fn is_in_foreground() -> bool {
    rustix::termios::tcgetpgrp(std::io::stderr()).ok().is_none_or(|group| group == rustix::process::getpgrp())
}

fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
