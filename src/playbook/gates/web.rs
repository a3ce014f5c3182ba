//! The gates that speak HTTP: smoke tests and Prometheus queries.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use http::{HeaderName, HeaderValue};

use super::schema::{Address, Private, TIMEOUT};
use super::{Section, fields, milliseconds, need_one, object, one_or_more, ratio};
use crate::reader::{Fields, Value, invalid};
use crate::{Auth, Bounds, Endpoint, Invalid, Probe, PrometheusSource, ProxiedService, SmokeTest, values};

const ENDPOINT: [&str; 4] = ["url", "headers", "headers_env", "ca_file"];
const AUTH: [&str; 3] = ["bearer_token_env", "basic_auth", "sigv4"];

pub(super) fn smoke_test(section: &mut Section, value: &Value) -> Option<()> {
    let fields = fields(
        value,
        &[&ENDPOINT[..], &["status", "body_contains", "body_matches", "max_latency"]].concat(),
    )?;
    fields.require("url", "https://shop.example.com/healthz");
    let statuses = fields.get("status").and_then(|status| one_or_more(status, values::http_status));
    let body_contains = fields.get("body_contains").and_then(Value::text);
    let body_matches = fields.parse("body_matches", |text| match regex::bytes::Regex::new(text) {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => invalid("is not a regular expression", "escape its brackets, or use `body_contains`"),
    });
    let max = fields.parse("max_latency", milliseconds);
    let test = endpoint(&fields, section.playbook_dir).map(|endpoint| SmokeTest {
        endpoint,
        statuses: statuses.unwrap_or_default(),
        body_contains,
        body_matches,
    });
    let timeout = TIMEOUT.max(Duration::from_millis(2 * max.unwrap_or_default() as u64));
    section.add(&fields, timeout, Bounds { max, ..Bounds::default() }, test.map(Probe::Http))
}

fn endpoint(fields: &Fields, playbook_dir: &Path) -> Option<Endpoint> {
    let literal = |name: &str, value: &Value| match name {
        "authorization" | "proxy-authorization" | "cookie" => {
            let fix = "put it in an environment variable, and name that under `headers_env`";
            value.reject_key(format!("{} is a secret", value.name()), fix);
            None
        }
        _ => value.parse(|text| match HeaderValue::from_str(text) {
            Ok(_) => Ok(text.to_owned()),
            Err(_) => invalid("cannot be sent in a header", "write it as one line of plain text"),
        }),
    };
    Some(Endpoint {
        headers: Private(headers(fields.get("headers"), literal)),
        headers_env: headers(fields.get("headers_env"), |_, value| value.variable()),
        ca_file: fields.parse("ca_file", |path| Ok(playbook_dir.join(path))),
        url: fields.parse("url", address)?,
    })
}

fn address(text: &str) -> Result<Address, Invalid> {
    let is_http = |address: &Address| matches!(address.whole().scheme(), "http" | "https");
    match text.parse().ok().map(Address::new).filter(is_http) {
        Some(address) if text.contains("://") => Ok(address),
        _ => invalid("is not an HTTP address", "write it in full, like `https://shop.example.com/healthz`"),
    }
}

fn headers(map: Option<&Value>, read: impl Fn(&str, &Value) -> Option<String>) -> BTreeMap<String, String> {
    let header = |(name, value): (String, Value)| {
        if HeaderName::try_from(&name).is_err() {
            value.reject_key(format!("{} is not a header's name", value.name()), "write it like `X-Api-Key`");
        }
        read(&name, &value).map(|text| (name, text))
    };
    map.and_then(Value::entries).into_iter().flatten().filter_map(header).collect()
}

pub(super) fn prometheus(section: &mut Section, value: &Value) -> Option<()> {
    let fields = value.fields(&[&ENDPOINT[..], &["service"], &AUTH, &["queries"]].concat())?;
    let example = "write `url: http://localhost:9090`, or `service: monitoring/prometheus:9090`";
    need_one(value, &fields, &["url", "service"], example);
    let source = match fields.get("service") {
        Some(service) => {
            for setting in ENDPOINT[1..].iter().chain(&AUTH).filter_map(|key| fields.get(key)) {
                setting.reject_key(
                    format!("{} does not go with `service`", setting.name()),
                    "the API server's proxy is reached with the run's own identity; remove it, or use `url`",
                );
            }
            service.parse(proxied)
        }
        None => {
            let auth = auth(&fields);
            endpoint(&fields, section.playbook_dir).map(|endpoint| PrometheusSource::Url { endpoint, auth })
        }
    };
    let queries = fields.require("queries", "[{name: error-rate, query: QUERY, max: 0.005}]")?;
    queries.list(|gate| query(section, &gate, source.as_ref())).map(drop)
}

