//! Terraform's `-json` output, cut down to progress and errors. Outputs, source lines and provisioners' text go.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::model::{TroubleKind, cut_to};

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

/// How much of an error's text is safe to keep.
#[derive(Clone, Copy)]
pub enum Secrets<'a> {
    /// With these struck out, all of it.
    Known(&'a [String]),
    /// There is no plan to say what is sensitive, and a detail often quotes a value. Only the summary.
    Partly(&'a [String]),
    Unknown,
}

pub struct Error {
    pub address: Option<String>,
    pub message: String,
    pub kind: TroubleKind,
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
        // From Terragrunt or a wrapper, or from before Terraform had read its `-json`.
        if log.errors.is_empty() && !plain.is_empty() && !log.holds_only_state {
            log.errors.push(Error::new(None, &plain.join(" ").replace(['╷', '│', '╵'], " "), "", secrets));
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

impl Secrets<'_> {
    /// A value such as `1` is struck only where it stands alone, or nothing would be left to read.
    fn scrub(self, text: &str) -> String {
        const STRUCK: &str = "(sensitive)";
        let (Self::Known(secrets) | Self::Partly(secrets)) = self else { return text.into() };
        let (mut long, short): (Vec<_>, Vec<_>) = secrets.iter().partition(|secret| secret.len() >= 6);
        // Striking a secret that is part of another first would leave the rest of that one to be read.
        long.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let text = long.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, STRUCK));
        let is_secret = |word: &str| {
            short.iter().any(|secret| *secret == word.trim_matches(['"', '\'', '`', ',', '.', ':']))
        };
        text.split_whitespace()
            .map(|word| if is_secret(word) { STRUCK } else { word })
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
        let kind = sign.map_or(TroubleKind::Failed, |(kind, _)| *kind);
        let lock_id =
            words.windows(3).find(|words| words[..2] == ["Info:", "ID:"]).map(|words| words[2].into());
        let told = match secrets {
            Secrets::Unknown => format!("an error of kind `{kind}`, which planning again shows"),
            Secrets::Partly(_) if kind != TroubleKind::Locked => secrets.scrub(summary),
            // What follows a lock's details is advice to turn locking off.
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
        assert_eq!((log.began, log.kind()), (true, TroubleKind::Credentials));

        for secrets in [Secrets::Partly(&[]), Secrets::Unknown] {
            let log = Log::of(lines(), secrets);
            assert!(!log.text.contains("s3cret") && log.kind() == TroubleKind::Credentials);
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
