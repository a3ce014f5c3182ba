//! Loads the AWS SDK's default configuration, with the playbook's region, profile and role on top.

use std::time::Duration;

use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use ekslift_playbook::ClusterSettings;

/// An AWS region or profile setting that is missing or wrong.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("no AWS region is set")]
    NoRegion,
    #[error("the AWS configuration has no profile named {0}")]
    NoProfile(String),
}

impl ConfigError {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::NoRegion => "set `cluster.region` in the playbook, or AWS_REGION",
            Self::NoProfile(_) => "correct `cluster.profile`; `aws configure list-profiles` shows the names",
        }
    }
}

pub async fn load_config(cluster: &ClusterSettings) -> Result<SdkConfig, ConfigError> {
    let timeouts = TimeoutConfig::builder()
        .operation_attempt_timeout(Duration::from_secs(20))
        .operation_timeout(Duration::from_secs(45));
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
    if let Some(region) = &cluster.region {
        loader = loader.region(Region::new(region.clone()));
    }
    if let Some(profile) = &cluster.profile {
        if is_missing(profile).await {
            return Err(ConfigError::NoProfile(profile.clone()));
        }
        // As with the AWS CLI's `--profile`, a profile that was asked for beats keys in the environment.
        let provider = aws_config::profile::ProfileFileCredentialsProvider::builder().profile_name(profile);
        let region = cluster.region.clone().map(Region::new);
        let region = match region {
            Some(region) => Some(region),
            None => {
                aws_config::default_provider::region::Builder::default()
                    .profile_name(profile)
                    .build()
                    .region()
                    .await
            }
        };
        let settings = aws_config::provider_config::ProviderConfig::without_region().with_region(region);
        loader = loader.profile_name(profile).credentials_provider(provider.configure(&settings).build());
    }
    let config = loader.load().await;
    config.region().ok_or(ConfigError::NoRegion)?;
    let Some(role) = &cluster.role_arn else { return Ok(config) };
    let provider = AssumeRoleProvider::builder(role).session_name("ekslift").configure(&config).build().await;
    Ok(config.into_builder().credentials_provider(SharedCredentialsProvider::new(provider)).build())
}

/// Checked here because the SDK reports a missing profile only as "no credentials".
/// Config files that cannot be parsed are left for the SDK to report.
async fn is_missing(profile: &str) -> bool {
    let (disk, environment, usual_files) = Default::default();
    let profiles = aws_config::profile::load(&disk, &environment, &usual_files, None).await;
    profiles.is_ok_and(|profiles| profiles.get_profile(profile).is_none())
}
