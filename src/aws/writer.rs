//! The writes that a run makes to EKS. None is ever forced.

use aws_sdk_eks::types::{LaunchTemplateSpecification, ResolveConflicts};

use super::Reader;
use super::error::{failed, incomplete};
use super::reader::describe_addon;
use crate::model::{ClusterName, EksChange, Failure, GroupImage, RequestToken, UpdateId};

pub struct Writer {
    eks: aws_sdk_eks::Client,
    cluster: ClusterName,
}

impl Writer {
    pub fn beside(reader: &Reader) -> Self {
        Self { eks: reader.eks.clone(), cluster: reader.cluster.clone() }
    }

    pub async fn start(&self, change: &EksChange, token: &RequestToken) -> Result<UpdateId, Failure> {
        let (call, update) = match change {
            EksChange::ControlPlane { to, .. } => {
                const CALL: &str = "eks:UpdateClusterVersion";
                let request = self.eks.update_cluster_version().name(&*self.cluster).version(to.to_string());
                (CALL, request.client_request_token(&**token).send().await.map_err(failed(CALL))?.update)
            }
            EksChange::Group { name, to, .. } => {
                const CALL: &str = "eks:UpdateNodegroupVersion";
                let request =
                    self.eks.update_nodegroup_version().cluster_name(&*self.cluster).nodegroup_name(&**name);
                let request = match to {
                    GroupImage::Eks { minor, release } => {
                        request.version(minor.to_string()).set_release_version(release.clone())
                    }
                    GroupImage::Template { id, version } => request.launch_template(
                        LaunchTemplateSpecification::builder().id(id).version(version).build(),
                    ),
                };
                (CALL, request.client_request_token(&**token).send().await.map_err(failed(CALL))?.update)
            }
            EksChange::Addon { name, to, role_arn, overwrite, .. } => {
                const CALL: &str = "eks:UpdateAddon";
                // Read here and not journalled, since it can hold secrets.
                let configuration =
                    describe_addon(&self.eks, &self.cluster, name).await?.configuration_values;
                // An omitted role is dropped, whereas pod identities are kept only by omitting them.
                let request = self
                    .eks
                    .update_addon()
                    .cluster_name(&*self.cluster)
                    .addon_name(&**name)
                    .addon_version(to.as_str())
                    .set_service_account_role_arn(role_arn.clone())
                    .set_configuration_values(configuration.filter(|values| !values.is_empty()))
                    .resolve_conflicts(if *overwrite {
                        ResolveConflicts::Overwrite
                    } else {
                        ResolveConflicts::Preserve
                    });
                (CALL, request.client_request_token(&**token).send().await.map_err(failed(CALL))?.update)
            }
        };
        update.and_then(|update| update.id).map(UpdateId::new).ok_or_else(|| incomplete(call, "update id"))
    }
}
