//! Bearer tokens, checked as EKS's authenticator checks them, short of the signature itself.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ekslift_model::aws::Partition;
use jiff::tz::Offset;
use jiff::{Timestamp, civil};

use crate::Fault;
use crate::objects::after;
use crate::query::Query;
use crate::world::World;

/// The token in the kubeconfig, which never expires.
pub const STATIC_TOKEN: &str = "simulated-admin";

const LIFETIME: Duration = Duration::from_mins(15);
const PARAMETERS: [&str; 9] = [
    "Action",
    "Version",
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-Security-Token",
    "X-Amz-Signature",
    "X-Amz-SignedHeaders",
];

/// The checker of bearer tokens. It caches the last token's signing time, since a client reuses its token.
#[derive(Default)]
pub struct Authenticator {
    last: Option<(String, Option<Timestamp>)>,
}

impl Authenticator {
    pub fn accepts(&mut self, authorization: &str, world: &World, now: Timestamp) -> bool {
        let Some(token) = authorization.strip_prefix("Bearer ") else { return false };
        if token == STATIC_TOKEN {
            return true;
        }
        self.last.take_if(|(last, _)| last != token);
        let (_, signed) = self.last.get_or_insert_with(|| (token.into(), signed_at(token)));
        let shortened = world.faults.0.iter().find_map(|fault| match fault {
            Fault::ShortTokens { lifetime } => Some(*lifetime),
            _ => None,
        });
        signed.is_some_and(|signed| {
            now < after(signed, shortened.unwrap_or(LIFETIME)) && signed < after(now, LIFETIME)
        })
    }
}

/// `None` unless the token is a presigned GetCallerIdentity URL of the right shape.
fn signed_at(token: &str) -> Option<Timestamp> {
    if token.len() > 4096 {
        return None;
    }
    let encoded = token.strip_prefix("k8s-aws-v1.")?;
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()?;
    let (origin, query) = url.split_once("/?")?;
    let host = origin.strip_prefix("https://sts.");
    let is_in_aws = host.is_some_and(|host| host.ends_with(Partition::of(host).domain));
    // The AWS CLI signs for whatever endpoint it was given, which here is the simulator's own STS.
    let is_sts = is_in_aws || origin.starts_with("http://127.0.0.1:");
    let query = Query::parse(query.as_bytes());
    let well_formed = is_sts
        && query.0.iter().all(|(key, _)| PARAMETERS.contains(&key.as_str()) && query.all(key).count() == 1)
        && query.get("Action")? == "GetCallerIdentity"
        && query.get("X-Amz-SignedHeaders")?.split(';').any(|header| header == "x-k8s-aws-id")
        && query.get("X-Amz-Credential")?.ends_with("/sts/aws4_request")
        && query.get("X-Amz-Signature")?.len() == 64
        && query.parsed::<u32>("X-Amz-Expires")? <= 900;
    let date = civil::DateTime::strptime("%Y%m%dT%H%M%SZ", query.get("X-Amz-Date")?).ok()?;
    if well_formed { Offset::UTC.to_timestamp(date).ok() } else { None }
}
