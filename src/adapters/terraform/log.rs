//! Reduces Terraform's `-json` output to progress and errors, dropping outputs, source lines and provisioners' text.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use ekslift_model::text::cut_to;
use ekslift_model::upgrade::TerraformErrorKind;
use serde::Deserialize;

const KEPT: [&str; 6] =
    ["version", "planned_change", "apply_start", "apply_complete", "apply_errored", "change_summary"];
const MOST_PLAIN_LINES: usize = 12;
const LONGEST_MESSAGE: usize = 600;

/// Text that identifies each kind of error, in order of priority.
/// An expired token also makes the unlock fail, so credentials come before the lock.
const SIGNS: [(TerraformErrorKind, &[&str]); 4] = [
    (
        TerraformErrorKind::Credentials,
        &[
            "ExpiredToken",
            "RequestExpired",
            "InvalidClientTokenId",
            "UnrecognizedClientException",
            "No valid credential sources",
            "failed to refresh cached credentials",
            "SSO session has expired",
        ],
    ),
    (TerraformErrorKind::Locked, &["Error acquiring the state lock"]),
    (TerraformErrorKind::Stale, &["Saved plan is stale", "Saved plan does not match the given state"]),
    (TerraformErrorKind::Refused, &["InvalidParameterException", "InvalidRequestException"]),
];

/// The output of a Terraform command, parsed and redacted.
#[derive(Default)]
pub struct Log {
    /// Progress and errors, safe to keep as evidence.
    pub text: String,
    pub errors: Vec<Error>,
    /// Terraform started to change at least one resource.
    pub began: bool,
    /// Terraform could not save its state anywhere and printed it, so the raw log is the only copy.
    pub holds_only_state: bool,
    pub kept_at: Option<PathBuf>,
}

/// What is known of the secrets in a log, which decides how much of an error's text is safe to keep.
#[derive(Clone, Copy)]
pub enum Secrets<'a> {
    /// All the secrets are known. The whole text is kept, with these redacted.
    Known(&'a [String]),
    /// No plan says what is sensitive, and an error's detail often quotes a value, so only its summary is kept.
    Partly(&'a [String]),
    Unknown,
}

/// One error from Terraform's output, classified and redacted.
pub struct Error {
    pub address: Option<String>,
    pub message: String,
    pub kind: TerraformErrorKind,
    pub lock_id: Option<String>,
    pub needs_init: bool,
}

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "type")]
    kind: String,
    #[serde(rename = "@message")]
    message: String,
    #[serde(rename = "@timestamp", default)]
    time: String,
    diagnostic: Option<Diagnostic>,
}

#[derive(Deserialize)]
struct Diagnostic {
    severity: String,
    summary: String,
    #[serde(default)]
    detail: String,
    address: Option<String>,
    range: Option<Range>,
}

#[derive(Deserialize)]
struct Range {
    filename: String,
    start: Position,
}

#[derive(Deserialize)]
struct Position {
    line: usize,
}

impl Log {
    pub fn read(path: &Path, secrets: Secrets) -> Self {
        let lines = File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
        Self::of(lines.map_while(Result::ok).map(|line| String::from_utf8_lossy(&line).into_owned()), secrets)
    }

    fn of(lines: impl Iterator<Item = String>, secrets: Secrets) -> Self {
        let (mut log, mut plain) = (Self::default(), Vec::new());
        for line in lines {
            log.holds_only_state |= line.contains("Failed to create local state file");
            match serde_json::from_str(&line) {
                Ok(Line { diagnostic: Some(it), time, .. }) => {
                    let place = it.range.map(|range| format!("{}:{}", range.filename, range.start.line));
                    let error = Error::new(it.address.or(place), &it.summary, &it.detail, secrets);
                    log.text += &format!("{time} {}: {}\n", it.severity, error.message);
                    log.errors.extend((it.severity == "error").then_some(error));
                }
                Ok(Line { kind, message, time, .. }) if KEPT.contains(&&*kind) => {
                    log.began |= kind == "apply_start";
                    // An id can be made of the resource's own values.
                    let message = message.split(" [id=").next().unwrap_or_default();
                    log.text += &format!("{time} {}\n", secrets.scrub(message));
                }
                Ok(_) => {}
                Err(_) if is_plain_error(&line) && plain.len() < MOST_PLAIN_LINES => plain.push(line),
                Err(_) => {}
            }
        }
        // Plain-text errors come from Terragrunt or a wrapper, or from Terraform before it has parsed `-json`.
        if log.errors.is_empty() && !plain.is_empty() && !log.holds_only_state {
            log.errors.push(Error::new(None, &plain.join(" ").replace(['╷', '│', '╵'], " "), "", secrets));
        }
        log
    }

    pub fn kind(&self) -> TerraformErrorKind {
        let shown = |kind: &TerraformErrorKind| self.errors.iter().any(|error| error.kind == *kind);
        SIGNS.into_iter().map(|(kind, _)| kind).find(shown).unwrap_or(TerraformErrorKind::Failed)
    }
}

