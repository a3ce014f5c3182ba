//! Terraform's `-json` output, cut down to progress and errors. Outputs, source lines and provisioners' text go.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::model::TroubleKind;

const KEPT: [&str; 6] =
    ["version", "planned_change", "apply_start", "apply_complete", "apply_errored", "change_summary"];
const MOST_PLAIN_LINES: usize = 12;
const LONGEST_MESSAGE: usize = 600;

/// The first that any error shows. An expired token also fails the unlock, so it comes before the lock.
const SIGNS: [(TroubleKind, &[&str]); 4] = [
    (
        TroubleKind::Credentials,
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
    (TroubleKind::Locked, &["Error acquiring the state lock"]),
    (TroubleKind::Stale, &["Saved plan is stale", "Saved plan does not match the given state"]),
    (TroubleKind::Refused, &["InvalidParameterException", "InvalidRequestException"]),
];

#[derive(Default)]
pub struct Log {
    /// Fit for the evidence.
    pub text: String,
    pub errors: Vec<Error>,
    /// It set about changing some resource.
    pub began: bool,
    /// It could write its state nowhere, and printed it.
    pub holds_only_state: bool,
    pub kept_at: Option<PathBuf>,
}

pub struct Error {
    pub address: Option<String>,
    pub message: String,
    pub kind: TroubleKind,
    pub lock_id: Option<String>,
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
    /// `secrets` are struck out. `None` means that they are not known, so no free text is kept.
    pub fn read(path: &Path, secrets: Option<&[String]>) -> Self {
        let lines = File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
        Self::of(lines.map_while(Result::ok).map(|line| String::from_utf8_lossy(&line).into_owned()), secrets)
    }

    fn of(lines: impl Iterator<Item = String>, secrets: Option<&[String]>) -> Self {
        let (mut log, mut plain) = (Self::default(), Vec::new());
        let scrub = |text: &str| {
            secrets
                .into_iter()
                .flatten()
                .fold(text.to_owned(), |text, secret| text.replace(secret, "(sensitive)"))
        };
        for line in lines {
            log.holds_only_state |= line.contains("Failed to create local state file");
            match serde_json::from_str(&line) {
                Ok(Line { diagnostic: Some(it), time, .. }) => {
                    let text =
                        [it.summary.as_str(), &it.detail].join(if it.detail.is_empty() { "" } else { ": " });
                    let place = it.range.map(|range| format!("{}:{}", range.filename, range.start.line));
                    let mut error = Error::new(it.address.or(place), &scrub(&text));
                    if secrets.is_none() {
                        error.message =
                            format!("an error of kind `{}`, which planning again shows", error.kind);
                    }
                    log.text += &format!("{time} {}: {}\n", it.severity, error.message);
                    log.errors.extend((it.severity == "error").then_some(error));
                }
                Ok(Line { kind, message, time, .. }) if KEPT.contains(&&*kind) => {
                    log.began |= kind == "apply_start";
                    // An id can be made of the resource's own values.
                    let message = message.split(" [id=").next().unwrap_or_default();
                    log.text += &format!("{time} {}\n", scrub(message));
                }
                Ok(_) => {}
                Err(_) if is_plain_error(&line) && plain.len() < MOST_PLAIN_LINES => plain.push(line),
                Err(_) => {}
            }
        }
        // From Terragrunt or a wrapper, or from before Terraform had read its `-json`.
        if log.errors.is_empty() && !plain.is_empty() && secrets.is_some() && !log.holds_only_state {
            log.errors.push(Error::new(None, &scrub(&plain.join(" ").replace(['╷', '│', '╵'], " "))));
        }
        log
    }

    pub fn kind(&self) -> TroubleKind {
        let shown = |kind: &TroubleKind| self.errors.iter().any(|error| error.kind == *kind);
        SIGNS.into_iter().map(|(kind, _)| kind).find(shown).unwrap_or(TroubleKind::Failed)
    }
}

/// Not `TF_LOG`'s lines, which quote whole requests, nor a quoted line of the user's code.
fn is_plain_error(line: &str) -> bool {
    let text = line.trim_start_matches(['│', ' ']);
    let is_source = text.split_once(": ").is_some_and(|(number, _)| number.parse::<usize>().is_ok());
    let is_debugging = ["[TRACE]", "[DEBUG]", "[INFO]", " INFO "].iter().any(|level| line.contains(level));
    !text.is_empty() && !is_source && !is_debugging && !line.starts_with([' ', '{', '\t'])
}

impl Error {
    fn new(address: Option<String>, text: &str) -> Self {
        let words: Vec<_> = text.split_whitespace().collect();
        let whole = words.join(" ");
        let sign = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| whole.contains(sign)));
        let lock_id =
            words.windows(3).find(|words| words[..2] == ["Info:", "ID:"]).map(|words| words[2].into());
        // What follows the lock's details is advice to turn locking off.
        let told = [" Terraform acquires a state lock", " OpenTofu acquires a state lock"]
            .iter()
            .fold(whole.as_str(), |text, advice| text.split(advice).next().unwrap_or_default());
        let message = match told.char_indices().nth(LONGEST_MESSAGE) {
            Some((cut, _)) => format!("{}...", &told[..cut]),
            None => told.into(),
        };
        Self { address, message, kind: sign.map_or(TroubleKind::Failed, |(kind, _)| *kind), lock_id }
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
        let log = Log::of(lines(), Some(&["s3cret".into()]));
        assert_eq!(log.text, "T a.b: Modifying...\nT error: updating it: ExpiredToken, for (sensitive)\n");
        assert_eq!((log.began, log.kind()), (true, TroubleKind::Credentials));

        let unscrubbable = Log::of(lines(), None);
        assert!(!unscrubbable.text.contains("s3cret") && unscrubbable.kind() == TroubleKind::Credentials);
    }

    #[test]
    fn an_error_in_plain_text_loses_its_source_lines() {
        let lines =
            ["╷", "│ Error: Invalid value", "│   on main.tf line 3:", "│    3: password = \"s3cret\"", "╵"];
        let log = Log::of(lines.into_iter().map(String::from), Some(&[]));
        assert_eq!(log.errors[0].message, "Error: Invalid value on main.tf line 3:");
    }
}
