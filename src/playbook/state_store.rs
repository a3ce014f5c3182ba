//! The `state_store` key.

use crate::reader::{Invalid, Value, invalid};
use crate::values;

/// The S3 prefix that keeps a copy of every run's journal and evidence.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("s3://{bucket}/{prefix}")]
pub struct StateStore {
    pub bucket: String,
    /// Empty, or ending in `/`.
    pub prefix: String,
    /// The bucket's region, if it is not the cluster's.
    pub region: Option<String>,
}

pub(super) fn read(value: &Value) -> Option<StateStore> {
    if !value.is_map() {
        return value.parse(address);
    }
    let fields = value.fields(&["url", "region"])?;
    let region = fields.parse("region", values::region);
    Some(StateStore { region, ..fields.require("url", "s3://BUCKET/PREFIX")?.parse(address)? })
}

fn address(text: &str) -> Result<StateStore, Invalid> {
    let Some(place) = text.strip_prefix("s3://") else {
        return invalid("is not an S3 address", "write it like `s3://BUCKET/PREFIX`");
    };
    let (bucket, path) = place.split_once('/').unwrap_or((place, ""));
    let is_of =
        |text: &str, signs: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || signs.contains(it));
    if !(3..=63).contains(&bucket.len()) || !is_of(bucket, ".-") || bucket != bucket.to_lowercase() {
        return invalid(
            "has no bucket's name",
            "a name is 3 to 63 lower-case letters, digits, dots and hyphens",
        );
    }
    let folders: Vec<_> = path.split('/').filter(|folder| !folder.is_empty()).collect();
    // The prefix goes into an IAM policy, where `*`, `?` and `$` have a meaning.
    if folders.iter().any(|folder| !is_of(folder, "._=-") || [".", ".."].contains(folder)) {
        return invalid("has an unusable prefix", "use only letters, digits and `/._=-`, and no `..`");
    }
    let prefix = folders.iter().flat_map(|folder| [folder, "/"]).collect();
    Ok(StateStore { bucket: bucket.into(), prefix, region: None })
}
