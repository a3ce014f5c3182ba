//! A Karpenter EC2NodeClass that Terraform applies as `kubernetes_manifest` or `kubectl_manifest`.

use std::collections::BTreeSet;

use ekslift_model::aws::{AmiSelector, SelectorTerm};
use ekslift_playbook::ClassAmis;
use serde_json::{Value, json};

use super::eks::TargetCheck;
use super::intent::ClassRule;
use crate::plan::{Resource, is_same};

const SELECTOR: [&str; 2] = ["amiSelectorTerms", "amiFamily"];
/// The manifest, and the providers' own copies and digests of it.
const COPIES: &[&str] =
    &["manifest", "object", "yaml_body", "yaml_body_parsed", "yaml_incluster", "live_manifest_incluster"];

/// An EC2NodeClass's manifest before and after a planned change.
pub struct Manifest<'a> {
    resource: &'a Resource,
    before: Value,
    /// Null if it is not known until apply.
    after: Value,
}

fn selector(manifest: &Value) -> Option<AmiSelector> {
    let spec = &manifest["spec"];
    serde_json::from_value(json!({ "terms": spec[SELECTOR[0]], "family": spec[SELECTOR[1]] })).ok()
}

impl<'a> Manifest<'a> {
    pub fn of(resource: &'a Resource) -> Option<Self> {
        let change = &resource.change;
        let [before, after]: [Value; 2] = match resource.kind.as_str() {
            "kubernetes_manifest" if change.before["manifest"]["kind"] == "EC2NodeClass" => {
                [&change.before, &change.after].map(|side| side["manifest"].clone())
            }
            "kubectl_manifest" if resource.before("/yaml_body")?.contains("EC2NodeClass") => {
                [resource.before("/yaml_body"), resource.after("/yaml_body")]
                    .map(|yaml| yaml.and_then(|yaml| serde_saphyr::from_str(yaml).ok()).unwrap_or_default())
            }
            _ => return None,
        };
        (before["kind"] == "EC2NodeClass").then_some(Self { resource, before, after })
    }

    pub fn name(&self) -> Option<&str> {
        self.before["metadata"]["name"].as_str()
    }

    /// Whether the EC2NodeClass belongs only to `clusters`. A plan does not say which cluster a provider connects to,
    /// but the `karpenter.sh/discovery` tag in the security group selector usually does.
    pub fn serves_only(&self, clusters: &[&str]) -> bool {
        let terms = self.before["spec"]["securityGroupSelectorTerms"].as_array().into_iter().flatten();
        let tagged: Vec<_> =
            terms.filter_map(|term| term["tags"]["karpenter.sh/discovery"].as_str()).collect();
        !tagged.is_empty() && tagged.iter().all(|name| clusters.contains(name))
    }

    fn planned(&self) -> Option<AmiSelector> {
        let is_unknown =
            SELECTOR.iter().any(|name| self.resource.is_unknown(&format!("/manifest/spec/{name}")));
        if is_unknown { None } else { selector(&self.after) }
    }

    pub fn moves(&self) -> bool {
        self.planned() != selector(&self.before)
    }

    /// Completes "the plan ...".
    pub fn describe(&self) -> String {
        // The kubectl provider marks every manifest as sensitive.
        let pointers = ["/manifest/spec/amiSelectorTerms", "/yaml_body"];
        match (selector(&self.before), self.planned()) {
            (Some(before), Some(after)) if !pointers.iter().any(|it| self.resource.is_sensitive(it)) => {
                format!("changes its images from {before} to {after}")
            }
            _ => "changes its images".into(),
        }
    }

    pub fn arrival(&self, rule: &ClassRule) -> TargetCheck {
        let after = self.planned().ok_or("images that are not known until apply cannot be checked")?;
        let before = selector(&self.before).unwrap_or_default();
        let wanted = match rule {
            ClassRule::To(selector) => selector.clone(),
            ClassRule::Pinned(ClassAmis::Alias(alias)) => before.following(alias),
            ClassRule::Pinned(ClassAmis::AmiIds(ids)) => before.pinned_to(ids),
            ClassRule::Any => return Ok(()),
        };
        let covers = |all: &[SelectorTerm], some: &[SelectorTerm]| some.iter().all(|term| all.contains(term));
        if !covers(&after.terms, &wanted.terms) || !covers(&wanted.terms, &after.terms) {
            return Err(format!("it should select {wanted}"));
        }
        // An alias implies its family, so the code may spell that out or not.
        let family = |selector: &AmiSelector| selector.pinned_to(&[]).family;
        match family(&wanted) {
            Some(wanted) if family(&after).as_ref() != Some(&wanted) => {
                Err(format!("its `amiFamily` should be {wanted}"))
            }
            _ => Ok(()),
        }
    }

    /// The other fields that change. Only their names are given, because user data often holds secrets.
    pub fn extras(&self) -> Vec<String> {
        let change = &self.resource.change;
        let mut paths = BTreeSet::new();
        if !self.after.is_null() {
            // A value that is unknown until apply is missing from `after`, and would be mistaken for unset.
            for section in ["metadata", "spec"] {
                let names = change.after_unknown["manifest"][section]
                    .as_object()
                    .into_iter()
                    .flat_map(|map| map.keys());
                let is_unknown =
                    |name: &&String| self.resource.is_unknown(&format!("/manifest/{section}/{name}"));
                let unknown = names.filter(|name| !SELECTOR.contains(&name.as_str())).filter(is_unknown);
                paths.extend(unknown.map(|name| format!("{section}.{name}")));
            }
            fields(&self.before, &self.after, &Value::Null, &mut paths);
            // Edits made in the cluster, which the apply would undo.
            fields(
                &change.before["object"],
                &change.after["object"],
                &change.after_unknown["object"],
                &mut paths,
            );
        }
        let own = self.resource.differences().into_iter().map(|it| it.path);
        paths.extend(own.filter(|path| !COPIES.contains(&path.as_str())));
        paths.into_iter().map(|path| format!("`{path}`")).collect()
    }
}

fn fields(before: &Value, after: &Value, unknown: &Value, paths: &mut BTreeSet<String>) {
    if *unknown == true {
        return;
    }
    let differing = ["apiVersion", "kind"]
        .into_iter()
        .filter(|name| !is_same(&before[name], &after[name], &unknown[name]));
    paths.extend(differing.map(String::from));
    for section in ["metadata", "spec"].into_iter().filter(|section| unknown[section] != true) {
        let (before, after, unknown) = (&before[section], &after[section], &unknown[section]);
        let names = [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
        let differing = names.filter(|name| {
            !SELECTOR.contains(&name.as_str()) && !is_same(&before[name], &after[name], &unknown[name])
        });
        paths.extend(differing.map(|name| format!("{section}.{name}")));
    }
}
