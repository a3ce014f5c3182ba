//! The timeline: a lane for each phase, update and wave, and then the nodes.

use ekslift_model::text::{all_of, count, printable as safe, span};
use maud::{Markup, html};

use super::axis::{Axis, Share};
use super::{key, tone};
use crate::document::timeline::{Stage, StageKind, length};
use crate::document::{Life, Pool};

/// With more nodes or steps than these, they share lanes: a lane each would run to pages.
const MOST_NODE_LANES: usize = 36;
const MOST_INNER_LANES: usize = 30;

pub fn timeline(axis: &Axis) -> Markup {
    let timeline = axis.timeline;
    let is_inner = |_: &Stage, stage: &Stage| !matches!(stage.kind, StageKind::Phase { .. });
    let one_by_one = timeline.lives().count() <= MOST_NODE_LANES;
    html! {
        div.gantt {
            div.lane.scale { span { "Phases" } (axis.labels()) }
            @for (phase, inner) in timeline.stages.chunk_by(is_inner).filter_map(<[_]>::split_first) {
                (stage(axis, phase))
                @if inner.len() <= MOST_INNER_LANES {
                    @for inner in inner { (stage(axis, inner)) }
                } @else {
                    @let bars = html! { @for inner in inner { (bar(axis, inner)) } };
                    (lane(axis, "inner", html! { (count(inner.len(), "step")) }, bars, html! {}))
                }
            }
            p.legend {
                @if timeline.stages.iter().any(|stage| stage.soak_from.is_some()) {
                    (key("work", "at work")) (key("soak", "soaking"))
                }
                @if timeline.stages.iter().any(|stage| stage.kind == StageKind::Phase { undoes: true }) {
                    (key("undoes", "rolling back"))
                }
                @if !timeline.pauses.is_empty() { (key("pause", &pauses(axis))) }
            }
        }
        @if !timeline.pools.is_empty() {
            div.gantt {
                div.lane.scale { span { "Nodes" } (axis.labels()) }
                @for pool in &timeline.pools {
                    @if one_by_one {
                        (lane(axis, "phase", pool_name(pool), html! {}, html! {}))
                        @for life in &pool.lives { (node(axis, life)) }
                    } @else {
                        (node_counts(axis, pool))
                    }
                }
                p.legend {
                    (key("old", "older version"))
                    (key("new", "target version"))
                    @if one_by_one && !timeline.waves.is_empty() { (key("released", "released for replacement")) }
                }
            }
        }
    }
}

fn pauses(axis: &Axis) -> String {
    let mut kinds: Vec<(&str, std::time::Duration)> = Vec::new();
    for pause in &axis.timeline.pauses {
        match kinds.iter_mut().find(|(why, _)| *why == pause.why) {
            Some((_, total)) => *total += length(pause.from, pause.to),
            None => kinds.push((pause.why, length(pause.from, pause.to))),
        }
    }
    format!("{} (not to scale)", all_of(kinds.iter().map(|(why, total)| format!("{why} {}", span(*total)))))
}

fn lane(axis: &Axis, class: &str, label: Markup, bars: Markup, remark: Markup) -> Markup {
    html! {
        div class={ "lane " (class) } {
            span.label { (label) }
            svg.track { (axis.grid()) (bars) (axis.pauses()) }
            span.remark { (remark) }
        }
    }
}

fn stage(axis: &Axis, stage: &Stage) -> Markup {
    let class = if matches!(stage.kind, StageKind::Phase { .. }) { "phase" } else { "inner" };
    let label = html! { (safe(&stage.name)) " " small { (safe(&stage.detail)) } };
    let took = axis.timeline.worked(stage.from, stage.to);
    let remark = html! {
        span class=(tone(stage.tone)) { (stage.result) } " "
        @if took.as_secs() > 0 { span { (span(took)) } }
    };
    lane(axis, class, label, bar(axis, stage), remark)
}

