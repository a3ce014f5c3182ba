//! Parsers for single values. Each takes text, and returns a typed value or the reason that the text is invalid.

use std::time::Duration;

use ekslift_model::aws::AMI_FAMILIES;
use ekslift_model::{AddonVersion, AmiId, ClusterName, Digest, Minor, Release};
use jiff::civil::Date;

use super::{Invalid, VersionPolicy, WaveSize};
use crate::reader::{did_you_mean, invalid, one_of};

type Parsed<T> = Result<T, Invalid>;

/// The longest duration allowed, which keeps every deadline far inside what a timestamp can hold.
const LONGEST: Duration = Duration::from_hours(30 * 24);

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Begins with a letter or digit, and holds only those and the `marks`.
fn is_name(text: &str, marks: &str, longest: usize) -> bool {
    text.len() <= longest
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || marks.contains(character))
}

/// Whether `text` can be the name of an add-on or a Kubernetes object.
pub fn is_object_name(text: &str) -> bool {
    is_name(text, "-_.", 253)
}

pub fn boolean(text: &str) -> Parsed<bool> {
    match &*text.to_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => invalid("is neither true nor false", "use `true` or `false`"),
    }
}

pub fn number(text: &str) -> Parsed<f64> {
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => invalid("is not a number", "write it like `0.005`, with no unit"),
    }
}

/// Rejects control characters, for text that goes into headers, commands and reports.
pub fn one_line(text: &str) -> Parsed<String> {
    match text.contains(char::is_control) {
        true => invalid("holds a line break or a control character", "write it as one line of plain text"),
        false => Ok(text.into()),
    }
}

pub fn minor(text: &str) -> Parsed<Minor> {
    text.parse().or_else(|_| match Minor::of_release(text) {
        Some(minor) => invalid("names a patch, and EKS chooses that itself", format!("write `\"{minor}\"`")),
        None => invalid("is not a Kubernetes minor version", "write it like `\"1.35\"`"),
    })
}

pub fn release(text: &str) -> Parsed<Release> {
    text.parse().or_else(|_| invalid("is not a release number", "write it like `1.9.0`"))
}

pub fn date(text: &str) -> Parsed<Date> {
    // A two-digit year could not be told from the day.
    let has_full_year = text.split_once('-').is_some_and(|(year, _)| year.len() == 4);
    match Date::strptime("%Y-%m-%d", text) {
        Ok(date) if has_full_year => Ok(date),
        _ => invalid("is not a date", "write year, month and day, like `2027-01-31`"),
    }
}

pub fn duration(text: &str) -> Parsed<Duration> {
    if let Ok(bare) = number(text).map(f64::abs) {
        return match bare == 0.0 {
            true => Ok(Duration::ZERO),
            false => invalid("has no unit", format!("write `{bare}s` for seconds or `{bare}m` for minutes")),
        };
    }
    // Lower case also keeps `5M` from meaning five months.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => invalid("is longer than 30 days", "check the unit: `s`, `m`, `h` or `d`"),
        Err(_) => invalid("is not a duration", "write it like `250ms`, `30s`, `5m` or `1h 30m`"),
    }
}

pub fn positive_duration(text: &str) -> Parsed<Duration> {
    match duration(text)? {
        Duration::ZERO => {
            invalid("leaves no time at all", "give it more than zero, or remove the key for its default")
        }
        duration => Ok(duration),
    }
}

pub fn wave(text: &str) -> Parsed<WaveSize> {
    let size = match text.strip_suffix('%') {
        Some(share) => {
            share.trim_end().parse().ok().filter(|share| (1..=100).contains(share)).map(WaveSize::Percent)
        }
        None => text.parse().ok().filter(|&nodes| nodes > 0).map(WaveSize::Nodes),
    };
    size.map_or_else(
        || {
            invalid(
                "is not a wave size",
                "use a whole number of nodes from 1, or a share from `1%` to `100%`",
            )
        },
        Ok,
    )
}

/// Applies EKS's own naming rule, which also makes the name safe as a directory name.
pub fn cluster_name(text: &str) -> Parsed<ClusterName> {
    match text.strip_prefix("arn:").and_then(|arn| arn.split_once(":cluster/")) {
        _ if is_name(text, "-_", 100) => Ok(ClusterName::new(text)),
        Some((_, name)) if is_name(name, "-_", 100) => {
            invalid("is an ARN", format!("write the name alone: `{name}`"))
        }
        _ => invalid(
            "is not an EKS cluster name",
            "use up to 100 letters, digits, `-` and `_`, beginning with a letter or digit",
        ),
    }
}

/// Checks only the shape of the name, since AWS keeps adding regions.
pub fn region(text: &str) -> Parsed<String> {
    let is_word = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_region = |text: &str| match &text.split('-').collect::<Vec<_>>()[..] {
        [words @ .., number] => {
            text.len() <= 63 && words.len() >= 2 && words.iter().all(is_word) && is_digits(number)
        }
        [] => false,
    };
    let region = text.to_lowercase();
    match region.strip_suffix(|zone: char| zone.is_ascii_lowercase()) {
        _ if is_region(&region) => Ok(region),
        Some(region) if is_region(region) => invalid("is an availability zone", format!("write `{region}`")),
        _ => invalid("is not an AWS region", "write it like `eu-west-1`"),
    }
}

