//! Does the plan fit the maintenance windows? A step longer than every window would strand the run half way.

use std::time::Duration;

use ekslift_model::text::span;
use ekslift_model::upgrade::Finding;

use super::calendar::{Calendar, DAYS_AHEAD, length};
use super::estimate::roughly;
use super::{Action, Step};
use crate::target::DesiredState;

const CHECK: &str = "maintenance-window";

/// The `maintenance-window` findings. `parts` has, for each step, the durations from `estimate::parts`.
pub fn findings(desired: &DesiredState, steps: &[Step], parts: &[Vec<Duration>]) -> Vec<Finding> {
    let (schedule, cluster) = (&desired.playbook.schedule, &desired.playbook.cluster.name);
    if schedule.is_empty() || steps.is_empty() {
        return Vec::new();
    }
    let named = |finding: Finding| finding.of_check(CHECK);
    let calendar = Calendar::new(schedule, desired.now, DAYS_AHEAD);
    let Some(room) = calendar.longest() else {
        let message = format!("{}, and none opens in the next {DAYS_AHEAD} days", calendar.present());
        return vec![named(Finding::block(
            cluster,
            message,
            "add a window to `schedule`, or end the freeze",
        ))];
    };
    let (mut too_long, all) = (Vec::<Finding>::new(), parts.concat());
    for (step, parts) in steps.iter().zip(parts) {
        let longest = parts.iter().max().filter(|longest| **longest > room);
        let finding = longest.map(|longest| named(never_fits(step, *longest, room)));
        // Every hop has much the same steps, so report each finding once.
        let finding = finding.filter(|finding| !too_long.contains(finding));
        too_long.extend(finding);
    }
    if !too_long.is_empty() {
        return too_long;
    }
    let first = all.iter().copied().find(|part| !part.is_zero()).unwrap_or_default();
    let (total, present) = (all.iter().sum::<Duration>(), calendar.present());
    Vec::from_iter(calendar.first_for(first).map(|opening| {
        named(if opening.start > desired.now {
            let message = format!("{present}; a run would pause until {}", calendar.told(opening.start));
            Finding::warn(cluster, message, "`ekslift run` or `ekslift resume` then")
        } else if length(opening) < total {
            let message = format!("{present}, and the run needs {}", roughly(total));
            Finding::warn(
                cluster,
                message,
                "it will pause between two steps; `ekslift resume` in the next window",
            )
        } else {
            Finding::pass(cluster, format!("{present}, and the run needs {}", roughly(total)))
        })
    }))
}

fn never_fits(step: &Step, needed: Duration, room: Duration) -> Finding {
    let (what, fix) = match step.action {
        Action::ReplaceNodes => {
            ("its largest wave", "lengthen a window, or make `nodes.waves` or `nodes.soak` smaller")
        }
        Action::UpdateNodeGroup => ("its roll", "lengthen a window, or raise the group's `maxUnavailable`"),
        Action::RestartWorkload => ("its restart", "lengthen a window"),
        _ => ("its update", "lengthen a window"),
    };
    let message = format!("{what} needs {}, and no window is longer than {}", roughly(needed), span(room));
    Finding::block(&step.object, message, fix)
}
