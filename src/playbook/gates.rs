//! The `gates` section. Its shape is checked, but this version evaluates none of it.

use super::reader::Value;
use super::values;

const INSTEAD: &str = "remove it, and watch that signal yourself; `ekslift halt` stops a run";

pub fn check(value: &Value) -> Option<()> {
    let fields = value.fields(&["http", "prometheus"])?;
    if let Some(http) = fields.get("http")
        && http.list(|gate| http_gate(&gate)).is_some_and(|gates| !gates.is_empty())
    {
        http.unsupported("run HTTP gates", INSTEAD);
    }
    let prometheus = fields.get("prometheus").filter(|value| !value.is_empty())?;
    prometheus.unsupported("run Prometheus gates", INSTEAD);
    let fields = prometheus.fields(&["url", "queries"])?;
    fields.require("url", "http://localhost:9090").and_then(|url| url.parse(values::url));
    fields
        .require("queries", "[{name: error-rate, query: QUERY, max: 0.005}]")?
        .list(|gate| query(&gate))
        .map(drop)
}

fn http_gate(value: &Value) -> Option<()> {
    let fields = value.fields(&["name", "url", "status"])?;
    fields.require("name", "storefront").and_then(Value::text);
    fields.require("url", "https://shop.example.com/healthz").and_then(|url| url.parse(values::url));
    fields.parse("status", values::http_status);
    Some(())
}

fn query(value: &Value) -> Option<()> {
    const LIMITS: [&str; 2] = ["max", "max_ratio_to_baseline"];
    let fields = value.fields(&[["name", "query"], LIMITS].concat())?;
    fields.require("name", "error-rate").and_then(Value::text);
    fields.require("query", "QUERY").and_then(Value::text);
    for limit in LIMITS {
        fields.parse(limit, values::number);
    }
    if !LIMITS.iter().any(|limit| fields.mentions(limit)) {
        return value
            .reject(format!("{} has no limit", value.name()), "add `max` or `max_ratio_to_baseline`");
    }
    Some(())
}
