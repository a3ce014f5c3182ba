//! STS: who the caller is, and the roles of the cluster's account.

use std::time::Duration;

use serde_json::json;

use super::xml::wrapped;
use super::{Answer, Call, Failure};
use crate::objects::{after, stamp};

pub fn answer(call: &Call, action: &str) -> Answer<String> {
    let cluster = &call.world.scenario.cluster;
    let result = match action {
        "AssumeRole" => assume_role(call)?,
        _ => json!({
            "Arn": cluster.global_arn("iam", "user/operator"),
            "UserId": "AIDASIMULATED",
            "Account": cluster.account,
        }),
    };
    Ok(wrapped(action, result))
}

fn assume_role(call: &Call) -> Answer {
    let (cluster, query) = (&call.world.scenario.cluster, &call.query);
    let [arn, session] = ["RoleArn", "RoleSessionName"].map(|key| query.get(key).unwrap_or_default());
    let role = arn.strip_prefix(&cluster.role_arn("")).ok_or_else(|| {
        let message = format!("User is not authorized to perform: sts:AssumeRole on resource: {arn}");
        Failure::new(403, "AccessDenied", message)
    })?;
    let life = Duration::from_secs(query.parsed("DurationSeconds").unwrap_or(3600));
    Ok(json!({
        "Credentials": {
            "AccessKeyId": "ASIASIMULATED",
            "SecretAccessKey": "simulated",
            "SessionToken": "simulated",
            "Expiration": stamp(after(call.now, life)),
        },
        "AssumedRoleUser": {
            "Arn": cluster.global_arn("sts", &format!("assumed-role/{role}/{session}")),
            "AssumedRoleId": format!("AROASIMULATED:{session}"),
        },
    }))
}
