//! When changes may be made: the playbook's windows, less its freezes.

use std::ops::Range;
use std::time::Duration;

use ekslift_model::text::{moment, span};
use ekslift_playbook::{Period, Schedule, When};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, ToSpan};

/// How many days ahead to look for a window: enough to see past any yearly freeze.
pub const DAYS_AHEAD: i64 = 400;

/// A span of time. In a `Calendar`, one in which a maintenance window is open and no freeze applies.
pub type Opening = Range<Timestamp>;

/// The times at which the playbook's schedule allows changes, over a number of days from now.
pub struct Calendar<'a> {
    schedule: &'a Schedule,
    /// The span of time that the calendar covers, starting now.
    horizon: Opening,
    /// Sorted, not overlapping, and clipped to `horizon`.
    openings: Vec<Opening>,
}

impl<'a> Calendar<'a> {
    pub fn new(schedule: &'a Schedule, now: Timestamp, days: i64) -> Self {
        let horizon = now..now.saturating_add(SignedDuration::from_hours(days * 24)).unwrap_or(now);
        let windows = match schedule.windows.as_slice() {
            [] => vec![horizon.clone()],
            windows => joined(windows.iter().flat_map(|window| times(window, &horizon, Lean::Shorter))),
        };
        let freezes =
            joined(schedule.freezes.iter().flat_map(|freeze| times(freeze, &horizon, Lean::Longer)));
        let openings = windows.into_iter().flat_map(|window| without(window, &freezes)).collect();
        Self { schedule, horizon, openings }
    }

    /// The first opening that is at least `needed` long. One that is open already counts from now.
    pub fn first_for(&self, needed: Duration) -> Option<&Opening> {
        self.openings.iter().find(|opening| length(opening) >= needed)
    }

    pub fn is_open(&self) -> bool {
        self.openings.first().is_some_and(|opening| opening.start == self.horizon.start)
    }

    /// When the present opening ends. `None` if there is none, or if it lasts to the end of the calendar.
    pub fn closes(&self) -> Option<Timestamp> {
        self.openings
            .first()
            .map(|opening| opening.end)
            .filter(|end| self.is_open() && *end < self.horizon.end)
    }

    pub fn longest(&self) -> Option<Duration> {
        self.openings.iter().map(length).max()
    }

    /// Describes the schedule's present state as a clause, such as `the window closes in 30m`.
    pub fn present(&self) -> String {
        let now = self.horizon.start;
        let freeze_at = |time: Timestamp| {
            let holds = |freeze: &&Period| {
                times(freeze, &self.horizon, Lean::Longer).iter().any(|it| it.contains(&time))
            };
            let reason = self.schedule.freezes.iter().find(holds)?.reason.as_ref();
            Some(reason.map_or("a freeze".into(), |reason| format!("a freeze ({reason})")))
        };
        match self.closes() {
            Some(end) => {
                let left = span(length(&(now..end)));
                freeze_at(end).map_or(format!("the window closes in {left}"), |freeze| {
                    format!("{freeze} begins in {left}")
                })
            }
            None if self.is_open() => "no window closes and no freeze is ahead".into(),
            None => freeze_at(now).map_or("no window is open".into(), |freeze| format!("{freeze} is on")),
        }
    }

    /// Formats a time in the schedule's time zone, and in UTC like every other time shown.
    pub fn told(&self, time: Timestamp) -> String {
        let first = self.schedule.windows.iter().chain(&self.schedule.freezes).next();
        let local = time.to_zoned(first.map_or(TimeZone::UTC, |period| period.time_zone.clone()));
        match local.offset().is_zero() {
            true => format!("{} {}", local.strftime("%a"), moment(time)),
            false => {
                format!("{} ({})", local.strftime("%a %Y-%m-%d %H:%M %Z"), time.strftime("%a %H:%M UTC"))
            }
        }
    }
}

pub fn length(opening: &Opening) -> Duration {
    opening.end.duration_since(opening.start).unsigned_abs()
}

/// How to read a time that daylight saving repeats. Windows are read shorter and freezes longer, so that less
/// is allowed either way.
#[derive(Clone, Copy, PartialEq)]
enum Lean {
    Shorter,
    Longer,
}

/// Each occurrence of the period within `horizon`.
fn times(Period { when, time_zone, .. }: &Period, horizon: &Opening, lean: Lean) -> Vec<Opening> {
    let on_the_clock: Vec<(DateTime, DateTime)> = match when {
        When::Once { from, to } => vec![(*from, *to)],
        When::Weekly { days, from, to } => {
            let [first, last] = [horizon.start, horizon.end].map(|time| time_zone.to_datetime(time).date());
            let dates = first.yesterday().unwrap_or(first).series(1.day()).take_while(|date| *date <= last);
            dates
                .filter(|date| days[date.weekday().to_monday_zero_offset() as usize])
                .filter_map(|date| {
                    let end_date = if to > from { date } else { date.tomorrow().ok()? };
                    Some((date.to_datetime(*from), end_date.to_datetime(*to)))
                })
                .collect()
        }
    };
    let real = |(from, to)| {
        instant(time_zone, from, lean == Lean::Shorter).max(horizon.start)
            ..instant(time_zone, to, lean == Lean::Longer).min(horizon.end)
    };
    on_the_clock.into_iter().map(real).filter(|time| !time.is_empty()).collect()
}