/// `[https://]namespace/name:port[/prefix]`
fn proxied(text: &str) -> Result<PrometheusSource, Invalid> {
    let source = || {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let (service, rest) = rest.split_once(':')?;
        let mut path = rest.trim_end_matches('/').split('/');
        path.clone().all(values::is_object_name).then_some(())?;
        Some(PrometheusSource::Service(ProxiedService {
            id: object(service).ok()?,
            https: ["http", "https"].contains(&scheme).then_some(scheme == "https")?,
            port: path.next()?.into(),
            prefix: path.flat_map(|part| ["/", part]).collect(),
        }))
    };
    source().map_or_else(
        || invalid("is not `namespace/name:port`", "write it like `monitoring/prometheus:9090`"),
        Ok,
    )
}

fn auth(fields: &Fields) -> Option<Auth> {
    let bearer = |value: &Value| value.variable().map(|token_env| Auth::Bearer { token_env });
    let basic = |value: &Value| {
        let fields = value.fields(&["username", "password_env"])?;
        let username = fields.require("username", "ekslift").and_then(|name| name.parse(values::one_line));
        let password_env = fields.require("password_env", "PROMETHEUS_PASSWORD").and_then(Value::variable);
        Some(Auth::Basic { username: username?, password_env: password_env? })
    };
    let sigv4 = |value: &Value| match value.is_map() {
        true => Some(Auth::Sigv4 { region: value.fields(&["region"])?.parse("region", values::region) }),
        false => value.parse(values::boolean)?.then_some(Auth::Sigv4 { region: None }),
    };
    let readers: [fn(&Value) -> Option<Auth>; 3] = [bearer, basic, sigv4];
    let mut given = AUTH.iter().zip(readers).filter_map(|(key, read)| {
        let value = fields.get(key)?;
        Some((value, read(value)?))
    });
    let (first, auth) = given.next()?;
    for (other, _) in given {
        other.reject_key(format!("{} does not go with {}", other.name(), first.name()), "keep one of them");
    }
    Some(auth)
}

fn query(section: &mut Section, value: &Value, source: Option<&PrometheusSource>) -> Option<()> {
    const LIMITS: [&str; 4] = ["max", "min", "max_ratio_to_baseline", "min_ratio_to_baseline"];
    let fields = fields(value, &[&["query"][..], &LIMITS, &["ignore_below"]].concat())?;
    let query = fields.require("query", "QUERY").and_then(Value::text);
    let bounds = Bounds {
        min: fields.parse("min", values::number),
        max: fields.parse("max", values::number),
        min_ratio: fields.parse("min_ratio_to_baseline", ratio),
        max_ratio: fields.parse("max_ratio_to_baseline", ratio),
        ignore_below: fields.parse("ignore_below", values::number),
    };
    let only_observes = fields.get("observe_only").and_then(Value::as_text).map(values::boolean);
    if !LIMITS.iter().any(|limit| fields.mentions(limit)) && !matches!(only_observes, Some(Ok(true))) {
        value.reject::<()>(format!("{} has no limit", value.name()), "add `max` or `max_ratio_to_baseline`");
    }
    if bounds.min.zip(bounds.max).is_some_and(|(min, max)| min > max) {
        value.reject::<()>(format!("{} has its `min` above its `max`", value.name()), "swap them");
    }
    if let Some(floor) = fields.get("ignore_below")
        && !fields.mentions("max_ratio_to_baseline")
    {
        floor.reject_key(format!("{} does nothing here", floor.name()), "it eases `max_ratio_to_baseline`");
    }
    let probe = source.cloned().zip(query).map(|(source, query)| Probe::Prometheus { source, query });
    section.add(&fields, TIMEOUT, bounds, probe)
}
