//! Infrastructure-as-code and GitOps tools, and how to recognise them from AWS tags.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// An infrastructure-as-code or GitOps tool that manages a resource, and may revert changes made outside its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[strum(const_into_str)]
pub enum Tool {
    Terraform,
    CloudFormation,
    Crossplane,
    #[serde(rename = "Argo CD")]
    #[strum(serialize = "Argo CD")]
    ArgoCd,
    Flux,
}

impl Tool {
    /// Guesses the tool from a resource's tags. AWS records no owner, but terraform-aws-modules tags what it
    /// creates, and so do most teams.
    pub fn of_tags(tags: &HashMap<String, String>) -> Option<Self> {
        let plain = |text: &str| text.to_lowercase().replace(['-', '_', ' '], "");
        let tags: Vec<_> = tags.iter().map(|(key, value)| (plain(key), plain(value))).collect();
        let has = |wanted: &str| tags.iter().any(|(key, _)| key == wanted);
        let is_terraform =
            |word: &str| ["terraform", "opentofu", "terragrunt"].iter().any(|it| word.starts_with(it));
        let says_terraform = |(key, value): &(String, String)| {
            let names_maker = key.ends_with("by") || ["provisioner", "iac", "tool"].contains(&key.as_str());
            (is_terraform(key) && value != "false") || (names_maker && is_terraform(value))
        };
        [
            (Self::Terraform, tags.iter().any(says_terraform)),
            (Self::CloudFormation, has("aws:cloudformation:stackname")),
            (Self::Crossplane, has("crossplanekind")),
        ]
        .into_iter()
        .find_map(|(tool, fits)| fits.then_some(tool))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_name_terraform_in_many_ways_and_a_mere_mention_is_none() {
        let of = |key: &str, value: &str| Tool::of_tags(&[(key.into(), value.into())].into());
        for (key, value) in
            [("terraform-aws-modules", "eks"), ("Terraform", "true"), ("Managed_By", "OpenTofu")]
        {
            assert_eq!(of(key, value), Some(Tool::Terraform), "{key}");
        }
        assert_eq!(of("aws:cloudformation:stack-name", "eksctl-prod"), Some(Tool::CloudFormation));
        assert_eq!([of("Terraform", "false"), of("team", "terraformers")], [None, None]);
    }
}
