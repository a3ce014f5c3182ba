//! Prometheus's instant queries: the request for one, and what its reply says.

use std::collections::BTreeMap;

use ekslift_model::text::all_of;
use ekslift_model::upgrade::{Figure, Reading};
use ekslift_playbook::{Auth, Endpoint};
use http::StatusCode;
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::web::{MOST_BYTES, Request};
use super::{excerpt, web};

pub const PATH: &str = "/api/v1/query";

/// The query string. A space is `%20`, because SigV4 and its verifiers disagree about `+`.
pub fn parameters(query: &str, at: Option<Timestamp>) -> String {
    let mut parameters = form_urlencoded::Serializer::new(String::new());
    parameters.append_pair("query", query).extend_pairs(at.map(|at| ("time", at.as_second().to_string())));
    parameters.finish().replace('+', "%20")
}

/// Builds the request with its credentials. With SigV4, the caller must still sign it.
pub fn request(endpoint: &Endpoint, auth: Option<&Auth>, parameters: &str) -> Result<Request, String> {
    let mut url = endpoint.url.whole().clone();
    // The URL that the AWS console shows already ends in `PATH`.
    let base = url.path().trim_end_matches('/').trim_end_matches(PATH);
    url.set_path(&format!("{base}{PATH}"));
    url.set_query(Some(&url.query().map_or(parameters.into(), |given| format!("{given}&{parameters}"))));
    let mut request = web::request(endpoint, url)?;
    let credentials = match auth {
        Some(Auth::Bearer { token_env }) => format!("Bearer {}", web::secret(token_env)?),
        Some(Auth::Basic { username, password_env }) => web::basic(username, &web::secret(password_env)?),
        Some(Auth::Sigv4 { .. }) | None => return Ok(request),
    };
    web::set_header(&mut request, AUTHORIZATION.as_str(), &credentials).map(|()| request)
}

/// The region in the address of a workspace of Amazon's managed Prometheus.
pub fn region_of(endpoint: &Endpoint) -> Option<&str> {
    let mut labels = endpoint.url.whole().host_str()?.split('.');
    labels.find(|label| label.starts_with("aps-workspaces")).and(labels.next())
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Reply {
    Success {
        data: Data,
        #[serde(default)]
        warnings: Vec<String>,
        /// VictoriaMetrics marks a partial result with this flag, whereas Thanos adds a warning.
        #[serde(default, rename = "isPartial")]
        is_partial: bool,
    },
    Error {
        error: String,
    },
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar(Point),
    Matrix(IgnoredAny),
    String(IgnoredAny),
}

#[derive(Deserialize)]
struct Series {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    /// Absent for a native histogram.
    value: Option<Point>,
}

type Point = (IgnoredAny, String);

/// Parses the reply to a query. `None` if the body is not a Prometheus reply.
pub fn understand(body: &[u8]) -> Option<Reading> {
    let (data, warnings, is_partial) = match serde_json::from_slice(body).ok()? {
        Reply::Error { error } => {
            return Some(Reading::unknown(format!("Prometheus says: {}", excerpt(&error))));
        }
        Reply::Success { data, warnings, is_partial } => (data, warnings, is_partial),
    };
    let mut reading = match data {
        Data::Vector(series) => figures(series),
        Data::Scalar(point) => figures(vec![Series { metric: BTreeMap::new(), value: Some(point) }]),
        _ => Reading::unknown("the query gives a range or text, and not a value for now"),
    };
    // Warnings about the query itself begin with "PromQL ". Any other warning means that some data was unreachable.
    if is_partial || warnings.iter().any(|warning| !warning.starts_with("PromQL ")) {
        reading.gap.get_or_insert("the answer is partial, or comes with a warning".into());
    }
    Some(reading)
}

/// The reading for a reply that `understand` rejects. The body is not quoted: a proxy's error page may echo headers.
pub fn stranger(source: impl std::fmt::Display, status: StatusCode, body: &[u8]) -> Reading {
    Reading::unknown(match status.as_u16() {
        _ if body.len() > MOST_BYTES => {
            "the query gives too many series; aggregate them, with `max()` say".into()
        }
        status @ (401 | 403) => format!("{source} answered {status}: it does not accept the credentials"),
        status => format!("{source} answered {status}, and not as Prometheus does"),
    })
}

fn figures(series: Vec<Series>) -> Reading {
    if series.is_empty() {
        return Reading::unknown("the query gives no series");
    }
    let mut reading = Reading::default();
    for Series { metric, value } in series {
        let labels = metric.iter().filter(|(name, _)| *name != "__name__");
        let labels = all_of(labels.map(|(name, value)| format!("{name}={value:?}")));
        let of = (!labels.is_empty()).then(|| format!("{{{}}}", excerpt(&labels)));
        let text = value.map_or("a histogram".into(), |(_, text)| text);
        match text.parse::<f64>() {
            Ok(value) if value.is_finite() => reading.figures.push(Figure { value, of }),
            _ => {
                let of = of.map(|of| format!(" for {of}")).unwrap_or_default();
                reading.gap.get_or_insert(format!("the query gives {}{of}", excerpt(&text)));
            }
        }
    }
    reading
}
