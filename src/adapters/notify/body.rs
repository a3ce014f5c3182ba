//! Builds a notification's body: the notice as JSON for a webhook, or a formatted message for Slack.

use ekslift_model::text::{cut_to, printable};
use ekslift_playbook::{HookKind, Notice};
use serde_json::{Value, json};

/// Slack refuses a section of more than 3,000 characters, and escaping can turn one character into five.
const SLACK_PARAGRAPH: usize = 590;
const SLACK_BLOCKERS: usize = 5;

pub fn body(notice: &Notice, kind: HookKind) -> Value {
    match kind {
        HookKind::Webhook => json!(notice),
        HookKind::Slack => for_slack(notice),
    }
}

/// Every block is `plain_text`, in which Slack finds no mention, link or emphasis.
fn for_slack(notice: &Notice) -> Value {
    let Notice { cluster, account, region, from, to, run, message, .. } = notice;
    let plain = |text: &str| json!({ "type": "plain_text", "text": escaped(text), "emoji": false });
    let section = |text: &str| json!({ "type": "section", "text": plain(text) });
    let headline = format!("{cluster}: {message}");
    let mut blocks = vec![section(&headline)];
    let blockers = notice.blockers.iter().take(SLACK_BLOCKERS);
    blocks.extend(blockers.map(|blocker| section(&format!("• {}: {}", blocker.object, blocker.message))));
    if notice.blockers.len() > SLACK_BLOCKERS {
        blocks.push(section(&format!("and {} more", notice.blockers.len() - SLACK_BLOCKERS)));
    }
    blocks.extend(notice.fix.iter().map(|fix| section(&format!("Fix: {fix}"))));
    blocks.extend(notice.next.iter().map(|next| section(&format!("Next: {next}"))));
    let ticket = notice.ticket.as_ref().map(|ticket| format!(", {ticket}")).unwrap_or_default();
    let hop =
        notice.hop.zip(notice.hops).map(|(hop, hops)| format!(", hop {hop} of {hops}")).unwrap_or_default();
    let about = format!("{from} to {to}{hop}, run {run}{ticket}, in account {account} and {region}");
    blocks.push(json!({ "type": "context", "elements": [plain(&about)] }));
    // Slack shows `text` in push notifications.
    json!({ "text": escaped(&headline), "mrkdwn": false, "blocks": blocks })
}

/// Shortens the text, and escapes the three characters that Slack always reads as markup.
fn escaped(text: &str) -> String {
    cut_to(SLACK_PARAGRAPH, printable(text)).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