/// Whether a plain-text line may be part of an error. `TF_LOG` lines and quoted source code can hold secrets.
fn is_plain_error(line: &str) -> bool {
    let text = line.trim_start_matches(['│', ' ']);
    let is_source = text.split_once(": ").is_some_and(|(number, _)| number.parse::<usize>().is_ok());
    let is_debugging = ["[TRACE]", "[DEBUG]", "[INFO]", " INFO "].iter().any(|level| line.contains(level));
    !text.is_empty() && !is_source && !is_debugging && !line.starts_with([' ', '{', '\t'])
}

impl Secrets<'_> {
    /// Redacts the secrets. A short one such as `1` is redacted only as a whole word, or nothing would be readable.
    fn scrub(self, text: &str) -> String {
        const REDACTED: &str = "(sensitive)";
        let (Self::Known(secrets) | Self::Partly(secrets)) = self else { return text.into() };
        let (mut long, short): (Vec<_>, Vec<_>) = secrets.iter().partition(|secret| secret.len() >= 6);
        // Redact the longest first: redacting a secret that is part of a longer one would expose the rest of that.
        long.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let text = long.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED));
        let is_secret = |word: &str| {
            short.iter().any(|secret| *secret == word.trim_matches(['"', '\'', '`', ',', '.', ':']))
        };
        text.split_whitespace()
            .map(|word| if is_secret(word) { REDACTED } else { word })
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Error {
    fn new(address: Option<String>, summary: &str, detail: &str, secrets: Secrets) -> Self {
        let raw = [summary, detail].join(if detail.is_empty() { "" } else { ": " });
        let words: Vec<_> = raw.split_whitespace().collect();
        let whole = words.join(" ");
        let sign = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| whole.contains(sign)));
        let kind = sign.map_or(TerraformErrorKind::Failed, |(kind, _)| *kind);
        let lock_id =
            words.windows(3).find(|words| words[..2] == ["Info:", "ID:"]).map(|words| words[2].into());
        let told = match secrets {
            Secrets::Unknown => format!("an error of kind `{kind}`, which planning again shows"),
            Secrets::Partly(_) if kind != TerraformErrorKind::Locked => secrets.scrub(summary),
            // Cut the text after the lock's details, which is advice to turn locking off.
            _ => {
                let advice = ["Terraform acquires a state lock", "OpenTofu acquires a state lock"];
                secrets.scrub(
                    advice.iter().fold(&*raw, |text, advice| text.split(advice).next().unwrap_or_default()),
                )
            }
        };
        let needs_init = ["terraform init", "tofu init"].iter().any(|command| whole.contains(command));
        Self { address, message: cut_to(LONGEST_MESSAGE, told), kind, lock_id, needs_init }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines() -> impl Iterator<Item = String> {
        let line = |kind: &str, message: &str| json!({"type": kind, "@message": message, "@timestamp": "T"});
        let mut error = line("diagnostic", "Error");
        error["diagnostic"] = json!({
            "severity": "error", "summary": "updating it", "detail": "ExpiredToken,\nfor s3cret",
            "snippet": {"code": "password = \"in-source\""},
        });
        let lines = [
            line("apply_start", "a.b: Modifying... [id=in-id]"),
            line("provision_progress", "in-provisioner"),
            line("outputs", "in-output"),
            error,
        ];
        lines.into_iter().map(|line| line.to_string()).chain(["[DEBUG] in-request".into()])
    }

    #[test]
    fn only_progress_and_scrubbed_errors_are_kept() {
        let log = Log::of(lines(), Secrets::Known(&["s3cret".into(), "it".into(), "a".into()]));
        assert_eq!(
            log.text,
            "T a.b: Modifying...\nT error: updating (sensitive) ExpiredToken, for (sensitive)\n"
        );
        assert_eq!((log.began, log.kind()), (true, TerraformErrorKind::Credentials));

        for secrets in [Secrets::Partly(&[]), Secrets::Unknown] {
            let log = Log::of(lines(), secrets);
            assert!(!log.text.contains("s3cret") && log.kind() == TerraformErrorKind::Credentials);
        }
    }

    #[test]
    fn a_secret_that_holds_another_is_struck_whole() {
        let secrets = ["db-admin".into(), "db-admin:hunter2".into()];
        assert_eq!(Secrets::Partly(&secrets).scrub("as db-admin:hunter2"), "as (sensitive)");
    }

    #[test]
    fn an_error_in_plain_text_loses_its_source_lines() {
        let lines =
            ["╷", "│ Error: Invalid value", "│   on main.tf line 3:", "│    3: password = \"s3cret\"", "╵"];
        let log = Log::of(lines.into_iter().map(String::from), Secrets::Partly(&[]));
        assert_eq!(log.errors[0].message, "Error: Invalid value on main.tf line 3:");
    }
}
