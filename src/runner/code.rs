//! Reads the user's Terraform code for the checks, and gives Terraform the run's own cluster and identity.

use std::path::Path;
use std::sync::Arc;

use ekslift_adapters::terraform;
use ekslift_adapters::terraform::{Environment, Root};
use ekslift_model::upgrade::Finding;
use ekslift_model::{ApiError, ApiErrorKind};
use ekslift_playbook::{Settings, TerraformSettings};

use super::Observer;

const CALL: &str = "run Terraform";
/// Where the Kubernetes, Helm and kubectl providers look for a kubeconfig.
const CONFIG_PATHS: [&str; 3] = ["KUBE_CONFIG_PATHS", "KUBE_CONFIG_PATH", "KUBE_CONFIG"];

impl Observer {
    /// The findings of a `terraform plan` of the code as it stands. A plan can take minutes, so the result is cached.
    pub(super) async fn pending_code(&mut self) -> Result<Vec<Finding>, ApiError> {
        if let Some(known) = &self.pending_code {
            return Ok(known.clone());
        }
        let playbook = self.playbook.bound_to(&self.aws.cluster().await?.0.identity);
        let roots = self.terraform_roots(&playbook).await?;
        let findings = self.clock().within(playbook.timing.update, terraform::scope(&roots, &playbook)).await;
        let findings = findings
            .map_err(|late| ApiError::new(ApiErrorKind::Refused, "terraform plan", late.to_string()))??;
        Ok(self.pending_code.insert(findings).clone())
    }

    pub(super) fn in_code<T>(&self, read: impl FnOnce(&TerraformSettings) -> T) -> Result<T, ApiError> {
        self.playbook.terraform.as_ref().map(read).ok_or_else(no_section)
    }

    pub(super) async fn terraform_roots(&mut self, playbook: &Settings) -> Result<Vec<Root>, ApiError> {
        let environment = self.terraform_environment().await?;
        let root = |dir| {
            Ok(Root {
                environment: environment.clone(),
                ..self.terraform_root(playbook.terraform.as_ref(), dir)?
            })
        };
        playbook.terraform_roots().into_iter().map(root).collect()
    }

    /// A Terraform root with an empty environment, which is enough to wait for an earlier apply.
    pub(super) fn terraform_root(
        &self,
        settings: Option<&TerraformSettings>,
        dir: &Path,
    ) -> Result<Root, ApiError> {
        let none = || ApiError::new(ApiErrorKind::Refused, CALL, "this command runs no other program");
        Ok(Root {
            workdir: self.workdir().ok_or_else(none)?.clone(),
            settings: settings.ok_or_else(no_section)?.clone(),
            dir: dir.into(),
            environment: Arc::default(),
        })
    }

    /// The environment for Terraform. Its Kubernetes providers ignore `KUBECONFIG` and need their own variables.
    /// `KUBE_CTX` also applies to a provider whose `config_path` is set in the code.
    pub(super) async fn terraform_environment(&mut self) -> Result<Arc<Environment>, ApiError> {
        let mut environment = self.child_environment().await?;
        let context = environment.get("EKSLIFT_KUBE_CONTEXT").unwrap_or_default();

        // A provider that names its own host still needs the context to exist. This kubeconfig has no token, which
        // would override that provider's own identity.
        let bare = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Config",
            "contexts": [{"name": context.to_string_lossy(), "context": {}}],
        });
        let bare = environment.file("ekslift-context-", bare.to_string().as_bytes());
        let bare = bare.map_err(|error| ApiError::new(ApiErrorKind::Refused, CALL, error.to_string()))?;
        let uses_kubeconfig = self.playbook.cluster.kube_context.is_some()
            || CONFIG_PATHS.iter().any(|name| std::env::var_os(name).is_some());
        let config = if uses_kubeconfig { environment.get("KUBECONFIG").unwrap_or(bare) } else { bare };

        let overrides = ["KUBE_CTX_CLUSTER", "KUBE_CTX_AUTH_INFO", "KUBE_HOST"];
        environment.variables.extend(CONFIG_PATHS[1..].iter().chain(&overrides).map(|name| (*name, None)));
        environment.variables.extend([(CONFIG_PATHS[0], Some(config)), ("KUBE_CTX", Some(context))]);
        Ok(Arc::new(environment))
    }
}

fn no_section() -> ApiError {
    ApiError::new(ApiErrorKind::Refused, CALL, "the playbook has no `terraform` section")
}
