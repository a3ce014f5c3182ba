//! Reads EKS's upgrade and rollback insights. They are never refreshed, because a refresh is a write.

use aws_sdk_eks::types::{Category, DeprecationDetail, InsightSummary, InsightsFilter};
use ekslift_model::aws::{Caller, Deprecation, Insight, UpgradeInsight};
use ekslift_model::text::scrubbed;
use ekslift_model::{ApiError, Minor};

use super::error::failed;
use super::{Reader, convert};

impl Reader {
    pub async fn upgrade_insights(&self, minor: &Minor) -> Result<Vec<UpgradeInsight>, ApiError> {
        let filter = InsightsFilter::builder()
            .categories(Category::UpgradeReadiness)
            .kubernetes_versions(minor.to_string());
        let mut insights = Vec::new();
        for summary in self.list_insights(filter.build()).await? {
            let (name, status, reason) = name_status_reason(&summary);
            let mut full = None;
            if status != "PASSING" {
                let query =
                    self.eks.describe_insight().cluster_name(&*self.cluster).set_id(summary.id.clone());
                full = query.send().await.map_err(failed("eks:DescribeInsight"))?.insight;
            }
            let details = full.as_ref().and_then(|full| full.category_specific_summary());
            insights.push(UpgradeInsight {
                name: name.into(),
                status: status.into(),
                reason: scrubbed(reason),
                refreshed: convert::time(summary.last_refresh_time()),
                recommendation: full.as_ref().and_then(|full| full.recommendation.clone()),
                deprecations: details
                    .iter()
                    .flat_map(|it| it.deprecation_details())
                    .map(deprecation)
                    .collect(),
                is_about_addons: details.is_some_and(|it| !it.addon_compatibility_details().is_empty()),
            });
        }
        insights.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(insights)
    }

    /// The rollback readiness insights that are not passing.
    pub async fn rollback_insights(&self) -> Result<Vec<Insight>, ApiError> {
        let filter = InsightsFilter::builder().categories(Category::from("ROLLBACK_READINESS"));
        let listed = self.list_insights(filter.build()).await?;
        let not_passing = listed.iter().map(name_status_reason).filter(|(_, status, _)| *status != "PASSING");
        Ok(not_passing
            .map(|(name, status, reason)| Insight {
                name: name.into(),
                reason: format!("{status}: {}", scrubbed(reason)),
            })
            .collect())
    }

    async fn list_insights(&self, filter: InsightsFilter) -> Result<Vec<InsightSummary>, ApiError> {
        let query = self.eks.list_insights().cluster_name(&*self.cluster).filter(filter);
        query.into_paginator().items().send().try_collect().await.map_err(failed("eks:ListInsights"))
    }
}

/// An insight's name, status and reason. A missing status is `UNKNOWN`, which does not pass.
fn name_status_reason(summary: &InsightSummary) -> (&str, &str, &str) {
    let status_detail = summary.insight_status();
    (
        summary.name().unwrap_or("insight"),
        status_detail.and_then(|it| it.status()).map_or("UNKNOWN", |status| status.as_str()),
        status_detail.and_then(|it| it.reason()).unwrap_or("no reason given"),
    )
}

fn deprecation(detail: &DeprecationDetail) -> Deprecation {
    let callers = detail.client_stats().iter().map(|client| Caller {
        agent: client.user_agent().unwrap_or("an unnamed client").into(),
        requests: client.number_of_requests_last30_days().try_into().unwrap_or_default(),
        last_seen: convert::time(client.last_request_time()),
    });
    Deprecation {
        usage: detail.usage().unwrap_or("an API").into(),
        replacement: detail.replaced_with().filter(|path| !path.is_empty()).map(String::from),
        removed_in: detail.stop_serving_version().and_then(|minor| minor.parse().ok()),
        callers: callers.collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_insight_with_no_status_is_unknown() {
        assert_eq!(name_status_reason(&InsightSummary::builder().build()).1, "UNKNOWN");
    }
}