/// Accepts dashes, because the AWS console shows an account as `1111-2222-3333`.
pub fn account(text: &str) -> Parsed<String> {
    let digits = text.replace('-', "");
    match is_digits(&digits) && digits.len() == 12 {
        true => Ok(digits),
        false => invalid("is not an AWS account id", "write all 12 digits, with any leading zeros"),
    }
}

pub fn role_arn(text: &str) -> Parsed<String> {
    let is_role = |resource: &str| {
        resource
            .strip_prefix("role/")
            .is_some_and(|name| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic()))
    };
    match text.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", partition, "iam", "", account, resource]
            if partition.starts_with("aws")
                && is_name(partition, "-", 32)
                && is_digits(account)
                && account.len() == 12
                && is_role(resource) =>
        {
            Ok(text.into())
        }
        _ => invalid(
            "is not the ARN of an IAM role",
            "write it like `arn:aws:iam::111122223333:role/upgrader`",
        ),
    }
}

pub fn version_policy(text: &str) -> Parsed<VersionPolicy> {
    let text = text.to_lowercase();
    let bare = text.strip_prefix('v').unwrap_or(&text);
    match &*text {
        "default" => Ok(VersionPolicy::Default),
        "minimal" => Ok(VersionPolicy::Minimal),
        "latest" => Ok(VersionPolicy::Latest),
        _ if is_name(bare, "-_.+", 100)
            && (bare.parse::<Release>().is_ok() || bare.contains("-eksbuild.")) =>
        {
            Ok(VersionPolicy::Exact(AddonVersion::new(format!("v{bare}"))))
        }
        _ => invalid(
            "is neither a policy nor an add-on version",
            did_you_mean(&text, &["default", "minimal", "latest"]).unwrap_or(
                "use `default`, `minimal`, `latest`, or a version like `v1.13.2-eksbuild.4`".into(),
            ),
        ),
    }
}

pub fn addon_version(text: &str) -> Parsed<AddonVersion> {
    match version_policy(text) {
        Ok(VersionPolicy::Exact(version)) => Ok(version),
        _ => invalid("is not an add-on version", "write it like `v1.13.2-eksbuild.4`"),
    }
}

pub fn digest(text: &str) -> Parsed<Digest> {
    let hex = text.trim().to_lowercase();
    hex.trim_start_matches("sha256:").parse().or_else(|_| {
        invalid("is not a digest", "give `sha256:` and 64 hex digits, as `evidence export` prints them")
    })
}

/// The families are those of Karpenter's EC2NodeClass.
pub fn alias(text: &str) -> Parsed<String> {
    let text = text.to_lowercase();
    let Some((family, version)) = text.split_once('@') else {
        return match text.starts_with("ami-") {
            true => invalid("is an AMI id", "put it under `ami_ids`"),
            false => {
                invalid("is not `family@release`", "write it like `al2023@v20260114` or `al2023@latest`")
            }
        };
    };
    let bare = version.strip_prefix('v').unwrap_or(version);
    let is_release = match family {
        "al2" | "al2023" => is_digits(bare) && bare.len() == 8,
        "bottlerocket" => bare.split('.').count() == 3 && bare.split('.').all(is_digits),
        _ => false,
    };
    let known = AMI_FAMILIES.map(str::to_lowercase);
    let known = known.each_ref().map(String::as_str);
    match family {
        _ if !known.contains(&family) => invalid(
            "is not of an image family that Karpenter knows",
            did_you_mean(family, &known).unwrap_or_else(|| format!("use {}", one_of(&known))),
        ),
        _ if version == "latest" => Ok(format!("{family}@latest")),
        _ if is_release => Ok(format!("{family}@v{bare}")),
        "al2" | "al2023" => invalid(
            "names no release",
            format!("write `{family}@latest`, or a date like `{family}@v20260114`"),
        ),
        "bottlerocket" => invalid(
            "names no release",
            "write `bottlerocket@latest`, or a release like `bottlerocket@v1.52.0`",
        ),
        _ => invalid(
            "pins a Windows image, and Karpenter does not allow that",
            format!("write `{family}@latest`"),
        ),
    }
}

pub fn ami_id(text: &str) -> Parsed<AmiId> {
    let id = text.to_lowercase();
    match id.strip_prefix("ami-") {
        Some(hex) if matches!(hex.len(), 8 | 17) && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            Ok(AmiId::new(id))
        }
        _ => invalid("is not an AMI id", "write `ami-` and 17 hex digits, like `ami-0123456789abcdef0`"),
    }
}

pub fn http_status(text: &str) -> Parsed<u16> {
    match text.parse() {
        Ok(status @ 100..600) => Ok(status),
        _ => invalid("is not an HTTP status", "use a code like `200`"),
    }
}
