//! The live view: a status and a size in, lines out. It never takes more room than it is given.

mod board;
mod gates;
mod heading;
mod line;
#[cfg(test)]
mod tests;
mod waits;

pub use heading::{assessment, outlook};
pub use line::Line;

use jiff::Timestamp;

use self::board::Board;
use crate::model::Trend;
use crate::report::Page;
use crate::runner::Status;

/// Past this the eye loses the row.
const WIDEST: usize = 110;
/// Below this, blank lines cost more than they give.
const AIRY: usize = 16;
/// Kept for the waits however few there are, so that the rest does not move when they come and go.
const WAIT_ROWS: usize = 4;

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

    let (board, gap) = (Board::new(status, now, width), usize::from(size.rows >= AIRY));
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

/// A row for each, then the board up to `phases`, then a row each in turn.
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

/// The gates, for someone who is about to go by them.
pub fn gates_at_a_glance(page: &mut Page, gates: &[Trend]) {
    const SIZE: Size = Size { columns: 77, rows: 10 };
    for line in gates::lines(gates, SIZE.rows, SIZE.columns) {
        Line::of(super::PLAIN, "  ").join(line.cut(SIZE.columns)).write(page);
    }
}