fn bar(axis: &Axis, stage: &Stage) -> Markup {
    let undoes = stage.kind == StageKind::Phase { undoes: true };
    let class = format!("work {}{}", tone(stage.tone), if undoes { " undoes" } else { "" });
    let clock = |time| axis.timeline.clock(time);
    let title = format!("{} {}: {} to {}", stage.name, stage.detail, clock(stage.from), clock(stage.to));
    html! {
        (rect(&class, axis.extent(stage.from, stage.soak_from.unwrap_or(stage.to)), &title))
        @if let Some(from) = stage.soak_from { (rect("soak", axis.extent(from, stage.to), &title)) }
    }
}

fn rect(class: &str, (x, width): (Share, Share), title: &str) -> Markup {
    html! { rect class=(class) x=(x) width=(width) y="22%" height="56%" rx="2" { title { (safe(title)) } } }
}

fn pool_name(pool: &Pool) -> Markup {
    html! { (safe(&pool.name)) " " small { (pool.kind) } }
}

fn node(axis: &Axis, life: &Life) -> Markup {
    let timeline = axis.timeline;
    let (from, to) = (life.came.unwrap_or(timeline.start), life.left.unwrap_or(timeline.end));
    let title = format!("{} on {}", life.node.name, life.version());
    let released = life.released.and_then(|(number, at)| {
        let wave =
            timeline.waves.iter().map(|&index| &timeline.stages[index]).rfind(|wave| wave.from <= at)?;
        Some((number, axis.extent(at, life.left.unwrap_or(wave.to))))
    });
    let bars = html! {
        (rect(if life.is_new { "new" } else { "old" }, axis.extent(from, to), &title))
        @if let Some((wave, extent)) = released { (rect("released", extent, &format!("released in wave {wave}"))) }
    };
    // Show only the host name, since every node has the same domain.
    let label = html! { code title=(safe(&life.node.name)) { (safe(life.node.name.split('.').next().unwrap_or_default())) } };
    let remark = html! {
        span { (life.node.minor.map(|minor| minor.to_string()).unwrap_or_default()) } " "
        @if life.left.is_some() { span.quiet { "retired" } }
    };
    lane(axis, "inner node", label, bars, remark)
}

/// How many of a pool's nodes were old and new, as two stacked areas.
fn node_counts(axis: &Axis, pool: &Pool) -> Markup {
    const WIDTH: usize = 1000;
    let column = |time| (axis.at(time) * WIDTH as f64) as usize;
    // The numbers of old and new nodes at the right edge of each column.
    let mut counts = vec![[0usize; 2]; WIDTH + 1];
    for life in &pool.lives {
        let (from, to) = (life.came.map_or(0, column), life.left.map_or(WIDTH + 1, column));
        counts.iter_mut().take(to).skip(from).for_each(|count| count[usize::from(life.is_new)] += 1);
    }
    let most = counts.iter().map(|[old, new]| old + new).max().unwrap_or(0).max(1);
    let area = |height: fn(&[usize; 2]) -> usize| {
        let (mut path, mut last) = (format!("M0 {most}"), 0);
        for (x, height) in counts.iter().map(height).enumerate() {
            if std::mem::replace(&mut last, height) != height {
                path += &format!("H{x}V{}", most - height);
            }
        }
        format!("{path}H{WIDTH}V{most}Z")
    };
    let [old, new] = counts[WIDTH];
    let areas = html! {
        svg y="10%" height="80%" viewBox=(format!("0 0 {WIDTH} {most}")) preserveAspectRatio="none" {
            path.new d=(area(|[old, new]| old + new)) {}
            path.old d=(area(|[old, _]| *old)) {}
        }
    };
    let label = html! { (safe(&pool.name)) br; small { (pool.kind) } };
    let remark = html! { span { (new) " new, " (old) " old" br; small { (most) " at the peak" } } };
    lane(axis, if most > 8 { "phase census tall" } else { "phase census" }, label, areas, remark)
}
