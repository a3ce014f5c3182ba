//! What one pod or one owner says of itself: its Events, and how many pods it wants.

use serde::Deserialize;

use super::Reader;
use super::api::escaped;
use super::listing::pages;
use super::objects::{EventObject, Kind};
use crate::model::{Controller, Failure, FailureKind, ObjectRef, OwnerScale, PodEvent};

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
}

#[derive(Deserialize)]
struct Scale {
    #[serde(default)]
    spec: ScaleSpec,
}

/// A count of zero is left out.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ScaleSpec {
    replicas: u32,
}

impl Reader {
    pub async fn pod_events(&self, pod: &ObjectRef) -> Result<Option<Vec<PodEvent>>, Failure> {
        let about = format!("involvedObject.kind=Pod,involvedObject.name={}", pod.name);
        let events = self.events(&pod.namespace, &about).await?;
        Ok(events.map(|events| events.into_iter().map(Kind::into_model).collect()))
    }

    /// Controllers report it in an Event. A Deployment's is about its ReplicaSet, whose name has one more part.
    pub async fn refusal(&self, owner: &ObjectRef) -> Result<Option<String>, Failure> {
        let is_its = |event: &EventObject| {
            let about = &event.involved_object;
            let parent = about.name.rsplit_once('-').filter(|_| about.kind == "ReplicaSet");
            *about.name == *owner.name || parent.is_some_and(|(name, _)| *name == *owner.name)
        };
        let events = self.events(&owner.namespace, "reason=FailedCreate").await?.unwrap_or_default();
        Ok(events.into_iter().rfind(is_its).map(|event| event.into_model().message))
    }

    /// Oldest first, or `None` if denied. No index serves these selectors, so a list over all namespaces
    /// would scan every Event in the cluster.
    async fn events(&self, namespace: &str, selector: &str) -> Result<Option<Vec<EventObject>>, Failure> {
        let path = format!("/api/v1/namespaces/{}/events", escaped(namespace));
        let (filter, mut events) = (format!("&fieldSelector={}", escaped(selector)), Vec::new());
        match pages(&self.api, "list events", &path, &filter, |event| events.push(event)).await {
            Err(failure) if failure.kind == FailureKind::Denied => return Ok(None),
            listed => listed?,
        };
        events.sort_by_cached_key(Kind::key);
        Ok(Some(events))
    }

    /// An owner of any kind may be behind a denial or a broken conversion webhook. Neither stops a run,
    /// which then requires the pods that it moved to return.
    pub async fn owner_scale(&self, (kind, id): &(Controller, ObjectRef)) -> Result<OwnerScale, Failure> {
        match self.read_scale(kind, id).await {
            Err(failure) if failure.kind == FailureKind::Credentials => Err(failure),
            read => Ok(read.unwrap_or(OwnerScale::Unreadable)),
        }
    }

    async fn read_scale(&self, controller: &Controller, id: &ObjectRef) -> Result<OwnerScale, Failure> {
        let group = match controller.api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
            None => format!("/api/{}", escaped(&controller.api_version)),
        };
        let ResourceList { resources } = self.api.get("get the kinds of an API group", &group).await?;
        let Some(plural) = resources.iter().find(|it| it.kind == controller.kind && !it.name.contains('/'))
        else {
            return Ok(OwnerScale::Unreadable);
        };
        let (plural, [namespace, name]) = (&plural.name, [&id.namespace, &id.name].map(|it| escaped(it)));
        let path = format!("{group}/namespaces/{namespace}/{}/{name}", escaped(plural));
        let found = if resources.iter().any(|it| it.name == format!("{plural}/scale")) {
            let scale = self.api.get_if_present::<Scale>("get */scale", &format!("{path}/scale")).await?;
            scale.map(|scale| OwnerScale::Wants(scale.spec.replicas))
        } else {
            let owner =
                self.api.get_if_present::<serde::de::IgnoredAny>("get an owner of pods", &path).await?;
            owner.map(|_| OwnerScale::Untold)
        };
        Ok(found.unwrap_or(OwnerScale::Missing))
    }
}
