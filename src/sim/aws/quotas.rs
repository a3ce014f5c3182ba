//! Service Quotas. Launches ignore them all.

use serde_json::json;

use super::{Answer, Call, Failure, unknown_action};
use crate::objects::text;

const DEFAULT: u32 = 640;

pub fn answer(call: &Call, action: &str) -> Answer {
    let code = text(&call.body["QuotaCode"]);
    let value = match action {
        // GetServiceQuota knows only the quotas that the account has its own value for.
        "GetServiceQuota" => call.world.scenario.quotas.get(code),
        "GetAWSDefaultServiceQuota" => Some(&DEFAULT),
        _ => return Err(unknown_action(action)),
    };
    let value = if call.body["ServiceCode"] == "ec2" { value } else { None };
    let value = value.ok_or_else(|| Failure::new(400, "NoSuchResourceException", "No such quota"))?;
    Ok(
        json!({"Quota": {"ServiceCode": "ec2", "QuotaCode": code, "Value": f64::from(*value), "Unit": "None"}}),
    )
}
