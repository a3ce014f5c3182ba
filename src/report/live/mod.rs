//! The live view: renders a run's status as lines that always fit the given terminal size.

mod board;
mod gates;
mod heading;
mod line;
#[cfg(test)]
mod tests;
mod waits;

use ekslift_core::status::Status;
use ekslift_model::upgrade::Trend;
use jiff::Timestamp;

use self::board::Board;
pub use self::heading::{assessment, outlook};
use self::line::Line;
use super::{PLAIN, Page};

/// The most columns to use. A wider row is hard to follow across the screen.
const WIDEST: usize = 110;
/// The fewest rows at which the sections are separated by blank lines.
const LEAST_ROWS_FOR_GAPS: usize = 16;
/// Rows reserved for what the run is waiting for, so that the other sections do not move as waits come and go.
const WAIT_ROWS: usize = 4;

/// The space available to the live view, in terminal columns and rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// `keys` says what Ctrl-C would do.
pub fn view(status: &Status, now: Timestamp, size: Size, keys: &str) -> Vec<Line> {
    let width = size.columns.min(WIDEST);
    let mut lines = Vec::from_iter((size.rows > 2).then(|| heading::title(status, keys, width)));
    lines.push(heading::headline(status, now, width));

    let (board, gap) = (Board::new(status, now, width), usize::from(size.rows >= LEAST_ROWS_FOR_GAPS));
    let room = size.rows.saturating_sub(lines.len() + gap * if status.gates.is_empty() { 2 } else { 3 });
    let wanted = [board.rows(), WAIT_ROWS, gates::rows(&status.gates, width)];
    let [for_board, _, for_gates] = share(room, wanted, status.phases.len());
    let for_waits = room - for_board - for_gates;
    for section in [
        board.lines(for_board),
        gates::lines(&status.gates, for_gates, width),
        waits::lines(status, now, for_waits, width),
    ] {
        lines.extend((gap > 0 && !section.is_empty()).then(Line::default));
        lines.extend(section);
    }
    lines.into_iter().take(size.rows).map(|line| line.cut(width)).collect()
}

/// Divides `room` rows among the board, the waits and the gates: one each and a second for the waits, then the board up
/// to `phases`, then one each in turn.
fn share(mut room: usize, wanted: [usize; 3], phases: usize) -> [usize; 3] {
    let mut given = [0; 3];
    let first = [0, 1, 2, 1].into_iter().chain(std::iter::repeat_n(0, phases.saturating_sub(1)));
    for section in first.chain([2, 1, 0].into_iter().cycle().take(room * 3)) {
        if room > 0 && given[section] < wanted[section] {
            given[section] += 1;
            room -= 1;
        }
    }
    given
}

/// What stays in the scrollback once a run has stopped: its phases and its pools.
pub fn last_look(page: &mut Page, status: &Status, columns: usize) {
    const MOST_ROWS: usize = 24;
    let width = columns.min(WIDEST);
    heading::title(status, "", width).write(page);
    for line in Board::new(status, status.updated_at, width).lines(MOST_ROWS) {
        line.cut(width).write(page);
    }
}

/// A compact view of the gates, for an operator who is asked to approve a canary.
pub fn gates_at_a_glance(page: &mut Page, gates: &[Trend]) {
    const SIZE: Size = Size { columns: 77, rows: 10 };
    for line in gates::lines(gates, SIZE.rows, SIZE.columns) {
        Line::of(PLAIN, "  ").join(line.cut(SIZE.columns)).write(page);
    }
}
