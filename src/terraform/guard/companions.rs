//! The harmless changes that terraform-aws-modules/eks plans with every new version.

use crate::plan::{Action, Resource};

/// Why the change is harmless, if it is one that the module plans along with the cluster's.
pub fn explain(resource: &Resource, cluster: &Resource) -> Option<&'static str> {
    let is_beside = resource.module == cluster.module;
    match (resource.kind.as_str(), resource.action()) {
        // Do not require the cluster to change in the same plan: an apply can die after the cluster's update and before
        // the timer's.
        ("time_sleep", Action::Replace) => {
            let mut triggers =
                resource.change.after["triggers"].as_object().into_iter().flat_map(|it| it.values());
            let holds_version =
                cluster.after("/version").is_some_and(|version| triggers.any(|it| it == version));
            let is_the_modules = !resource.module.is_empty() && resource.name == "this";
            (is_beside && (is_the_modules || holds_version))
                .then_some("it is only a timer that follows the cluster's version")
        }
        ("aws_iam_openid_connect_provider", Action::Update) => {
            let issuer =
                cluster.before("/identity/0/oidc/0/issuer").map(|url| url.trim_start_matches("https://"));
            let url = resource.before("/url").map(|url| url.trim_start_matches("https://"));
            let is_ours = is_beside && !resource.module.is_empty() || issuer.is_some() && issuer == url;
            let is_reread = matches!(resource.differences().as_slice(), [only] if only.path == "thumbprint_list" && only.is_unknown);
            (is_ours && is_reread && cluster.action() == Action::Update)
                .then_some("the issuer's certificate is read again whenever the cluster changes")
        }
        _ => None,
    }
}
