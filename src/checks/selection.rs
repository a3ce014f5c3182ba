//! The part of preflight that `check` was asked for.

use std::collections::BTreeMap;

use wildmatch::WildMatch;

use super::{Check, PREFLIGHT, Subject, excuse_reader, review};
use crate::model::*;

/// Each list holds names or patterns, and an empty one narrows nothing.
#[derive(Default)]
pub struct Selection {
    pub only: Vec<String>,
    pub skip: Vec<String>,
    pub namespaces: Vec<String>,
}

fn any_match(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| WildMatch::new_case_insensitive(pattern.trim()).matches(name))
}

impl Selection {
    pub fn checks(&self) -> Vec<Check> {
        let wanted = |check: &&Check| {
            (self.only.is_empty() || any_match(&self.only, check.id)) && !any_match(&self.skip, check.id)
        };
        PREFLIGHT.iter().filter(wanted).copied().collect()
    }

    /// A pattern that matches no check. Passing over it would let a typo turn a pipeline green.
    pub fn stray_pattern(&self) -> Option<&String> {
        let is_stray = |pattern: &&String| {
            !PREFLIGHT.iter().any(|check| any_match(std::slice::from_ref(*pattern), check.id))
        };
        self.only.iter().chain(&self.skip).find(is_stray)
    }

    /// The same for a namespace. If they cannot be listed, there is no telling.
    pub fn stray_namespace(&self, seen: &Observation) -> Seen<Option<&String>> {
        let is_stray = |pattern: &&String, known: &BTreeMap<String, Labels>| {
            !known.keys().any(|name| any_match(std::slice::from_ref(*pattern), name))
        };
        if self.namespaces.is_empty() {
            return Ok(None);
        }
        Ok(optional(seen.namespaces())?
            .and_then(|known| self.namespaces.iter().find(|it| is_stray(it, known))))
    }

    /// What is not in any namespace concerns them all, and stays.
    pub fn findings(&self, subject: &Subject) -> Seen<Vec<Finding>> {
        let checks = self.checks();
        let mut findings = review(&checks, subject)?;
        excuse_reader(&mut findings);
        if !self.namespaces.is_empty() {
            findings
                .retain(|it| namespace_of(&it.object).is_none_or(|name| any_match(&self.namespaces, name)));
        }
        for check in checks {
            if findings.iter().all(|finding| finding.check != check.id) {
                let message = format!("it found nothing in {}", all_of(&self.namespaces));
                findings.push(Finding { message, ..check.pass(subject) });
            }
        }
        Ok(findings)
    }
}

/// ARNs, API paths and Terraform addresses have slashes too, but not a namespace's spelling.
fn namespace_of(object: &str) -> Option<&str> {
    let is_name = |text: &&str| {
        !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    object.split_once('/').map(|(namespace, _)| namespace).filter(is_name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_namespace_is_taken_for_one() {
        let objects =
            ["db/pg", "/apis/batch/v1beta1/cronjobs", "get pods/log", "arn:aws:eks:::cluster/a", "demo"];
        assert_eq!(objects.map(super::namespace_of), [Some("db"), None, None, None, None]);
    }
}
