//! Reads a plan's JSON, and recognises the files that get mistaken for it. No error quotes the input.

use ekslift_model::upgrade::InputError;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

pub const MOST_PLAN_BYTES: usize = 128 << 20;
/// A value of two bytes takes over a hundred in memory, so the file's size alone does not bound what reading it costs.
const MOST_VALUES: usize = 2_000_000;
/// An object's table costs as much as this many values.
const OBJECT_COST: usize = 4;

const SHOW: &str = "make it with `terraform plan -out=PLAN` and `terraform show -json PLAN > plan.json`";

fn refuse<T>(message: impl Into<String>, fix: &str) -> Result<T, InputError> {
    Err(InputError::new(message, fix))
}

/// The keys that say what a document is, and the text of the parts that are read into memory.
#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    format_version: Option<&'a RawValue>,
    planned_values: Option<IgnoredAny>,
    resource_changes: Option<&'a RawValue>,
    output_changes: Option<&'a RawValue>,
    action_invocations: Option<&'a RawValue>,
    variables: Option<&'a RawValue>,
    configuration: Option<&'a RawValue>,
    errored: Option<IgnoredAny>,
    values: Option<IgnoredAny>,
    lineage: Option<IgnoredAny>,
    serial: Option<IgnoredAny>,
    encrypted_data: Option<IgnoredAny>,
}

pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, InputError> {
    // A byte order mark overrides UTF-8: PowerShell's `>` writes UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // A byte that is not UTF-8 becomes three, so the text can outgrow the file.
    if bytes.len().max(text.len()) > MOST_PLAN_BYTES {
        return refuse(
            format!("this is larger than {} MiB", MOST_PLAN_BYTES >> 20),
            "check that it is the right file",
        );
    }
    if bytes.starts_with(b"PK\x03\x04") {
        return refuse(
            "this is a binary plan, not its JSON",
            "convert it with `terraform show -json PLAN > plan.json`",
        );
    }
    let start = text.trim_start();
    if start.is_empty() {
        return refuse("this is empty", "see whether `terraform show -json PLAN` failed");
    }
    if start.starts_with("{\"@level\"") {
        return refuse("this is the log that `plan -json` prints, not a plan", SHOW);
    }
    if !start.starts_with('{') {
        return match ["will perform the following actions", "No changes."].iter().any(|it| text.contains(it))
        {
            true => refuse("this is a plan as text for people, not its JSON", SHOW),
            false => {
                refuse("this is not a JSON object", &format!("{SHOW}, with no wrapper's log lines around it"))
            }
        };
    }
    let head = parse(&text)?;
    identify(&head)?;
    if head.values_to_read() > MOST_VALUES {
        let message = format!("its changes and configuration hold more than {MOST_VALUES} values");
        return refuse(message, "keep the cluster in a smaller root module");
    }
    parse(&text)
}

impl Head<'_> {
    /// An upper bound, since it also counts the punctuation inside strings.
    fn values_to_read(&self) -> usize {
        let parts = [
            self.resource_changes,
            self.output_changes,
            self.action_invocations,
            self.variables,
            self.configuration,
        ];
        let cost = |pair: &[u8]| match pair {
            b"{}" | b"[]" => 0,
            [b'{', _] => OBJECT_COST,
            [b'[' | b',', _] => 1,
            _ => 0,
        };
        parts.into_iter().flatten().flat_map(|part| part.get().as_bytes().windows(2)).map(cost).sum()
    }
}

fn identify(head: &Head) -> Result<(), InputError> {
    if head.encrypted_data.is_some() {
        return refuse(
            "this is an encrypted plan or state file",
            "convert a plan with `tofu show -json PLAN > plan.json`",
        );
    }
    if head.lineage.or(head.serial).is_some() {
        return refuse("this is a state file, not a plan", SHOW);
    }
    let Some(version) = &head.format_version else {
        return refuse("this JSON is not a Terraform plan: it has no `format_version`", SHOW);
    };
    if head.planned_values.or(head.errored).is_none() && head.resource_changes.is_none() {
        let what = if head.values.is_some() { "the state" } else { "an empty state or something else" };
        return refuse(
            format!("this is {what}, not a plan"),
            "give `terraform show -json` the saved plan's name",
        );
    }
    let fix =
        "the guard reads format 1.x, from Terraform 1.1 or OpenTofu; for a later format, update ekslift";
    match serde_json::from_str::<String>(version.get()).ok().as_deref().and_then(format_version) {
        Some((1, _)) => Ok(()),
        Some((major, minor)) => {
            refuse(format!("the plan's format version, {major}.{minor}, is unknown"), fix)
        }
        None => refuse("the plan's format version is unknown", fix),
    }
}

pub fn format_version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, InputError> {
    serde_json::from_str(text).or_else(|error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        if error.is_eof() {
            refuse(
                format!("this JSON is truncated: it ends early, at {place}"),
                "write it again, and check for a full disk or a limit on output",
            )
        } else if error.is_data() {
            refuse(format!("this JSON is not laid out as a plan is, at {place}"), SHOW)
        } else if error.to_string().starts_with("recursion limit") {
            refuse(format!("this JSON is nested more than 127 deep, at {place}"), SHOW)
        } else {
            refuse(
                format!("this is not valid JSON, at {place}"),
                &format!("{SHOW}, with nothing else in the file"),
            )
        }
    })
}
