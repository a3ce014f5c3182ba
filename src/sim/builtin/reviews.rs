//! Access reviews. A client may do all that no `denied` fault names.

use serde_json::{Value, json};

use super::api::{Call, JSON, Reply, respond};
use crate::Fault;
use crate::objects::text;

pub const CALL: &str = "create selfsubjectaccessreviews";

pub fn is_review<T>(request: &http::Request<T>) -> bool {
    request.method() == "POST"
        && request.uri().path() == "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
}

pub(super) fn answer(Call { request, world, .. }: Call) -> Reply {
    let mut review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"});
    review["spec"] = serde_json::from_slice::<Value>(request.body()).unwrap_or_default()["spec"].clone();
    let [verb, resource, subresource] =
        ["verb", "resource", "subresource"].map(|key| text(&review["spec"]["resourceAttributes"][key]));
    let asked = format!("{resource}/{subresource}");
    let covers = |fault: &Fault| {
        let Fault::Denied { call } = fault else { return false };
        call.split_once(' ').is_some_and(|(denied_verb, denied)| {
            [denied_verb, "*"].contains(&verb)
                && ((resource == "*"
                    && (subresource.is_empty() || denied.ends_with(&format!("/{subresource}"))))
                    || denied == asked.trim_end_matches('/'))
        })
    };
    let allowed = !world.faults.0.iter().any(covers);
    review["status"] = json!({"allowed": allowed});
    Ok(respond(201, JSON, review.to_string()))
}
