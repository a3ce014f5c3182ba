//! Validates an add-on's configuration values against later versions' schemas. The values never leave this file.

use std::collections::BTreeSet;

use boon::{Compiler, ErrorKind, Schemas, SchemeUrlLoader, ValidationError};
use ekslift_model::aws::AddonConfig;
use ekslift_model::{AddonName, AddonVersion, ApiError};
use serde_json::Value;

use super::Reader;
use super::error::failed;
use super::reader::describe_addon;

impl Reader {
    pub async fn addon_config(
        &self,
        (name, versions): &(AddonName, Vec<AddonVersion>),
    ) -> Result<AddonConfig, ApiError> {
        let text = describe_addon(&self.eks, &self.cluster, name).await?.configuration_values;
        let Some(text) = text.filter(|text| !text.trim().is_empty()) else {
            return Ok(AddonConfig::default());
        };
        // EKS takes JSON or YAML.
        let values: Option<Value> =
            serde_json::from_str(&text).ok().or_else(|| serde_saphyr::from_str(&text).ok());
        let setting = |path| values.as_ref()?.pointer(path);
        let mut config = AddonConfig {
            autoscaled: setting("/autoScaling/enabled").and_then(Value::as_bool).unwrap_or(false),
            replica_count: setting("/replicaCount").and_then(|count| count.as_u64()?.try_into().ok()),
            ..AddonConfig::default()
        };
        for version in versions {
            let query =
                self.eks.describe_addon_configuration().addon_name(&**name).addon_version(version.as_str());
            let reply = query.send().await.map_err(failed("eks:DescribeAddonConfiguration"))?;
            let both = reply.configuration_schema().zip(values.as_ref());
            config
                .refusals
                .insert(version.clone(), both.and_then(|(schema, values)| refusals(schema, values)));
        }
        Ok(config)
    }
}

/// Why the schema rejects the values, or `None` if the schema itself cannot be used.
fn refusals(schema: &str, values: &Value) -> Option<Vec<String>> {
    const NAME: &str = "urn:addon";
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // The usual loader would follow a `$ref` into this machine's files.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    compiler.add_resource(NAME, serde_json::from_str(schema).ok()?).ok()?;
    let compiled = compiler.compile(NAME, &mut schemas).ok()?;
    let mut found = BTreeSet::new();
    if let Err(error) = schemas.validate(values, compiled) {
        explain(&error, &mut found);
    }
    Some(found.into_iter().collect())
}

/// Describes the error in our own words, because the validator's messages quote the value, which may be a secret.
fn explain(error: &ValidationError, found: &mut BTreeSet<String>) {
    let path = error.instance_location.to_string().trim_start_matches('/').replace('/', ".");
    let under = |key: &str| if path.is_empty() { key.into() } else { format!("{path}.{key}") };
    let here = if path.is_empty() { "the whole".into() } else { format!("`{path}`") };
    match &error.kind {
        ErrorKind::AdditionalProperties { got } => {
            found.extend(got.iter().map(|key| format!("`{}` is not a setting", under(key))));
        }
        ErrorKind::Required { want } => {
            found.extend(want.iter().map(|key| format!("`{}` is missing", under(key))))
        }
        ErrorKind::Type { want, .. } => {
            let types: Vec<_> = want.iter().map(|kind| kind.to_string()).collect();
            found.insert(format!("{here} must be of type {}", types.join(" or ")));
        }
        kind if error.causes.is_empty() || matches!(kind, ErrorKind::AnyOf | ErrorKind::OneOf(_)) => {
            found.insert(format!("{here} has a value that is not allowed"));
        }
        _ => error.causes.iter().for_each(|cause| explain(cause, found)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn refusals_name_settings_and_never_their_values() {
        let schema = json!({
            "$schema": "http://json-schema.org/draft-06/schema#",
            "$ref": "#/definitions/Addon",
            "definitions": {"Addon": {
                "additionalProperties": false,
                "required": ["region"],
                "properties": {"env": {"properties": {"KEY": {"pattern": "^k"}, "SIZE": {"type": "integer"}}}},
            }},
        });
        let values = json!({"old": "hunter2", "env": {"KEY": "hunter2", "SIZE": "hunter2"}});
        assert_eq!(
            refusals(&schema.to_string(), &values).unwrap(),
            [
                "`env.KEY` has a value that is not allowed",
                "`env.SIZE` must be of type integer",
                "`old` is not a setting",
                "`region` is missing"
            ]
        );
    }

    #[test]
    fn a_schema_that_refers_to_a_file_is_not_followed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "{}").unwrap();
        let schema = json!({"$ref": url::Url::from_file_path(&file).unwrap().as_str()});
        assert_eq!(refusals(&schema.to_string(), &json!({})), None);
    }
}
