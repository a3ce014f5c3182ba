//! Copies a live cluster into a snapshot, using only read-only clients.

use std::collections::BTreeMap;
use std::time::Duration;

use ekslift_adapters::kube;
use ekslift_adapters::snapshot::trimmed;
use ekslift_model::clock::Clock;
use ekslift_model::snapshot::{Fact, Kind, Snapshot};
use ekslift_model::{ApiError, ApiErrorKind};
use ekslift_playbook::{Playbook, VersionData};

use super::{Network, Observer};
use crate::survey::{Survey, lasting};

const RETRY_PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(9)];

pub async fn capture(
    network: Network,
    playbook: &Playbook,
    versions: &VersionData,
) -> Result<Snapshot, ApiError> {
    let (clock, mut observer) = (network.clock.clone(), Observer::new(network.clone(), playbook));
    observer.conclude(|seen| seen.route().map(drop)).await?;
    let reader = Box::pin(observer.kubernetes()).await?;
    let mut facts = Box::pin(Survey { observer, network, playbook, versions }.facts()).await?;

    // The objects come last and together, since they are what changes by the second.
    let (taken_at, mut objects) = (clock.now(), BTreeMap::new());
    for &kind in Kind::ALL {
        let failure = match copy(&reader, kind, versions, &clock).await {
            Ok(copies) => {
                objects.insert(kind, copies);
                continue;
            }
            Err(failure) => failure,
        };
        let failure = match failure.kind {
            ApiErrorKind::Credentials => return Err(failure),
            ApiErrorKind::NotFound if kind.is_karpenters() || !kind.is_essential() => failure,
            _ if kind.is_essential() => return Err(failure),
            // A metrics server that is down counts as none, as it does live.
            kind_of_failure if kind == Kind::PodMetrics && kind_of_failure != ApiErrorKind::Denied => {
                ApiError { kind: ApiErrorKind::NotFound, ..failure }
            }
            _ => lasting(failure),
        };
        facts.unlisted.insert(kind.name().into(), failure);
    }
    Ok(Snapshot { taken_at, anonymized: false, facts, objects })
}

/// Lists one kind, trimming each page as it arrives. A list that fails partway starts again.
async fn copy(
    reader: &kube::Reader,
    kind: Kind,
    versions: &VersionData,
    clock: &Clock,
) -> Fact<Vec<Box<str>>> {
    let mut pauses = RETRY_PAUSES.into_iter();
    loop {
        let mut copies = Vec::new();
        let listed = reader.each(kind, |object| copies.extend(trimmed(kind, object, versions))).await;
        match (listed, pauses.next()) {
            (Err(failure), Some(pause)) if failure.is_retryable() && kind != Kind::PodMetrics => {
                clock.sleep(pause).await
            }
            (listed, _) => return listed.map(|()| copies),
        }
    }
}
