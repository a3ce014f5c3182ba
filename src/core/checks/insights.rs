//! What do EKS's upgrade insights say? EKS does not enforce them, so this check decides which ones block.

use std::time::Duration;

use ekslift_model::ReadResult;
use ekslift_model::aws::{Caller, Deprecation, UpgradeInsight};
use ekslift_model::text::{count, some_of, span};
use ekslift_model::upgrade::{Finding, Fix};
use jiff::Timestamp;

use super::Check;
use crate::target::DesiredState;

pub const UPGRADE: Check = Check::blocking("upgrade-insights", insights)
    .finds(
        "EKS's insights that do not pass, are missing, or are more than 2 days old. It blocks if an API that the target \
         removes was called in the 3 days before their last refresh",
    )
    .pass_message("the control plane has moved, so EKS's insights no longer apply");

/// A call more recent than this means that the caller is still in use. An insight remembers a call for 30 days,
/// long after the caller was fixed. Three days span a weekend.
const STILL_IN_USE: Duration = Duration::from_hours(3 * 24);
/// The age at which insights are stale. EKS refreshes them daily.
const STALE: Duration = Duration::from_hours(2 * 24);

fn insights(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    if desired.is_control_plane_upgraded()? {
        return Ok(Vec::new());
    }
    let (cluster, to) = (&desired.playbook.cluster.name, desired.playbook.to);
    let insights = desired.seen.upgrade_insights(&to)?;
    let mut findings = Vec::new();
    // EKS judges the add-ons as they are now; `addon-compatibility` judges the path that the run takes.
    for insight in insights.iter().filter(|insight| insight.status != "PASSING" && !insight.is_about_addons) {
        let called = insight.deprecations.iter().filter(|deprecation| !deprecation.callers.is_empty());
        let of_calls: Vec<_> = called.map(|deprecation| of_calls(desired, insight, deprecation)).collect();
        if of_calls.is_empty() {
            let fix = insight.recommendation.as_deref().unwrap_or("see the insight in the EKS console");
            findings.push(Finding::warn(
                &insight.name,
                format!("EKS says {}: {}", insight.status, insight.reason),
                fix,
            ));
        }
        findings.extend(of_calls);
    }
    let refresh = Fix::aws(format_args!("eks start-insights-refresh --cluster-name {cluster}"));
    match insights.iter().filter_map(|insight| insight.refreshed).min().map(|oldest| age(oldest, desired.now))
    {
        Some(age) if age > STALE => {
            findings.push(Finding::warn(
                cluster,
                format!("EKS last refreshed its insights {} ago", span(age)),
                refresh,
            ));
        }
        _ if !findings.is_empty() => {}
        Some(age) => findings.push(Finding::pass(
            cluster,
            format!(
                "nothing is against {to} in {}, refreshed {} ago",
                count(insights.len(), "insight"),
                span(age)
            ),
        )),
        None => findings.push(Finding::warn(
            cluster,
            format!("EKS has not looked at {to} yet, so it has no insights"),
            refresh,
        )),
    }
    Ok(findings)
}

fn age(then: Timestamp, now: Timestamp) -> Duration {
    Duration::from_mins(now.duration_since(then).as_mins().max(0).unsigned_abs())
}

fn of_calls(desired: &DesiredState, insight: &UpgradeInsight, deprecation: &Deprecation) -> Finding {
    let Deprecation { usage, replacement, removed_in, callers } = deprecation;
    let mut callers = Vec::from_iter(callers);
    callers.sort_by_key(|caller| std::cmp::Reverse(caller.last_seen));
    // Measure a call's age from the last refresh, since the insight knows of nothing after that.
    let known_until = insight.refreshed.unwrap_or(desired.now);
    let is_recent =
        |caller: &&Caller| caller.last_seen.is_none_or(|seen| age(seen, known_until) < STILL_IN_USE);
    let removed_in = removed_in.unwrap_or(desired.playbook.to);
    let describe = |caller: &&Caller| {
        let last = caller.last_seen.map(|seen| format!(", last {} ago", span(age(seen, desired.now))));
        format!(
            "{} ({} in 30 days{})",
            caller.agent,
            count(caller.requests, "call"),
            last.unwrap_or_default()
        )
    };
    let message = format!(
        "{removed_in} removes this API, which was called by {}",
        some_of(callers.iter().map(describe))
    );
    let fix =
        format!("move the caller to {}", replacement.as_deref().unwrap_or("an API that is still served"));
    if removed_in <= desired.playbook.to && callers.iter().any(is_recent) {
        Finding::block(usage, message, format!("{fix}; if that is done, waive this"))
    } else {
        Finding::warn(usage, message, format!("{fix}; if that is done, EKS forgets it within 30 days"))
    }
}
