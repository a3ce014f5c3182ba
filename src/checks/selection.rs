//! The part of preflight that `check` was asked for.

use wildmatch::WildMatch;

use super::{Check, PREFLIGHT, Subject, review};
use crate::model::{Finding, Seen};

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

    /// What is not in any namespace concerns them all, and stays.
    pub fn findings(&self, subject: &Subject) -> Seen<Vec<Finding>> {
        let checks = self.checks();
        let mut findings = review(&checks, subject)?;
        if !self.namespaces.is_empty() {
            findings
                .retain(|it| namespace_of(&it.object).is_none_or(|name| any_match(&self.namespaces, name)));
        }
        for check in checks {
            if findings.iter().all(|finding| finding.check != check.id) {
                findings.push(check.pass(subject));
            }
        }
        Ok(findings)
    }
}

/// ARNs, API groups and Terraform addresses have slashes too, but not a namespace's spelling.
fn namespace_of(object: &str) -> Option<&str> {
    let (namespace, _) = object.split_once('/')?;
    namespace.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')).then_some(namespace)
}
