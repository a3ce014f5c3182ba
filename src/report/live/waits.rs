//! What the run is waiting for, what stands in its way, and how long its window lasts.

use std::time::Duration;

use ekslift_core::status::{Status, WaitKind};
use ekslift_model::text::span;
use ekslift_model::upgrade::{Blocker, Cause};
use jiff::Timestamp;

use super::line::Line;
use crate::{BOLD, DIM, PLAIN, WARN};

pub fn lines(status: &Status, now: Timestamp, rows: usize, width: usize) -> Vec<Line> {
    let mut lines = Vec::from_iter(status.message.as_ref().map(|message| Line::of(WARN, message)));
    let is_stalled = status.waits_for(WaitKind::Stall).is_some();
    if let Some(waiting) = &status.waiting {
        let so_far = whole(now, waiting.since);
        let time = match (waiting.kind, waiting.until.map(|until| whole(until, waiting.since))) {
            (WaitKind::Answer, _) => String::new(),
            (WaitKind::Soak, Some(length)) => format!("{so_far} of {length}"),
            (_, Some(limit)) => format!("{so_far}, limit {limit}"),
            (_, None) => so_far,
        };
        let time = Line::of(if is_stalled { WARN } else { DIM }, time);
        let on = Line::of(PLAIN, format_args!("Waiting for {}", waiting.on));
        lines.push(on.cut(width.saturating_sub(time.width() + 2).max(width * 2 / 3)).beside(time, width));
    }
    let has_spare_row = rows > lines.len() + usize::from(!status.blockers.is_empty());
    let window = if has_spare_row { status.window_closes_at } else { None };
    let room = rows.saturating_sub(lines.len() + usize::from(window.is_some()));
    lines.extend(blockers(&status.blockers, room, is_stalled));
    lines.extend(window.map(|closes| {
        let left = u64::try_from(closes.duration_since(now).as_secs()).unwrap_or(0);
        let overruns = status.seconds_left.is_some_and(|needed| needed > left);
        Line::of(DIM, format_args!("The window closes in {}", span(Duration::from_mins(left.div_ceil(60)))))
            .put(WARN, if overruns { ", so the run will pause before its end" } else { "" })
    }));
    lines.truncate(rows);
    lines
}

/// The time between two moments in whole seconds, so that the view does not flicker with the milliseconds.
fn whole(later: Timestamp, earlier: Timestamp) -> String {
    span(Duration::from_secs(later.duration_since(earlier).as_secs().try_into().unwrap_or(0)))
}

/// Whether the blocker is a normal part of a healthy wave.
fn is_routine(blocker: &Blocker) -> bool {
    matches!(blocker.cause, Cause::Disruption | Cause::Replacement | Cause::NotChosen | Cause::Budget)
}

/// Blockers with the same message share one row. Once the run has stalled, spare rows show the fixes.
fn blockers(blockers: &[Blocker], rows: usize, is_stalled: bool) -> Vec<Line> {
    let mut groups: Vec<(&Blocker, usize)> = Vec::new();
    let mut places = std::collections::BTreeMap::new();
    for blocker in blockers {
        let place = *places.entry(&blocker.message).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, alike)) => *alike += 1,
            None => groups.push((blocker, 1)),
        }
    }
    groups.sort_by_key(|(blocker, _)| is_routine(blocker));
    let hidden =
        groups.split_off(if groups.len() > rows { rows.saturating_sub(1).max(1) } else { groups.len() });
    let mut spare = rows.saturating_sub(groups.len() + usize::from(!hidden.is_empty()));
    let mut lines = Vec::new();
    for (blocker, alike) in groups {
        let (name, text) = if is_routine(blocker) && !is_stalled { (DIM, DIM) } else { (BOLD, PLAIN) };
        // Drop a node's domain, which is the same for every node and would push the message off the row.
        let is_node = blocker.node.as_deref() == Some(&blocker.object);
        let object = match blocker.object.split_once('.') {
            Some((host, _)) if is_node => host,
            _ => blocker.object.as_str(),
        };
        let others = if alike > 1 { format!(" +{}", alike - 1) } else { String::new() };
        let line = Line::of(name, format_args!("  {object}")).cut(40).put(DIM, others);
        lines.push(line.put(text, format_args!(": {}", blocker.message)));
        if is_stalled
            && spare > 0
            && let Some(fix) = blocker.fix.as_deref()
        {
            lines.push(Line::of(DIM, format_args!("    fix: {fix}")));
            spare -= 1;
        }
    }
    if !hidden.is_empty() {
        let more: usize = hidden.iter().map(|(_, alike)| alike).sum();
        lines.push(Line::of(DIM, format_args!("  and {more} more")));
    }
    lines.truncate(rows);
    lines
}
