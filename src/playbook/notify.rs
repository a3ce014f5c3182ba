//! The `notify` section. It names environment variables rather than URLs, since a webhook's URL is a secret.
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::reader::{Fields, Value};
use crate::values;

/// The playbook's `notify` section: where notifications about a run are sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Notify {
    pub hooks: Vec<Hook>,
    pub kubernetes_events: bool,
}

impl Default for Notify {
    fn default() -> Self {
        Self { hooks: Vec::new(), kubernetes_events: true }
    }
}

/// One Slack or generic webhook, and the events that it is sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub kind: HookKind,
    /// The environment variable that holds the URL.
    pub url_env: String,
    pub when: Vec<Topic>,
}

/// Whether a hook gets a Slack message or a generic JSON body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum HookKind {
    Slack,
    Webhook,
}

/// A kind of event in a run that a hook can subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Topic {
    Start,
    /// A phase has done its work.
    Phase,
    Approval,
    Pause,
    Halt,
    Stall,
    /// The run has moved on from a stall or a halt.
    Resolved,
    /// One hop is done, and another follows.
    Hop,
    Finish,
    /// The runner is alive.
    Heartbeat,
}

const KEEP_IT_OUT: &str =
    "the URL is a secret: put it in an environment variable, and write `{url_env: NAME_OF_THE_VARIABLE}`";

pub(super) fn read(value: &Value) -> Option<Notify> {
    let fields = value.fields(&["slack", "webhook", "heartbeat", "kubernetes_events"])?;
    let hooks = |kind: HookKind| match fields.get(kind.into_str())? {
        one if one.is_map() || one.as_text().is_some() => Some(vec![hook(one, kind)?]),
        many => many.list(|item| hook(&item, kind)),
    };
    let heartbeat = |value| {
        let url_env = variable(value, &["url_env"])?.0?;
        Some(Hook { kind: HookKind::Webhook, url_env, when: vec![Topic::Heartbeat] })
    };
    let heartbeat = fields.get("heartbeat").and_then(heartbeat);
    Some(Notify {
        hooks: HookKind::iter().filter_map(hooks).flatten().chain(heartbeat).collect(),
        kubernetes_events: fields.parse("kubernetes_events", values::boolean).unwrap_or(true),
    })
}

/// The name in `url_env`, and the mapping that holds it.
fn variable<'a>(value: &Value<'a>, keys: &[&'static str]) -> Option<(Option<String>, Fields<'a>)> {
    if value.as_text().is_some() || value.peek("url").is_some() {
        return value.reject(format!("{} should name a variable in `url_env`", value.name()), KEEP_IT_OUT);
    }
    let fields = value.fields(keys)?;
    Some((fields.require("url_env", "SLACK_WEBHOOK_URL").and_then(|name| name.variable()), fields))
}

fn hook(value: &Value, kind: HookKind) -> Option<Hook> {
    let (url_env, fields) = variable(value, &["url_env", "when"])?;
    let topic = |item: &Value| item.variant::<Topic>();
    let when = match fields.get("when") {
        None => Topic::iter().filter(|topic| *topic != Topic::Heartbeat).collect(),
        Some(one) if one.as_text().is_some() => vec![topic(one)?],
        Some(many) => match many.list(|item| topic(&item))? {
            none if none.is_empty() => {
                many.reject(format!("{} is empty", many.name()), "remove it to be told of everything")?
            }
            some => some,
        },
    };
    Some(Hook { kind, url_env: url_env?, when })
}
