//! NodePool disruption budgets: how many more nodes may be disrupted now.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::Reason;
use crate::actors::Turn;
use crate::objects::{Amount, NodeClaim, NodePool, after, duration, items, text};

pub fn allowance(turn: &mut Turn, pool: &NodePool, reason: Reason) -> usize {
    let (objects, karpenter) = (turn.objects, &turn.world.karpenter);
    let total = objects.busy.headcount(&pool.id).in_service;
    // A NotReady node uses up the budget, and so can block its own replacement.
    let consumes = |claim: &&NodeClaim| {
        karpenter.is_leaving(claim) || objects.node_of(claim).is_none_or(|node| !node.ready)
    };
    let of_pool = karpenter.in_motion(objects).filter(|claim| claim.pool == pool.id && claim.is_in_service());
    let consuming = of_pool.filter(consumes).count();

    let mut allowed = usize::MAX;
    for budget in items(&pool.spec()["disruption"]["budgets"]) {
        let Some(active) = is_active(turn, budget) else { return 0 };
        let covers = budget["reasons"]
            .as_array()
            .is_none_or(|reasons| reasons.iter().any(|r| text(r) == reason.as_str()));
        if active && covers {
            allowed = allowed.min(Amount::read(&budget["nodes"]).map_or(0, |nodes| nodes.rounded_up(total)));
        }
    }
    allowed.saturating_sub(consuming)
}

/// Whether a budget applies now. `None` for an invalid schedule, which blocks all disruption in the NodePool.
fn is_active(turn: &mut Turn, budget: &Value) -> Option<bool> {
    const LONGEST_WINDOW_MINUTES: u64 = 31 * 24 * 60;
    let Some(schedule) = budget["schedule"].as_str() else { return Some(true) };
    let schedule = Cron::parse(schedule)?;
    let minutes = (duration(&budget["duration"])?.as_secs() / 60).min(LONGEST_WINDOW_MINUTES);
    turn.reached(after(turn.now, Duration::from_mins(1)));
    let ago = |minutes| turn.now.saturating_sub(SignedDuration::from_mins(minutes)).unwrap_or(Timestamp::MIN);
    Some((0..minutes as i64).any(|minutes| schedule.hits(Offset::UTC.to_datetime(ago(minutes)))))
}

struct Cron {
    /// For minute, hour, day, month and weekday, a bit for each value that matches.
    masks: [u64; 5],
    /// Day and weekday are both restricted, so that either is enough.
    either_day: bool,
}

impl Cron {
    const RANGES: [(u8, u8); 5] = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)];

    fn parse(schedule: &str) -> Option<Self> {
        let schedule = match schedule {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            fields => fields,
        };
        let fields: [&str; 5] = schedule.split_whitespace().collect::<Vec<_>>().try_into().ok()?;
        let is_any = |field| matches!(field, "*" | "?");
        let mut masks = [0; 5];
        for ((field, (least, most)), mask) in fields.into_iter().zip(Self::RANGES).zip(&mut masks) {
            for part in field.split(',') {
                let (range, step) = part.split_once('/').unwrap_or((part, "1"));
                let (first, last) = match range.split_once('-') {
                    _ if is_any(range) => (least, most),
                    Some((first, last)) => (Self::value(first)?, Self::value(last)?),
                    None if range != part => (Self::value(range)?, most),
                    None => (Self::value(range)?, Self::value(range)?),
                };
                let step = step
                    .parse()
                    .ok()
                    .filter(|step| *step > 0 && least <= first && first <= last && last <= most)?;
                *mask |= (first..=last).step_by(step).fold(0, |bits, value| bits | 1 << value);
            }
        }
        Some(Self { masks, either_day: !is_any(fields[2]) && !is_any(fields[4]) })
    }

    fn value(word: &str) -> Option<u8> {
        let days = "sun mon tue wed thu fri sat".split(' ').zip(0..);
        let mut names = days.chain("jan feb mar apr may jun jul aug sep oct nov dec".split(' ').zip(1..));
        word.parse().ok().or_else(|| Some(names.find(|(name, _)| name.eq_ignore_ascii_case(word))?.1))
    }

    fn hits(&self, time: DateTime) -> bool {
        let has = |field: usize, value: i8| self.masks[field] >> value & 1 == 1;
        let (day, weekday) = (has(2, time.day()), has(4, time.weekday().to_sunday_zero_offset()));
        let on_the_day = if self.either_day { day || weekday } else { day && weekday };
        has(0, time.minute()) && has(1, time.hour()) && has(3, time.month()) && on_the_day
    }
}

#[cfg(test)]
mod tests {
    use super::Cron;

    #[test]
    fn a_schedule_is_read_as_karpenter_reads_it() {
        let friday = jiff::civil::datetime(2026, 12, 25, 9, 35, 0, 0);
        let hits = |schedule| Cron::parse(schedule).map(|cron| cron.hits(friday));
        for schedule in ["35 9 * DEC mon-fri", "5/10 8-10 ? * *", "35 9 1 * fri", "35 9 25 * sun"] {
            assert_eq!(hits(schedule), Some(true), "{schedule}");
        }
        for schedule in ["@daily", "*/10 * * * *", "35 9 1 * *", "35 9 * * sat,sun"] {
            assert_eq!(hits(schedule), Some(false), "{schedule}");
        }
        for schedule in ["99 99 * * *", "* * * *", "*/0 * * * *", "0 0 * * sat-sun"] {
            assert_eq!(hits(schedule), None, "{schedule}");
        }
    }
}
