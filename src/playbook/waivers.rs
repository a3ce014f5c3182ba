//! Waivers, as the playbook and `ekslift waive` spell them.

use ekslift_model::upgrade::{Expiry, Fix, Waiver};
use jiff::Timestamp;

use super::Invalid;
use crate::reader::{Value, did_you_mean, invalid};
use crate::values;

pub fn read(value: &Value, known_checks: &[&str]) -> Option<Waiver> {
    let fields = value.fields(&["finding", "reason", "by", "expires"])?;
    let finding = fields
        .require("finding", "\"check:object\"")
        .and_then(|value| value.parse(|text| waived_finding(text, known_checks)));
    let reason = fields.require("reason", "why this is safe").and_then(Value::text);
    let by = fields.parse("by", values::one_line);
    let expires = fields.parse("expires", values::date).map(Expiry::After);
    let (check, object) = finding?;
    Some(Waiver { check, object, reason: reason?, by, expires })
}

/// Splits `check:object`. The object may hold colons of its own, as an ARN does.
pub fn waived_finding(text: &str, known_checks: &[&str]) -> Result<(String, String), Invalid> {
    let (check, object) = text.split_once(':').unwrap_or((text, ""));
    let (check, object) = (check.trim().to_lowercase(), object.trim());
    if !known_checks.contains(&&*check) {
        let advice = "write `check:object`, as " + Fix::ekslift("check") + " shows them";
        return invalid("names no known check", did_you_mean(&check, known_checks).map_or(advice, Fix::from));
    }
    if object.is_empty() {
        let advice = Fix::from(format!("a waiver covers one finding: write `{check}:OBJECT`, as "));
        return invalid("names no object", advice + Fix::ekslift("check") + " shows it");
    }
    Ok((check, values::one_line(object)?))
}

/// Parses a waiver's expiry: its last day, or a duration from `now`.
pub fn expiry(text: &str, now: Timestamp) -> Result<Expiry, Invalid> {
    let text = text.trim();
    if text.contains(['-', '/']) {
        let last_day = Expiry::After(values::date(text)?);
        return if last_day.has_passed(now) {
            invalid("has passed", "give today or a later day")
        } else {
            Ok(last_day)
        };
    }
    let duration = values::positive_duration(text).map_err(|Invalid { problem, suggestion }| Invalid {
        problem,
        suggestion: suggestion + "; or give the last day, like `2027-01-31`",
    })?;
    Ok(Expiry::At(now.saturating_add(duration).unwrap_or(now)))
}
