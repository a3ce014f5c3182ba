//! Lays a rehearsed run's steps over the playbook's windows.

use std::time::Duration;

use ekslift_model::text::{count, span};
use ekslift_playbook::Schedule;
use jiff::Timestamp;

use super::course::{Step, between};
use super::{Course, Window};
use crate::plan::calendar::{Calendar, DAYS_AHEAD};
use crate::plan::estimate::roughly;

pub fn window(schedule: &Schedule, course: &Course, now: Timestamp) -> Option<Window> {
    let steps = course.steps();
    (!schedule.is_empty() && steps.iter().any(|step| step.name.is_some())).then(|| lay(schedule, &steps, now))
}

fn lay(schedule: &Schedule, steps: &[Step], now: Timestamp) -> Window {
    let calendar = Calendar::new(schedule, now, DAYS_AHEAD);
    let (mut time, mut closes, mut starts_at, mut paused_before) = (now, now, None, Vec::new());
    for step in steps {
        let end = |start: Timestamp| start.saturating_add(step.time).unwrap_or(Timestamp::MAX);
        if let Some(name) = step.name
            && end(time) > closes
        {
            let Some(opening) = Calendar::new(schedule, time, DAYS_AHEAD).first_for(step.time).cloned()
            else {
                let message = format!("{name} takes {}, and no window has room for that", roughly(step.time));
                return Window {
                    fits: false,
                    starts_at,
                    ends_at: None,
                    pauses: paused_before.len(),
                    message,
                };
            };
            paused_before.extend((starts_at.is_some() && opening.start > time).then_some(name));
            (time, closes) = (opening.start, opening.end);
            starts_at.get_or_insert(time);
        }
        time = end(time);
    }

    let start = match starts_at.filter(|start| *start > now) {
        Some(start) => format!("started {}", calendar.told(start)),
        None => "started now".into(),
    };
    let message = match paused_before.first() {
        None if between(time, closes) > Duration::from_hours(30 * 24) => format!("{start}, it fits"),
        None => {
            let spare = Duration::from_mins(between(time, closes).as_secs() / 60);
            format!("{start}, it fits with {} to spare", span(spare))
        }
        Some(first) => {
            let whole = calendar.first_for(steps.iter().map(|step| step.time).sum());
            let whole = whole.map(|it| format!("; started {}, it fits", calendar.told(it.start)));
            format!(
                "{start}, it needs {}, the first before {first}, and ends {}{}",
                count(paused_before.len(), "pause"),
                calendar.told(time),
                whole.unwrap_or_default()
            )
        }
    };
    Window {
        fits: paused_before.is_empty(),
        starts_at,
        ends_at: Some(time),
        pauses: paused_before.len(),
        message,
    }
}

#[cfg(test)]
mod tests {
    use ekslift_playbook::{Period, When};
    use jiff::civil::time;
    use jiff::tz::TimeZone;

    use super::*;

    /// Over 22:00 to 23:00 each day, from 09:00.
    fn laid(steps: &[(Option<&str>, u64)]) -> Window {
        let when = When::Weekly { days: [true; 7], from: time(22, 0, 0, 0), to: time(23, 0, 0, 0) };
        let windows = vec![Period { when, time_zone: TimeZone::UTC, reason: None }];
        let steps: Vec<_> =
            steps.iter().map(|&(name, minutes)| Step { name, time: Duration::from_mins(minutes) }).collect();
        lay(&Schedule { windows, freezes: Vec::new() }, &steps, "2026-12-01T09:00:00Z".parse().unwrap())
    }

    #[test]
    fn a_run_starts_at_the_next_opening_and_pauses_only_between_steps() {
        let fitting = laid(&[(Some("wave 1"), 20), (Some("wave 2"), 25)]);
        assert_eq!(fitting.message, "started Tue 2026-12-01 22:00 UTC, it fits with 15m to spare");
        let split = laid(&[(Some("wave 1"), 40), (Some("wave 2"), 25)]);
        assert_eq!((split.fits, split.ends_at), (false, "2026-12-02T22:25:00Z".parse().ok()));
        assert!(split.message.contains("1 pause, the first before wave 2"), "{}", split.message);
        assert_eq!(laid(&[(Some("wave 1"), 61)]).ends_at, None);
    }

    #[test]
    fn a_bake_needs_no_window() {
        let baked = laid(&[(Some("the bump"), 10), (None, 24 * 60), (Some("wave 1"), 30)]);
        assert_eq!((baked.pauses, baked.ends_at), (0, "2026-12-02T22:40:00Z".parse().ok()));
    }
}
