//! What is sent: the notice itself to a webhook, and a message made from it to Slack.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{Blocker, ClusterName, Minor, Phase, RunId, cut_to, printable};
use crate::playbook::{HookKind, Topic};

/// Slack refuses a section of more than 3,000 characters, and escaping can make five of one.
const SLACK_PARAGRAPH: usize = 590;
const SLACK_BLOCKERS: usize = 5;

/// A webhook's body. Its fields are interface.
#[derive(Clone, Debug, Serialize)]
pub struct Notice {
    pub event: Topic,
    pub time: Timestamp,
    pub run: RunId,
    pub cluster: ClusterName,
    pub from: Minor,
    pub to: Minor,
    /// Which hop this is, and of how many, where there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hops: Option<u16>,
    pub ticket: Option<String>,
    pub state: &'static str,
    pub phase: Phase,
    pub message: String,
    pub blockers: Vec<Blocker>,
    pub next: Option<String>,
}

impl Notice {
    pub(super) fn body(&self, kind: HookKind) -> Value {
        match kind {
            HookKind::Webhook => json!(self),
            HookKind::Slack => self.for_slack(),
        }
    }

    /// Every block is `plain_text`, in which Slack finds no mention, link or emphasis.
    fn for_slack(&self) -> Value {
        let Self { cluster, from, to, run, message, .. } = self;
        let plain = |text: &str| json!({ "type": "plain_text", "text": escaped(text), "emoji": false });
        let section = |text: &str| json!({ "type": "section", "text": plain(text) });
        let headline = format!("{cluster}: {message}");
        let mut blocks = vec![section(&headline)];
        let blockers = self.blockers.iter().take(SLACK_BLOCKERS);
        blocks.extend(blockers.map(|blocker| section(&format!("• {}: {}", blocker.object, blocker.message))));
        if self.blockers.len() > SLACK_BLOCKERS {
            blocks.push(section(&format!("and {} more", self.blockers.len() - SLACK_BLOCKERS)));
        }
        blocks.extend(self.next.iter().map(|next| section(&format!("Next: {next}"))));
        let ticket = self.ticket.as_ref().map(|ticket| format!(", {ticket}")).unwrap_or_default();
        let hop =
            self.hop.zip(self.hops).map(|(hop, hops)| format!(", hop {hop} of {hops}")).unwrap_or_default();
        let about = format!("{from} to {to}{hop}, run {run}{ticket}");
        blocks.push(json!({ "type": "context", "elements": [plain(&about)] }));
        // `text` is what a phone shows.
        json!({ "text": escaped(&headline), "mrkdwn": false, "blocks": blocks })
    }
}

/// The three characters that Slack reads as markup in any text.
fn escaped(text: &str) -> String {
    cut_to(SLACK_PARAGRAPH, printable(text)).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
