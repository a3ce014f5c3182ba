//! Reads pod logs and redacts their secrets, so that they can be kept as evidence.

use ekslift_model::k8s::Pod;
use ekslift_model::text::{REDACTED, after_user_data, scrubbed};
use ekslift_model::{ApiError, ApiErrorKind, ObjectRef};
use http::Method;
use serde_json::{Map, Value};

use super::Reader;
use super::api::escaped;
use super::reader::pod_path;

const LOG_BYTES: usize = 4 << 20;
/// Set high, because the server meets `limitBytes` by dropping the newest lines, which are the ones we want.
const MOST_LOG_BYTES_FETCHED: usize = 4 * LOG_BYTES;

impl Reader {
    /// The end of the log of one of Karpenter's pods.
    pub async fn karpenter_log(&self, pod: &ObjectRef) -> Result<Vec<u8>, ApiError> {
        match self.log(pod, "tailLines=5000").await {
            // If the pod has a sidecar, the container must be named. Karpenter's chart calls it `controller`.
            Err(failure) if failure.kind == ApiErrorKind::Refused => {
                self.log(pod, "tailLines=5000&container=controller").await
            }
            log => log,
        }
    }

    /// The end of the log of the container that keeps a pod from being Ready.
    pub async fn last_log(&self, pod: &Pod) -> Result<Vec<u8>, ApiError> {
        let mut query = format!("tailLines=200&previous={}", pod.is_crashing());
        query.extend(pod.unready_container.as_deref().map(|name| format!("&container={}", escaped(name))));
        self.log(&pod.id, &query).await
    }

    async fn log(&self, pod: &ObjectRef, query: &str) -> Result<Vec<u8>, ApiError> {
        let path = format!("{}/log?limitBytes={MOST_LOG_BYTES_FETCHED}&{query}", pod_path(pod));
        let log = self.api.send("get pods/log", Method::GET, &path, None).await?;
        Ok(last_lines(&without_secrets(&log), LOG_BYTES).to_vec())
    }
}

/// Log fields that give only context, and are safe to keep. So are object references, whose keys are capitalised.
const CONTEXT: [&str; 12] = [
    "level",
    "time",
    "logger",
    "caller",
    "message",
    "commit",
    "controller",
    "controllerGroup",
    "controllerKind",
    "namespace",
    "name",
    "reconcileID",
];

/// Redacts secrets from a log. A line with nothing to redact stays as it was written.
fn without_secrets(log: &[u8]) -> Vec<u8> {
    let (mut kept, mut is_in_quote) = (String::new(), false);
    for line in String::from_utf8_lossy(log).lines() {
        match serde_json::from_str::<Map<String, Value>>(line) {
            Ok(written) => {
                is_in_quote = false;
                let fields = entry(&written, after_user_data(line).is_some());
                kept += &if fields == written { line.to_owned() } else { Value::Object(fields).to_string() };
            }
            // Drop the rest of a multi-line secret. Only the next line of JSON shows that it has ended.
            Err(_) if is_in_quote => continue,
            Err(_) => {
                is_in_quote = after_user_data(line).is_some() || line.contains("PRIVATE KEY");
                kept += &scrubbed(line);
            }
        }
        kept.push('\n');
    }
    kept.into_bytes()
}

/// As many whole lines from the end of the log as fit in `most_bytes`.
fn last_lines(log: &[u8], most_bytes: usize) -> &[u8] {
    let Some(before) = log.len().checked_sub(most_bytes + 1) else { return log };
    log[before..].splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default()
}

/// Redacts one JSON log entry. An entry about user data can quote it in any field, so only known fields are kept.
fn entry(written: &Map<String, Value>, is_about_user_data: bool) -> Map<String, Value> {
    let names_it = |key: &str| written.get(key).and_then(Value::as_str).and_then(after_user_data).is_some();
    let is_safe = |key: &str| {
        CONTEXT.contains(&key)
            || (key.starts_with(char::is_uppercase) && written[key].is_object())
            || (key == "error" && names_it("error") && !names_it("message"))
    };
    let kept = |(key, value): (&String, &Value)| {
        (key.clone(), if is_about_user_data && !is_safe(key) { REDACTED.into() } else { field(key, value) })
    };
    written.iter().map(kept).collect()
}

fn field(key: &str, value: &Value) -> Value {
    let name = key.to_lowercase().replace(['-', '_'], "");
    let endings = [
        "password",
        "secret",
        "token",
        "apikey",
        "accesskey",
        "secretkey",
        "privatekey",
        "passwd",
        "pwd",
        "passphrase",
        "credentials",
        "authorization",
        "userdata",
    ];
    match value {
        _ if endings.iter().any(|ending| name.ends_with(ending)) => REDACTED.into(),
        Value::String(text) => scrubbed(text).into(),
        Value::Array(items) => items.iter().map(|item| field("", item)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), field(key, value))).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn scrub(lines: &[String]) -> String {
        String::from_utf8(without_secrets(lines.join("\n").as_bytes())).unwrap()
    }

    #[test]
    fn a_long_log_loses_its_oldest_lines() {
        let kept = |most| str::from_utf8(last_lines(b"one\ntwo\n", most)).unwrap();
        assert_eq!([8, 7, 4, 3].map(kept), ["one\ntwo\n", "two\n", "two\n", ""]);
    }

    #[test]
    fn user_data_tokens_and_credentials_go_and_the_rest_stays() {
        let ordinary = r#"{"level":"INFO","message":"launched nodeclaim","NodeClaim":{"name":"a"},"cpu":2}"#;
        let log = scrub(&[
            json!({
                "message": "Unknown parameter in userData K8s settings",
                "EC2NodeClass": {"name": "general"},
                "reason": "1| x = \"planted\"\n2| # user data",
                "error": "planted",
            })
            .to_string(),
            json!({"message": "Reconciler error", "error": "parsing custom user data, line \"planted\""})
                .to_string(),
            json!({"error": "proxy http://me:planted@proxy", "request": [{"X-Amz-Security-Token": "planted"}]})
                .to_string(),
            "panic: invalid UserData:\nexport A=planted\n  planted".into(),
            ordinary.into(),
            "klog: Authorization: Bearer planted".into(),
            r#"{"message":"cut short","error":"user data planted"#.into(),
        ]);
        assert!(!log.contains("planted"), "{log}");
        for left in [
            ordinary,
            "general",
            "parameter in userData",
            "parsing custom user data",
            "http://proxy",
            "klog:",
        ] {
            assert!(log.contains(left), "no {left} in {log}");
        }
    }
}
