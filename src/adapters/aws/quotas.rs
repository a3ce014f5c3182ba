//! Service Quotas: how many vCPUs EC2 will run for the account.

use ekslift_model::ApiError;
use ekslift_model::aws::Quota;
use serde::Deserialize;
use serde_json::json;

use super::Reader;
use super::services::QUOTAS;

impl Reader {
    pub async fn quota(&self, quota: &Quota) -> Result<u32, ApiError> {
        let input = json!({"ServiceCode": "ec2", "QuotaCode": quota.code});
        let reply: Reply = match self.small.json(&QUOTAS, "GetServiceQuota", &input).await {
            // A quota that has never been raised may have no applied value, so read AWS's default.
            Err(failure) if failure.has_code("NoSuchResourceException") => {
                self.small.json(&QUOTAS, "GetAWSDefaultServiceQuota", &input).await?
            }
            reply => reply?,
        };
        Ok(reply.quota.value as u32)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    quota: Limit,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Limit {
    value: f64,
}
