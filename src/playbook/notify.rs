//! The `notify` section. It names environment variables rather than URLs, since a webhook's URL is a secret.
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::reader::Value;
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
    Approval,
    Pause,
    Halt,
    Stall,
    /// One hop is done, and another follows.
    Hop,
    Finish,
}

const KEEP_IT_OUT: &str =
    "the URL is a secret: put it in an environment variable, and write `{url_env: NAME_OF_THE_VARIABLE}`";

pub(super) fn read(value: &Value) -> Option<Notify> {
    let fields = value.fields(&["slack", "webhook", "kubernetes_events"])?;
    let hooks = |kind: HookKind| match fields.get(kind.into_str())? {
        one if one.is_map() || one.as_text().is_some() => Some(vec![hook(one, kind)?]),
        many => many.list(|item| hook(&item, kind)),
    };
    Some(Notify {
        hooks: HookKind::iter().filter_map(hooks).flatten().collect(),
        kubernetes_events: fields.parse("kubernetes_events", values::boolean).unwrap_or(true),
    })
}

fn hook(value: &Value, kind: HookKind) -> Option<Hook> {
    if value.as_text().is_some() || value.peek("url").is_some() {
        return value.reject(format!("{} should name a variable in `url_env`", value.name()), KEEP_IT_OUT);
    }
    let fields = value.fields(&["url_env", "when"])?;
    let url_env = fields.require("url_env", "SLACK_WEBHOOK_URL").and_then(|name| name.variable());
    let topic = |item: &Value| item.variant::<Topic>();
    let when = match fields.get("when") {
        None => Topic::iter().collect(),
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
