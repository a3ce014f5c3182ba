//! CloudTrail: who asked EKS for which update.

use std::time::Duration;

use ekslift_model::ApiError;
use ekslift_model::aws::TrailEvent;
use ekslift_model::text::scrubbed;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::Reader;
use super::services::CLOUDTRAIL;

/// CloudTrail allows two look-ups a second.
const TRAIL_PAUSE: Duration = Duration::from_millis(600);
const MOST_TRAIL_PAGES: usize = 3;
/// Looked up by name, because in a list of all EKS events these would be buried under read calls, ours included.
const TRAIL_EVENTS: [&str; 4] =
    ["UpdateClusterVersion", "UpdateClusterConfig", "UpdateAddon", "UpdateNodegroupVersion"];

impl Reader {
    /// The updates asked of EKS since `start` that name this cluster, newest first. CloudTrail lags by minutes.
    pub async fn trail(&self, start: Timestamp) -> Result<Vec<TrailEvent>, ApiError> {
        let ours = |item: &TrailItem| {
            let mut words =
                item.cloud_trail_event.split(|it: char| !it.is_alphanumeric() && it != '-' && it != '_');
            words.any(|word| word == &*self.cluster)
        };
        let mut events = Vec::new();
        for name in TRAIL_EVENTS {
            let mut input = json!({
                "LookupAttributes": [{ "AttributeKey": "EventName", "AttributeValue": name }],
                "StartTime": start.as_second(),
                "MaxResults": 50,
            });
            for _ in 0..MOST_TRAIL_PAGES {
                let page: TrailPage = self.small.json(&CLOUDTRAIL, "LookupEvents", &input).await?;
                events.extend(page.events.into_iter().filter(ours).map(TrailEvent::from));
                self.clock.sleep(TRAIL_PAUSE).await;
                let Some(token) = page.next_token else { break };
                input["NextToken"] = token.into();
            }
        }
        events.sort_by_key(|event| std::cmp::Reverse(event.time));
        Ok(events)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TrailPage {
    events: Vec<TrailItem>,
    next_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TrailItem {
    event_id: String,
    event_name: String,
    event_time: Option<f64>,
    username: Option<String>,
    /// JSON inside a string.
    cloud_trail_event: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TrailDetail {
    #[serde(rename = "requestID")]
    request_id: Option<String>,
    error_code: Option<String>,
    error_message: String,
}

impl From<TrailItem> for TrailEvent {
    fn from(item: TrailItem) -> Self {
        let detail: TrailDetail = serde_json::from_str(&item.cloud_trail_event).unwrap_or_default();
        Self {
            id: item.event_id,
            name: item.event_name,
            time: item.event_time.and_then(|seconds| Timestamp::from_second(seconds as i64).ok()),
            user: item.username,
            request_id: detail.request_id,
            error: detail.error_code.map(|code| format!("{code}: {}", scrubbed(&detail.error_message))),
        }
    }
}
