//! The `schedule` section: maintenance windows and freezes.

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::TimeZone;

use super::Invalid;
use crate::reader::{Fields, Value, did_you_mean, invalid};
use crate::values;

/// Limited because every period is expanded over a year's calendar before every step.
const MOST_PERIODS: usize = 200;
const DAY_NAMES: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The maintenance windows and change freezes of a playbook. With no windows, any time outside a freeze will do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    pub windows: Vec<Period>,
    pub freezes: Vec<Period>,
}

impl Schedule {
    pub fn is_empty(&self) -> bool {
        self.windows.is_empty() && self.freezes.is_empty()
    }
}

/// One maintenance window or change freeze.
#[derive(Clone, Debug, PartialEq)]
pub struct Period {
    pub when: When,
    pub time_zone: TimeZone,
    pub reason: Option<String>,
}

/// The times that a window or freeze covers, in the period's own time zone. `to` is exclusive.
#[derive(Clone, Debug, PartialEq)]
pub enum When {
    /// Starts on each of `days`, which lists Monday first. Unless `to` is after `from`, it ends on the next day.
    Weekly {
        days: [bool; 7],
        from: Time,
        to: Time,
    },
    Once {
        from: DateTime,
        to: DateTime,
    },
}

/// What `from` or `to` says.
#[derive(Clone, Copy, PartialEq)]
enum Bound {
    Daily(Time),
    /// `24:00`.
    EndOfDay,
    Day(Date),
    Moment(DateTime),
}

pub(super) fn read(value: &Value) -> Option<Schedule> {
    let fields = value.fields(&["time_zone", "windows", "freezes"])?;
    let zone =
        fields.mentions("time_zone").then(|| fields.parse("time_zone", time_zone).unwrap_or(TimeZone::UTC));
    let periods = |key| {
        let list = fields.get(key)?;
        let periods = list.list(|item| period(&item, zone.as_ref()))?;
        if periods.len() > MOST_PERIODS {
            return list.reject(
                format!("{} has more than {MOST_PERIODS} entries", list.name()),
                "remove those that are past, and use `days` for one that repeats",
            );
        }
        Some(periods)
    };
    Some(Schedule {
        windows: periods("windows").unwrap_or_default(),
        freezes: periods("freezes").unwrap_or_default(),
    })
}

fn period(value: &Value, shared_zone: Option<&TimeZone>) -> Option<Period> {
    let fields = value.fields(&["days", "from", "to", "time_zone", "reason"])?;
    // A guess at the zone would start an upgrade hours outside its window.
    let zone = match shared_zone {
        Some(shared) if !fields.mentions("time_zone") => Some(shared.clone()),
        _ => fields.require("time_zone", "Europe/Berlin").and_then(|zone| zone.parse(time_zone)),
    };
    let (reason, when) = (fields.parse("reason", values::one_line), when(value, &fields));
    Some(Period { when: when?, time_zone: zone?, reason })
}

fn when(value: &Value, fields: &Fields) -> Option<When> {
    use Bound::*;
    let days = fields.get("days").map(days);
    if !fields.mentions("from") && !fields.mentions("to") && fields.mentions("days") {
        return Some(When::Weekly { days: days??, from: Time::MIN, to: Time::MIN });
    }
    let from = fields.require("from", "\"22:00\"").and_then(|from| from.parse(bound));
    let to_value = fields.require("to", "\"04:00\"")?;
    let weekly = |from, to| Some(When::Weekly { days: days.unwrap_or(Some([true; 7]))?, from, to });
    let (from, to) = match (to_value.parse(bound)?, from?) {
        (Daily(to), Daily(from)) if from == to => {
            return to_value
                .reject(format!("{} ends when it begins", value.name()), "for whole days, give only `days`");
        }
        (Daily(to), Daily(from)) => return weekly(from, to),
        (EndOfDay, Daily(from)) => return weekly(from, Time::MIN),
        (_, EndOfDay) => return fields.get("from")?.reject("nothing begins at `24:00`", "write `00:00`"),
        (Day(to), Day(from)) => (from.into(), to.tomorrow().unwrap_or(to).into()),
        (Day(to), Moment(from)) => (from, to.tomorrow().unwrap_or(to).into()),
        (Moment(to), Day(from)) => (from.into(), to),
        (Moment(to), Moment(from)) => (from, to),
        _ => {
            return to_value.reject(
                format!("{} has a date at one end only", value.name()),
                "give `from` and `to` both a date, or both only a time of day",
            );
        }
    };
    if let Some(days) = fields.get("days") {
        days.reject_key(
            format!("{} has both dates and `days`", value.name()),
            "keep the dates for one that happens once, or `days` for one that repeats",
        );
    }
    if to <= from {
        return to_value.reject(format!("{} ends before it begins", value.name()), "check both dates");
    }
    Some(When::Once { from, to })
}

