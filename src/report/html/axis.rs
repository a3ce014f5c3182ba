//! The time axis that the timeline and the charts share.

use std::fmt;

use ekslift_model::text::span;
use jiff::Timestamp;
use maud::{Markup, html};

use crate::Timeline;
use crate::document::timeline::length;

/// The most width that a pause takes, as a share of the time at work. To scale, an overnight halt would fill the axis.
const PAUSE_SHARE: f64 = 0.07;
const STEPS: [i64; 17] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
const MOST_TICKS: f64 = 8.0;

/// A position or a width as a fraction from 0 to 1, which renders as a percentage.
#[derive(Clone, Copy)]
pub struct Share(pub f64);

impl maud::Render for Share {
    fn render_to(&self, buffer: &mut String) {
        let _ = fmt::Write::write_fmt(buffer, format_args!("{:.2}%", self.0 * 100.0));
    }
}

/// The mapping from time to horizontal position, in which long pauses are compressed.
pub struct Axis<'a> {
    pub timeline: &'a Timeline,
    /// Times and their positions. The axis is linear between each knot and the next.
    knots: Vec<(Timestamp, f64)>,
    ticks: Vec<(f64, String)>,
}

impl<'a> Axis<'a> {
    pub fn of(timeline: &'a Timeline) -> Self {
        let longest_pause = timeline.worked(timeline.start, timeline.end).as_secs_f64() * PAUSE_SHARE;
        let pauses =
            timeline.pauses.iter().flat_map(|pause| [(pause.from, f64::MAX), (pause.to, longest_pause)]);
        let mut knots = vec![(timeline.start, 0.0)];
        let (mut last, mut seconds) = (timeline.start, 0.0);
        for (time, longest) in pauses.chain([(timeline.end, f64::MAX)]) {
            (last, seconds) = (time, seconds + length(last, time).as_secs_f64().min(longest));
            knots.push((last, seconds));
        }
        knots.iter_mut().for_each(|(_, place)| *place /= seconds.max(f64::MIN_POSITIVE));
        let mut axis = Self { timeline, knots, ticks: Vec::new() };
        axis.ticks = axis.choose_ticks(seconds);
        axis
    }

    pub fn at(&self, time: Timestamp) -> f64 {
        let next = self.knots.partition_point(|(knot, _)| *knot <= time);
        match (next.checked_sub(1).map(|last| self.knots[last]), self.knots.get(next)) {
            (Some((from, left)), Some(&(to, right))) => {
                left + (right - left) * length(from, time).div_duration_f64(length(from, to))
            }
            (None, _) => 0.0,
            (_, None) => 1.0,
        }
    }

    /// Round times, outside the pauses and far enough apart to read.
    fn choose_ticks(&self, seconds: f64) -> Vec<(f64, String)> {
        let least = seconds / MOST_TICKS;
        let days = || (least / 86_400.0).ceil() as i64 * 86_400;
        let step = STEPS.into_iter().find(|step| *step as f64 >= least).unwrap_or_else(days);
        let (mut ticks, mut day) = (Vec::<(f64, String)>::new(), self.timeline.start.as_second() / 86_400);
        for (index, at_work) in self.knots.chunks_exact(2).enumerate() {
            let (from, to) = (at_work[0].0, at_work[1].0);
            let rounds = from.as_second() / step + 1..=to.as_second() / step;
            let rounds = rounds.filter_map(|round| Timestamp::from_second(round * step).ok());
            // Add a tick at the end of each pause, because pauses are not to scale.
            for time in (index > 0).then_some(from).into_iter().chain(rounds) {
                let place = self.at(time);
                if (0.04..0.96).contains(&place) && ticks.last().is_none_or(|(last, _)| place - last > 0.1) {
                    let today = time.as_second() / 86_400;
                    let date = if std::mem::replace(&mut day, today) == today { "" } else { "%b %-d, " };
                    ticks.push((
                        place,
                        time.strftime(&format!("{date}{}", if step < 60 { "%T" } else { "%R" })).to_string(),
                    ));
                }
            }
        }
        ticks
    }

    /// The position and width of a period. A very short period gets a minimum width, so that it stays visible.
    pub fn extent(&self, from: Timestamp, to: Timestamp) -> (Share, Share) {
        let width = (self.at(to) - self.at(from)).max(0.003);
        (Share(self.at(from).min(1.0 - width)), Share(width))
    }

    pub fn labels(&self) -> Markup {
        html! {
            svg.ticks aria-hidden="true" {
                @for (place, label) in &self.ticks { text x=(Share(*place)) y="12" { (label) } }
            }
        }
    }

    pub fn grid(&self) -> Markup {
        html! {
            @for (place, _) in &self.ticks { line.grid x1=(Share(*place)) x2=(Share(*place)) y2="100%" {} }
        }
    }

    pub fn pauses(&self) -> Markup {
        html! {
            @for pause in &self.timeline.pauses {
                @let (x, width) = self.extent(pause.from, pause.to);
                rect.pause x=(x) width=(width) height="100%" {
                    title { (pause.why) " for " (span(length(pause.from, pause.to))) }
                }
            }
        }
    }
}
