//! HTTP helpers for the AWS and Kubernetes endpoints: queries, forms, headers, caller identity and replies.

use std::str::FromStr;

/// The key-value pairs of a URL query or a form body.
#[derive(Default)]
pub struct Query(pub Vec<(String, String)>);

impl Query {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub fn of<T>(request: &http::Request<T>) -> Self {
        request.uri().query().map_or_else(Self::default, |query| Self::parse(query.as_bytes()))
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn parsed<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    pub fn is_true(&self, key: &str) -> bool {
        matches!(self.get(key), Some("true" | "1"))
    }
}

pub fn header<'a, T>(request: &'a http::Request<T>, name: &str) -> &'a str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Whether the request comes from kubectl or the AWS CLI. The rule watcher judges only other clients.
pub fn is_by_hand<T>(request: &http::Request<T>) -> bool {
    let agent = header(request, "user-agent");
    agent.starts_with("kubectl/") || agent.starts_with("aws-cli/")
}

/// Whether a real Karpenter controller is calling. It is part of the cluster and not a client, so its requests are not
/// logged, judged or failed by injected faults.
pub fn is_from_karpenter<T>(request: &http::Request<T>) -> bool {
    let agent = header(request, "user-agent");
    agent.starts_with("karpenter/") || agent.contains(" karpenter.sh-")
}

pub fn reply<T>(status: u16, content_type: &'static str, body: T) -> http::Response<T> {
    let mut response = http::Response::new(body);
    *response.status_mut() =
        http::StatusCode::from_u16(status).unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}