fn instant(zone: &TimeZone, time: DateTime, second_showing: bool) -> Timestamp {
    let ambiguous = zone.to_ambiguous_timestamp(time);
    let found = match ambiguous.offset() {
        // Daylight saving skips this time, so use the moment at which the clocks jump.
        AmbiguousOffset::Gap { .. } => ambiguous
            .earlier()
            .ok()
            .and_then(|before| zone.following(before).next())
            .map(|jump| jump.timestamp()),
        _ if second_showing => ambiguous.later().ok(),
        _ => ambiguous.earlier().ok(),
    };
    found.unwrap_or(if time.year() < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// Sorts the spans, and merges those that touch or overlap.
fn joined(times: impl Iterator<Item = Opening>) -> Vec<Opening> {
    let mut times: Vec<_> = times.collect();
    times.sort_by_key(|time| time.start);
    times.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    times
}

fn without(window: Opening, freezes: &[Opening]) -> Vec<Opening> {
    let (mut parts, mut start) = (Vec::new(), window.start);
    for freeze in freezes.iter().filter(|freeze| freeze.start < window.end && window.start < freeze.end) {
        parts.push(start..freeze.start);
        start = freeze.end;
    }
    parts.push(start..window.end);
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::{Event, Limits};

    fn schedule(section: &str) -> Schedule {
        let text = format!("format: 1\ncluster: {{name: prod}}\nto: 1.35\nschedule: {section}\n");
        let playbook = ekslift_playbook::parse("test", text.as_bytes(), &[]).unwrap().playbook;
        let playbook = playbook.first_hop();
        let (schedule, limits) = (playbook.schedule.clone(), Limits::default());
        let event =
            Event::RunResumed { playbook: playbook.into(), limits, clear_halt: false, by: "ana".into() };
        assert_eq!(serde_json::from_value::<Event>(serde_json::json!(event)).unwrap(), event);
        schedule
    }

    /// In UTC.
    fn openings(section: &str, now: &str, days: i64) -> Vec<String> {
        let show =
            |it: &Opening| format!("{} to {}", it.start.strftime("%d %H:%M"), it.end.strftime("%d %H:%M"));
        Calendar::new(&schedule(section), now.parse().unwrap(), days).openings.iter().map(show).collect()
    }

    #[test]
    fn a_window_across_midnight_belongs_to_the_day_on_which_it_begins() {
        let tuesdays = "{time_zone: Europe/Berlin, windows: [{days: Tue, from: 22:00, to: 4:00}]}";
        assert_eq!(
            openings(tuesdays, "2026-12-02T01:00Z", 8),
            ["02 01:00 to 02 03:00", "08 21:00 to 09 03:00"]
        );
        assert_eq!(openings(tuesdays, "2026-12-02T03:00Z", 6), [""; 0]);
    }

    #[test]
    fn a_night_is_shorter_or_longer_when_the_clocks_change() {
        let nights = "{time_zone: Europe/Berlin, windows: [{days: sat, from: 22:00, to: 04:00}]}";
        assert_eq!(openings(nights, "2027-03-27T00:00Z", 2), ["27 21:00 to 28 02:00"]);
        assert_eq!(openings(nights, "2027-10-30T00:00Z", 2), ["30 20:00 to 31 03:00"]);
    }

    #[test]
    fn a_time_that_the_clocks_skip_or_repeat_allows_no_more_than_was_meant() {
        let until = "{time_zone: Europe/Berlin, windows: [{days: sun, from: 01:00, to: 02:30}]}";
        assert_eq!(openings(until, "2027-03-27T00:00Z", 2), ["28 00:00 to 28 01:00"]);
        assert_eq!(openings(until, "2027-10-30T00:00Z", 2), ["30 23:00 to 31 00:30"]);
        let frozen = until.replace("windows", "freezes");
        assert_eq!(
            openings(&frozen, "2027-10-30T00:00Z", 2),
            ["30 00:00 to 30 23:00", "31 01:30 to 01 00:00"]
        );
    }

    #[test]
    fn windows_join_and_freezes_cut_them() {
        let section = "{time_zone: utc, windows: [{days: [sat-sun]}, {days: fri, from: 18:00, to: 24:00}], \
                       freezes: [{from: 2026-12-05 09:00, to: 2026-12-05, time_zone: asia/tokyo}]}";
        assert_eq!(
            openings(section, "2026-12-01T00:00Z", 7),
            ["04 18:00 to 05 00:00", "05 15:00 to 07 00:00"]
        );
    }

    #[test]
    fn it_says_how_things_stand() {
        let schedule = schedule(
            "{time_zone: America/New_York, windows: [{from: 09:00, to: 17:00}], \
             freezes: [{from: 2026-12-24 12:00, to: 9999-12-31, reason: year end}]}",
        );
        let at = |now: &str| Calendar::new(&schedule, now.parse().unwrap(), DAYS_AHEAD);
        assert_eq!(at("2026-12-23T21:30Z").present(), "the window closes in 30m");
        assert_eq!(at("2026-12-24T16:00Z").present(), "a freeze (year end) begins in 1h");
        assert_eq!(at("2026-12-25T16:00Z").present(), "a freeze (year end) is on");
        let night = at("2026-12-23T23:00Z");
        assert_eq!(night.present(), "no window is open");
        let next = night.first_for(Duration::from_hours(3)).unwrap().start;
        assert_eq!(night.told(next), "Thu 2026-12-24 09:00 EST (Thu 14:00 UTC)");
        assert_eq!(night.first_for(Duration::from_hours(4)), None);
    }
}
