use serde_json::json;

use super::{fixture, parsed, resource};
use crate::{MOST_PLAN_BYTES, Plan};

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    let Err(error) = Plan::parse(bytes.as_ref()) else { panic!("it was read as a plan") };
    let words = format!("{}; {}", error.message, &*error.fix);
    assert!(!words.contains("planted"), "{words}");
    words
}

#[test]
fn what_is_not_a_plan_is_named() {
    let plan = fixture("riders");
    let text = plan.to_string();
    let mut mistyped = plan.clone();
    mistyped["errored"] = json!("planted");
    let nested = text.replacen(
        "\"after\":{",
        &format!("\"after\":{{\"a\":{}{},", "[".repeat(200), "]".repeat(200)),
        1,
    );
    for (input, what) in [
        ("PK\x03\x04\x14planted".into(), "binary plan"),
        (json!({"version": 4, "serial": 3, "lineage": "planted", "resources": []}).to_string(), "state file"),
        (plan["prior_state"].to_string(), "the state, not a plan"),
        (json!({"serial": 1, "encrypted_data": "planted"}).to_string(), "encrypted"),
        (text[..text.len() / 2].into(), "truncated"),
        ("{\"@level\":\"info\"}\n{\"@level\":\"info\"}".into(), "`plan -json`"),
        ("\nTerraform will perform the following actions:\n planted".into(), "for people"),
        (format!("::debug::planted\n{text}"), "log lines"),
        (format!("{text}\n{text}"), "line 2"),
        (" \n".into(), "empty"),
        ("{}".into(), "no `format_version`"),
        (mistyped.to_string(), "not laid out as a plan"),
        (nested, "nested"),
    ] {
        let refusal = refusal(input);
        assert!(refusal.contains(what), "{what}: {refusal}");
    }
    assert!(refusal(vec![0; MOST_PLAN_BYTES + 1]).contains("128 MiB"));
    assert!(refusal(vec![0xff; MOST_PLAN_BYTES / 3 + 1]).contains("128 MiB"));
    let numbers =
        format!(r#"{{"format_version":"1.2","resource_changes":[{{"x":[{}0]}}]}}"#, "0,".repeat(2_000_000));
    assert!(refusal(numbers.into_bytes()).contains("more than 2000000 values"));
}

#[test]
fn an_unknown_format_is_refused() {
    for version in [json!("2.0"), json!("0.2"), json!("planted"), json!(1.2)] {
        let mut plan = fixture("control-plane");
        plan["format_version"] = version;
        plan["resource_changes"] = json!("laid out anew");
        assert!(refusal(plan.to_string()).contains("format version"));
    }
}

#[test]
fn a_plan_reads_the_same_however_it_was_saved() {
    let plan = fixture("control-plane");
    let text = format!("\u{feff}{plan:#}\n").replace('\n', "\r\n");
    let little: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.into_bytes(), little, big] {
        assert_eq!(
            Plan::parse(&bytes).unwrap().summary(),
            ["aws_eks_cluster.main[\"prod\"]: changes `version` from 1.34 to 1.35"]
        );
    }
}

#[test]
fn only_a_sound_plan_with_no_change_is_empty() {
    assert!(parsed(&fixture("unchanged")).is_empty());
    assert!(parsed(&fixture("module-unchanged")).is_empty());
    assert!(!parsed(&fixture("addons")).is_empty());
    for (key, value) in [("errored", true), ("complete", false)] {
        let mut plan = fixture("unchanged");
        plan[key] = json!(value);
        assert!(!parsed(&plan).is_empty(), "{key}");
    }
}

#[test]
fn the_redacted_plan_keeps_versions_and_no_secret() {
    for name in ["riders", "classes-and-more", "delete-first"] {
        let plan = fixture(name);
        assert!(plan.to_string().contains("planted"));
        let kept = format!("{}{:?}", parsed(&plan).redacted(), parsed(&plan).summary());
        // The second is the start of "planted" in base 64.
        assert!(!kept.contains("planted") && !kept.contains("cGxhbnRl"), "{kept}");
    }
    let mut plan = fixture("control-plane");
    let attributes = |plan: &_| parsed(plan).redacted()["resource_changes"][0]["attributes"].clone();
    assert_eq!(attributes(&plan), json!([{"path": "version", "before": "1.34", "after": "1.35"}]));
    resource(&mut plan, "aws_eks_cluster.main[\"prod\"]")["change"]["after_sensitive"]["version"] =
        json!(true);
    assert_eq!(
        attributes(&plan),
        json!([{"path": "version", "before": "(sensitive)", "after": "(sensitive)"}])
    );
}

#[test]
fn secrets_are_listed_for_striking_out_of_logs() {
    let secrets = parsed(&fixture("riders")).secrets();
    assert_eq!(secrets, ["planted-new", r#"{"token":"planted-new"}"#, r#"{"token":"planted-old"}"#]);
}
