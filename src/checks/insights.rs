//! What does EKS itself hold against the upgrade? It does not enforce its insights, so they are judged here.

use std::time::Duration;

use jiff::Timestamp;

use super::{Check, Subject};
use crate::model::*;

pub const UPGRADE: Check = Check::blocking("upgrade-insights", insights)
    .finds(
        "EKS's insights that do not pass, are missing, or are more than 2 days old. It blocks if an API that the target \
         removes was called in the 3 days before their last refresh",
    )
    .all_well("the control plane has moved, so EKS's insights no longer apply");

/// An insight remembers a call for 30 days, long after its cause was mended. This much spans a weekend.
const STILL_IN_USE: Duration = Duration::from_hours(3 * 24);
/// EKS refreshes them daily.
const STALE: Duration = Duration::from_hours(2 * 24);

fn insights(subject: &Subject) -> Seen<Vec<Finding>> {
    if subject.is_bumped()? {
        return Ok(Vec::new());
    }
    let (cluster, to) = (&subject.playbook.cluster.name, subject.playbook.to);
    let insights = subject.seen.upgrade_insights(&to)?;
    let mut findings = Vec::new();
    // EKS judges the add-ons as they are now; `addon-compatibility` judges the path that the run takes.
    for insight in insights.iter().filter(|insight| insight.status != "PASSING" && !insight.is_about_addons) {
        let called = insight.deprecations.iter().filter(|deprecation| !deprecation.callers.is_empty());
        let of_calls: Vec<_> = called.map(|deprecation| of_calls(subject, insight, deprecation)).collect();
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
    let refresh = format!("`aws eks start-insights-refresh --cluster-name {cluster}`");
    match insights.iter().filter_map(|insight| insight.refreshed).min().map(|oldest| age(oldest, subject.now))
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

fn of_calls(subject: &Subject, insight: &UpgradeInsight, deprecation: &Deprecation) -> Finding {
    let Deprecation { usage, replacement, removed_in, callers } = deprecation;
    let mut callers = Vec::from_iter(callers);
    callers.sort_by_key(|caller| std::cmp::Reverse(caller.last_seen));
    // From the refresh, since EKS has seen nothing after that.
    let known_until = insight.refreshed.unwrap_or(subject.now);
    let is_recent =
        |caller: &&Caller| caller.last_seen.is_none_or(|seen| age(seen, known_until) < STILL_IN_USE);
    let removed_in = removed_in.unwrap_or(subject.playbook.to);
    let describe = |caller: &&Caller| {
        let last = caller.last_seen.map(|seen| format!(", last {} ago", span(age(seen, subject.now))));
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
    let mend =
        format!("move the caller to {}", replacement.as_deref().unwrap_or("an API that is still served"));
    if removed_in <= subject.playbook.to && callers.iter().any(is_recent) {
        Finding::block(usage, message, format!("{mend}; if that is done, waive this"))
    } else {
        Finding::warn(usage, message, format!("{mend}; if that is done, EKS forgets it within 30 days"))
    }
}
