//! Reads about a single pod or its owner: Events, and the desired number of replicas.

use ekslift_model::k8s::{Controller, OwnerScale, PodEvent};
use ekslift_model::{ApiError, ApiErrorKind, ObjectRef};
use serde::Deserialize;

use super::Reader;
use super::api::escaped;
use super::listing::pages;
use super::objects::{EventObject, Kind};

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

/// The API server omits `replicas` when it is zero.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ScaleSpec {
    replicas: u32,
}

impl Reader {
    pub async fn pod_events(&self, pod: &ObjectRef) -> Result<Option<Vec<PodEvent>>, ApiError> {
        let about = format!("involvedObject.kind=Pod,involvedObject.name={}", pod.name);
        let events = self.events(&pod.namespace, &about).await?;
        Ok(events.map(|events| events.into_iter().map(Kind::into_model).collect()))
    }

    /// Why the owner's controller cannot create pods, from its latest `FailedCreate` Event.
    /// A Deployment's Event is on its ReplicaSet, whose name is the Deployment's plus a suffix.
    pub async fn refusal(&self, owner: &ObjectRef) -> Result<Option<String>, ApiError> {
        let is_its = |event: &EventObject| {
            let about = &event.involved_object;
            let parent = if about.kind == "ReplicaSet" { about.name.rsplit_once('-') } else { None };
            *about.name == *owner.name || parent.is_some_and(|(name, _)| *name == *owner.name)
        };
        let events = self.events(&owner.namespace, "reason=FailedCreate").await?.unwrap_or_default();
        Ok(events.into_iter().rfind(is_its).map(|event| event.into_model().message))
    }

    /// A namespace's Events, oldest first, or `None` if denied. No index serves these selectors, so a list over all
    /// namespaces would scan every Event in the cluster.
    async fn events(&self, namespace: &str, selector: &str) -> Result<Option<Vec<EventObject>>, ApiError> {
        let path = format!("/api/v1/namespaces/{}/events", escaped(namespace));
        let (filter, mut events) = (format!("&fieldSelector={}", escaped(selector)), Vec::new());
        match pages(&self.api, "list events", &path, &filter, |event| events.push(event)).await {
            Err(failure) if failure.kind == ApiErrorKind::Denied => return Ok(None),
            listed => listed?,
        };
        events.sort_by_cached_key(Kind::key);
        Ok(Some(events))
    }

    /// How many replicas an owner of any kind wants. RBAC or a broken conversion webhook may make it unreadable.
    /// That does not stop a run, which then requires the pods that it moved to return.
    pub async fn owner_scale(&self, (kind, id): &(Controller, ObjectRef)) -> Result<OwnerScale, ApiError> {
        match self.read_scale(kind, id).await {
            Err(failure) if failure.kind == ApiErrorKind::Credentials => Err(failure),
            read => Ok(read.unwrap_or(OwnerScale::Unreadable)),
        }
    }

    async fn read_scale(&self, controller: &Controller, id: &ObjectRef) -> Result<OwnerScale, ApiError> {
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
