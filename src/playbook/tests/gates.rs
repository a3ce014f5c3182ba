//! The `gates` section.
use std::time::Duration;

use strum::IntoEnumIterator;

use super::{FULL, REQUIRED, errors, read, with};
use crate::{Bounds, BuiltIn, GateSettings, Probe, PrometheusSource};

fn own(gates: &str) -> Vec<GateSettings> {
    with(&format!("gates: {gates}")).playbook.gates.own().cloned().collect()
}

#[test]
fn the_usual_two_gates_need_few_words() {
    let gates = read(FULL).playbook.settings.gates;
    let [storefront, error_rate] = &gates.0[BuiltIn::iter().len()..] else { panic!() };
    let Probe::Http(test) = &storefront.probe else { panic!() };
    assert_eq!(
        (test.endpoint.url.whole().as_str(), &test.statuses),
        ("https://shop.example.com/healthz", &vec![200])
    );
    assert_eq!(error_rate.bounds, Bounds { max: Some(0.005), max_ratio: Some(2.0), ..Bounds::default() });
    assert_eq!((error_rate.tolerance, error_rate.observe_only), (2, false));
}

#[test]
fn a_gate_inherits_what_it_does_not_set() {
    let text = "gates: {tolerance: 5, interval: 1m, built_in: {api-latency: {max_latency: 8s}},
                cloudwatch: [{name: a, alarms: x}, {name: b, prefix: y, tolerance: 0, interval: 5m}]}\nbake: 1d";
    let playbook = with(text).playbook;
    let [.., latency, a, b] = &playbook.gates.0[..] else { panic!() };
    let paces = [latency, a, b].map(|gate| (gate.tolerance, gate.interval.unwrap().as_secs()));
    assert_eq!(paces, [(5, 60), (5, 60), (0, 300)]);
    assert_eq!(
        (latency.bounds, latency.timeout.as_secs()),
        (Bounds { max: Some(8000.0), ..Bounds::default() }, 16)
    );
    assert_eq!(playbook.bake, Duration::from_hours(24));
}

#[test]
fn a_service_may_have_a_scheme_and_a_prefix() {
    let gates = own(
        "{prometheus: {service: 'https://m/vm:8481/select/0/', queries: [{name: a, query: up, min: 1}]}}",
    );
    let Probe::Prometheus { source: PrometheusSource::Service(service), .. } = &gates[0].probe else {
        panic!()
    };
    assert_eq!((&*service.proxy_name(), &*service.prefix), ("https:vm:8481", "/select/0"));
}

#[test]
fn each_mistake_is_named_once() {
    let http = |rest: &str| format!("http: [{{name: a, url: 'http://a', {rest}}}]");
    let source = |rest: &str| format!("prometheus: {{{rest}, queries: [{{name: a, query: up, min: 1}}]}}");
    let query =
        |rest: &str| format!("prometheus: {{url: 'http://a', queries: [{{name: a, query: up, {rest}}}]}}");
    for (gates, complaint) in [
        (http("body_matches: '('"), "not a regular expression"),
        (http("headers: {Authorization: x}"), "is a secret"),
        (http("headers: {'a b': x}"), "not a header's name"),
        (http("headers_env: {a: $TOKEN}"), "environment variable"),
        (http("tolerance: -1"), "not a number of samples"),
        (http("max_latency: 500"), "has no unit"),
        (http("status: []"), "is empty"),
        ("http: [{name: restarts, url: 'http://a'}]".into(), "another gate"),
        ("http: [{name: a, url: 'localhost:80'}]".into(), "not an HTTP address"),
        (source("url: 'http://a', service: 'm/p:1'"), "exactly one of"),
        (source("service: m/p"), "namespace/name:port"),
        (source("service: 'm/p:1/../../x'"), "namespace/name:port"),
        (source("service: 'm/p:1', sigv4: true"), "does not go with `service`"),
        (source("url: 'http://a', sigv4: true, bearer_token_env: T"), "does not go with"),
        (source("url: 'http://a', basic_auth: {username: u}"), "has no `password_env`"),
        (query("timeout: 1s"), "has no limit"),
        (query("max: NaN"), "not a number"),
        (query("min: 2, max: 1"), "above its `max`"),
        (query("max_ratio_to_baseline: 0"), "not a ratio"),
        (query("max: 1, ignore_below: 1"), "does nothing here"),
        ("cloudwatch: [{name: a}]".into(), "exactly one of"),
        ("cloudwatch: [{name: a, alarms: ['arn:aws:cloudwatch:r:1:alarm:x']}]".into(), "is an ARN"),
        ("load_balancers: [{name: a, service: api}]".into(), "namespace/name"),
        ("commands: [{name: a, run: ./smoke --quick}]".into(), "list of arguments"),
        ("commands: [{name: a, run: []}]".into(), "names no program"),
        ("built_in: {oom_kills: {max: 3}}".into(), "unknown key"),
        ("built_in: {restarts: {max: 0.5}}".into(), "not a count"),
    ] {
        let found = errors(format!("{REQUIRED}gates: {{{gates}}}"));
        assert!(found.len() == 1 && found[0].message.contains(complaint), "{gates}: {found:#?}");
    }
}

#[test]
fn an_error_shows_no_value_that_could_be_a_secret() {
    for section in [
        "gates:\n  http: [{name: a, url: 'https://x/', headers: {Authorization: 'Bearer SECRET'}, stauts: 200}]",
        "gates:\n  http: [{name: a, url: 'x/SECRET'}]",
        "gates:\n  http: [{name: a, url: 'https://x/', headers: {X-Key SECRET}}]",
        "gates:\n  http:\n    - name: a\n      url: https://x/\n      headers: X-Key SECRET # or SECRET",
        "gates:\n  commands: [{name: a, run: [./x, --password, SECRET], timeout: 5}]",
        "gates:\n  commands:\n    - name: a\n      run:\n        - ./x\n       - SECRET",
        "gates:\n  commands: [{name: a, run: [./x, 'SECRET: it]}]",
        "gates:\n  prometheus: {url: 'https://x/', basic_auth: {username: a, password: SECRET}}",
        "gates:\n  prometheus: {url: 'https://x/', basic_auth: 'me:SECRET'}",
        "gates:\n  commands: [{name: a, run: ['./x --password SECRET']}]",
        "gates:\n  commands: [{name: a, run: [TOKEN=SECRET, ./x]}]",
        "gates:\n  commands: [{name: a, run: ./x, --password, SECRET}]",
        "gates:\n  http:\n    - name: a\n      url: https://x/\n      headers:\n        X-Key: !SECRET",
        "state_store: {url: 's3://x', secret_access_key: SECRET}",
        "password: SECRET",
    ] {
        let text = format!("{REQUIRED}{section}\n");
        for error in crate::parse("test", text.as_bytes(), &[]).unwrap_err().diagnostics {
            assert!(!error.render(false).contains("SECRET"), "{}", error.render(false));
        }
    }
}
