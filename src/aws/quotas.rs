//! Service Quotas: how many vCPUs EC2 will run for the account.

use serde::Deserialize;
use serde_json::json;

use super::Reader;
use super::error::has_code;
use super::services::QUOTAS;
use crate::model::{Failure, Quota};

impl Reader {
    pub async fn quota(&self, quota: &Quota) -> Result<u32, Failure> {
        let input = json!({"ServiceCode": "ec2", "QuotaCode": quota.code});
        let reply: Reply = match self.small.json(&QUOTAS, "GetServiceQuota", &input).await {
            // One that has never been raised may have no value of its own.
            Err(failure) if has_code(&failure, "NoSuchResourceException") => {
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
