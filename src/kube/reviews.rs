//! Access reviews. They are sent as creates, but store nothing.

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use super::Reader;
use crate::model::{Failure, FailureKind, Permission};

const REVIEWS_AT_ONCE: usize = 8;

impl Reader {
    /// One by one, since EKS's own authorizer cannot list what it grants. An administrator needs only one review.
    pub async fn lacking(&self, wanted: &[Permission]) -> Result<Vec<Permission>, Failure> {
        let everything = Permission { verb: "*", group: "*", resource: "*", namespace: None, name: None };
        if self.allows(&everything).await? {
            return Ok(Vec::new());
        }
        let review = |permission: Permission| async move {
            Ok::<_, Failure>((!self.allows(&permission).await?).then_some(permission))
        };
        let reviews = stream::iter(wanted.to_vec()).map(review).buffered(REVIEWS_AT_ONCE);
        Ok(reviews.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn allows(&self, permission: &Permission) -> Result<bool, Failure> {
        const CALL: &str = "create selfsubjectaccessreviews";
        const PATH: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let Permission { verb, group, resource, namespace, name } = permission;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {
                "verb": verb,
                "group": group,
                "resource": resource,
                "subresource": subresource,
                "namespace": namespace,
                "name": name,
            }},
        });
        let Review { status } = self.api.post(CALL, PATH, &review).await?;
        match status.evaluation_error.filter(|_| !status.allowed) {
            // An authorizer gave no answer. The request itself would get a 500, and not a 403.
            Some(error) => Err(Failure::new(FailureKind::Transient, CALL, error)),
            None => Ok(status.allowed),
        }
    }
}

#[derive(Deserialize)]
struct Review {
    status: Answer,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    allowed: bool,
    evaluation_error: Option<String>,
}
