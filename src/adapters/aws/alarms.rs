//! CloudWatch: the states of alarms.

use ekslift_model::aws::{Alarm, AlarmQuery, AlarmState};
use ekslift_model::text::scrubbed;
use ekslift_model::{ApiError, ApiErrorKind};
use serde::Deserialize;

use super::Reader;
use super::query::{Form, List, Page, Wrapped};
use super::services::CLOUDWATCH;

const MOST_ALARMS_A_CALL: usize = 100;

impl Reader {
    pub async fn alarms(&self, query: &AlarmQuery) -> Result<Vec<Alarm>, ApiError> {
        // CloudWatch returns only metric alarms unless the other types are named.
        const TYPES: [&str; 3] = ["MetricAlarm", "CompositeAlarm", "LogAlarm"];
        match self.alarms_of(&TYPES, query).await {
            // Log alarms are new, and a region that lacks them may reject the type's name.
            Err(failure) if failure.kind == ApiErrorKind::Refused => self.alarms_of(&TYPES[..2], query).await,
            alarms => alarms,
        }
    }

    async fn alarms_of(&self, types: &[&str], query: &AlarmQuery) -> Result<Vec<Alarm>, ApiError> {
        let all = Form::default().list("AlarmTypes.member", types).with("MaxRecords", MOST_ALARMS_A_CALL);
        let forms = match query {
            AlarmQuery::Prefix(prefix) => vec![all.with("AlarmNamePrefix", prefix)],
            AlarmQuery::Names(names) => names
                .chunks(MOST_ALARMS_A_CALL)
                .map(|names| all.clone().list("AlarmNames.member", names))
                .collect(),
        };
        let mut alarms = Vec::new();
        for form in forms {
            alarms.extend(self.small.pages::<Wrapped<Alarms>>(&CLOUDWATCH, "DescribeAlarms", form).await?);
        }
        alarms.sort_by(|one, other| one.name.cmp(&other.name));
        alarms.dedup_by(|one, other| one.name == other.name);
        Ok(alarms)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Alarms {
    metric_alarms: List<AlarmItem>,
    composite_alarms: List<AlarmItem>,
    log_alarms: List<AlarmItem>,
    next_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct AlarmItem {
    alarm_name: String,
    state_value: String,
    state_reason: String,
}

impl Page for Alarms {
    type Item = Alarm;

    fn open(self) -> (Vec<Alarm>, Option<String>) {
        let alarm = |item: AlarmItem| Alarm {
            name: item.alarm_name,
            state: match item.state_value.as_str() {
                "OK" => AlarmState::Ok,
                "ALARM" => AlarmState::Alarm,
                _ => AlarmState::InsufficientData,
            },
            reason: scrubbed(&item.state_reason),
        };
        let items =
            [self.metric_alarms, self.composite_alarms, self.log_alarms].into_iter().flat_map(|it| it.item);
        (items.map(alarm).collect(), self.next_token)
    }
}
