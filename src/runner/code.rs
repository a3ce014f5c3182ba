//! Reads the user's Terraform code for the checks, and gives Terraform the run's own cluster and identity.

use std::path::Path;
use std::sync::Arc;

use super::Observer;
use crate::driver::{self, Environment, Root};
use crate::model::*;
use crate::playbook::{Playbook, TerraformSettings};

const CALL: &str = "run Terraform";
/// Where the Kubernetes, Helm and kubectl providers look for a kubeconfig.
const CONFIG_PATHS: [&str; 3] = ["KUBE_CONFIG_PATHS", "KUBE_CONFIG_PATH", "KUBE_CONFIG"];

impl Observer {
    /// A plan can take minutes, so one serves the whole command.
    pub(super) async fn pending_code(&mut self) -> Result<Vec<Finding>, Failure> {
        if let Some(known) = &self.pending_code {
            return Ok(known.clone());
        }
        let playbook = self.playbook.bound_to(&self.aws.cluster().await?.0.identity);
        let roots = self.terraform_roots(&playbook).await?;
        let findings = self.clock().within(playbook.timing.update, driver::scope(&roots, &playbook)).await;
        let findings = findings
            .map_err(|late| Failure::new(FailureKind::Refused, "terraform plan", late.to_string()))??;
        Ok(self.pending_code.insert(findings).clone())
    }

    pub(super) fn in_code<T>(&self, read: impl FnOnce(&TerraformSettings) -> T) -> Result<T, Failure> {
        self.playbook.terraform.as_ref().map(read).ok_or_else(no_section)
    }

    pub(super) async fn terraform_roots(&mut self, playbook: &Playbook) -> Result<Vec<Root>, Failure> {
        let environment = self.terraform_environment().await?;
        let root = |dir| {
            Ok(Root {
                environment: environment.clone(),
                ..self.terraform_root(playbook.terraform.as_ref(), dir)?
            })
        };
        playbook.terraform_roots().into_iter().map(root).collect()
    }

    /// With an empty environment, which is enough to look on.
    pub(super) fn terraform_root(
        &self,
        settings: Option<&TerraformSettings>,
        dir: &Path,
    ) -> Result<Root, Failure> {
        let none = || Failure::new(FailureKind::Refused, CALL, "this command runs no other program");
        Ok(Root {
            workshop: self.workshop().ok_or_else(none)?.clone(),
            settings: settings.ok_or_else(no_section)?.clone(),
            dir: dir.into(),
            environment: Arc::default(),
        })
    }

    /// The providers ignore `KUBECONFIG`. `KUBE_CTX` also steers one whose `config_path` is written in the code.
    pub(super) async fn terraform_environment(&mut self) -> Result<Arc<Environment>, Failure> {
        let mut environment = self.child_environment().await?;
        let context = environment.get("EKSLIFT_KUBE_CONTEXT").unwrap_or_default();

        // The context must exist even for a provider that names its own host, and whose identity our token would beat.
        let bare = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Config",
            "contexts": [{"name": context.to_string_lossy(), "context": {}}],
        });
        let bare = environment.file("ekslift-context-", bare.to_string().as_bytes());
        let bare = bare.map_err(|error| Failure::new(FailureKind::Refused, CALL, error.to_string()))?;
        let uses_kubeconfig = self.playbook.cluster.kube_context.is_some()
            || CONFIG_PATHS.iter().any(|name| std::env::var_os(name).is_some());
        let config = environment.get("KUBECONFIG").filter(|_| uses_kubeconfig).unwrap_or(bare);

        let overrides = ["KUBE_CTX_CLUSTER", "KUBE_CTX_AUTH_INFO", "KUBE_HOST"];
        environment.variables.extend(CONFIG_PATHS[1..].iter().chain(&overrides).map(|name| (*name, None)));
        environment.variables.extend([(CONFIG_PATHS[0], Some(config)), ("KUBE_CTX", Some(context))]);
        Ok(Arc::new(environment))
    }
}

fn no_section() -> Failure {
    Failure::new(FailureKind::Refused, CALL, "the playbook has no `terraform` section")
}