fn bound(text: &str) -> Result<Bound, Invalid> {
    let time = |text: &str| ["%H:%M", "%H:%M:%S"].iter().find_map(|form| Time::strptime(form, text).ok());
    let dated = || match text.split_once([' ', 'T', 't']) {
        Some((day, at)) => Some(Bound::Moment(values::date(day).ok()?.to_datetime(time(at.trim())?))),
        None => values::date(text).ok().map(Bound::Day),
    };
    match time(text).map(Bound::Daily).or_else(dated) {
        Some(bound) => Ok(bound),
        None if text == "24:00" => Ok(Bound::EndOfDay),
        None => invalid(
            "is neither a time of day nor a date",
            "write `22:00`, `2027-01-31` or `2027-01-31 22:00`; the zone goes in `time_zone`",
        ),
    }
}

fn days(value: &Value) -> Option<[bool; 7]> {
    let sets = match value.as_text() {
        Some(_) => vec![value.parse(day_set)?],
        None => value.list(|item| item.parse(day_set))?,
    };
    if sets.is_empty() {
        return value
            .reject(format!("{} names no day", value.name()), "write it like `[tue, wed]` or `mon-fri`");
    }
    Some(std::array::from_fn(|day| sets.iter().any(|set| set[day])))
}

/// `tue`, `Tuesday`, `fri-mon` or `sat, sun`.
fn day_set(text: &str) -> Result<[bool; 7], Invalid> {
    let day = |name: &str| {
        let name = name.trim().to_lowercase();
        let found = DAY_NAMES.iter().position(|day| name.len() >= 3 && day.starts_with(&name));
        let number = found.and_then(|number| Weekday::from_monday_zero_offset(number as i8).ok());
        number.map_or_else(
            || {
                let suggestion = did_you_mean(&name, &DAY_NAMES);
                invalid(
                    "names no day of the week",
                    suggestion.unwrap_or("write it like `tue` or `mon-fri`".into()),
                )
            },
            Ok,
        )
    };
    let mut set = [false; 7];
    for range in text.split(',') {
        let (first, last) = range.split_once(['-', '–']).unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        for day in first.cycle_forward().take(last.since(first) as usize + 1) {
            set[day.to_monday_zero_offset() as usize] = true;
        }
    }
    Ok(set)
}

fn time_zone(text: &str) -> Result<TimeZone, Invalid> {
    if let Some(zone) = TimeZone::get(text).ok().filter(|zone| zone.iana_name().is_some()) {
        return Ok(zone);
    }
    let wanted = text.chars().take(100).collect::<String>().to_lowercase().replace(' ', "_");
    let is_near = |name: &String| {
        let name = name.to_lowercase();
        name.rsplit('/').next() == Some(&wanted) || strsim::damerau_levenshtein(&name, &wanted) <= 1
    };
    let near = jiff::tz::db()
        .available()
        .map(|name| name.to_string())
        .filter(|name| name.contains('/'))
        .find(is_near);
    invalid(
        "is not a time zone",
        near.map_or("use a name like `Europe/Berlin`, `America/New_York` or `UTC`".into(), |name| {
            format!("did you mean `{name}`?")
        }),
    )
}
