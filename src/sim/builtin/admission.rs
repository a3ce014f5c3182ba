//! What the API server and Karpenter's CRDs refuse.

use serde_json::Value;

use super::refusal::Refusal;
use crate::Kind;
use crate::objects::{Document, entries, items, text};

pub fn validate(kind: Kind, object: &Document) -> Result<(), Refusal> {
    let problem = metadata_problem(&object.metadata).or_else(|| match kind {
        Kind::Class => class_problem(&object.spec),
        Kind::Node => taint_problem(items(&object.spec["taints"])),
        Kind::Lease => lease_problem(&object.spec),
        Kind::ConfigMap => config_map_problem(&object.rest["data"], &object.rest["binaryData"]),
        Kind::Deployment | Kind::DaemonSet | Kind::StatefulSet => template_problem(&object.spec["template"]),
        _ => None,
    });
    problem.map_or(Ok(()), |why| Err(Refusal::invalid(kind, text(&object.metadata["name"]), why)))
}

fn is_text_map(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|map| map.values().all(Value::is_string))
}

fn metadata_problem(metadata: &Value) -> Option<&'static str> {
    let name = text(&metadata["name"]);
    if !(1..=253).contains(&name.len())
        || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    {
        return Some("metadata.name: a lowercase RFC 1123 subdomain is required");
    }
    (!is_text_map(&metadata["labels"]) || !is_text_map(&metadata["annotations"]))
        .then_some("metadata: labels and annotations must map strings to strings")
}

fn template_problem(template: &Value) -> Option<&'static str> {
    let labels = &template["metadata"]["labels"];
    if items(&template["spec"]["containers"]).is_empty() {
        return Some("spec.template.spec.containers: Required value");
    }
    (labels.is_null() || !is_text_map(labels)).then_some("spec.template.metadata.labels: Required value")
}

fn config_map_problem(data: &Value, binary: &Value) -> Option<&'static str> {
    if !is_text_map(data) {
        return Some("data: must map strings to strings");
    }
    let size: usize = entries(data).map(|(_, value)| text(value).len()).sum();
    let decoded: usize = entries(binary).map(|(_, value)| text(value).len() / 4 * 3).sum();
    (size + decoded > 1 << 20).then_some("[]: Too long: may not be more than 1048576 bytes")
}

fn lease_problem(spec: &Value) -> Option<&'static str> {
    if spec["leaseDurationSeconds"].as_i64().is_some_and(|seconds| seconds <= 0) {
        return Some("spec.leaseDurationSeconds: must be greater than 0");
    }
    let fraction = spec["renewTime"].as_str()?.split_once('.').unwrap_or_default().1;
    (fraction.bytes().take_while(u8::is_ascii_digit).count() != 6)
        .then_some("spec.renewTime: must have six decimals")
}

fn taint_problem(taints: &[Value]) -> Option<&'static str> {
    taints.iter().enumerate().find_map(|(index, taint)| {
        let same = |other: &Value| other["key"] == taint["key"] && other["effect"] == taint["effect"];
        if !matches!(text(&taint["effect"]), "NoSchedule" | "PreferNoSchedule" | "NoExecute") {
            return Some("metadata.taints.effect: Unsupported value");
        }
        taints[..index]
            .iter()
            .any(same)
            .then_some("metadata.taints: taints must be unique by key and effect pair")
    })
}

fn class_problem(spec: &Value) -> Option<&'static str> {
    let terms = items(&spec["amiSelectorTerms"]);
    let family = spec["amiFamily"].as_str();
    if family.is_some_and(|family| {
        !matches!(family, "AL2" | "AL2023" | "Bottlerocket" | "Custom") && !family.starts_with("Windows")
    }) {
        return Some("spec.amiFamily: Unsupported value");
    }
    if terms.is_empty() || terms.iter().any(|term| entries(term).next().is_none()) {
        return Some(
            "spec.amiSelectorTerms: expected at least one, got none, \
             ['tags', 'id', 'name', 'alias', 'ssmParameter']",
        );
    }
    if terms.iter().any(|term| term["id"].as_str().is_some_and(|id| !id.starts_with("ami-"))) {
        return Some("spec.amiSelectorTerms.id: should match 'ami-[0-9a-z]+'");
    }
    let Some(term) = terms.iter().find(|term| !term["alias"].is_null()) else {
        return family
            .is_none()
            .then_some("spec: must specify amiFamily if amiSelectorTerms does not contain an alias");
    };
    if terms.len() > 1 || entries(term).count() > 1 {
        return Some(
            "spec.amiSelectorTerms: 'alias' is mutually exclusive, \
             cannot be set with a combination of other amiSelectorTerms",
        );
    }
    let Some((of_alias, _)) = text(&term["alias"]).split_once('@').filter(|(_, release)| !release.is_empty())
    else {
        return Some(
            "spec.amiSelectorTerms[0].alias: 'alias' is improperly formatted, \
             must match the format 'family@version'",
        );
    };
    family
        .is_some_and(|family| family != "Custom" && !family.eq_ignore_ascii_case(of_alias))
        .then_some("spec: if set, amiFamily must be the alias's family or 'Custom'")
}
