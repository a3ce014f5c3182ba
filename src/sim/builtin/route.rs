//! What a request's method and path ask for.

use super::metrics::PODS;
use super::reviews;
use crate::Kind;
use crate::objects::{Id, id_of};
use crate::query::Query;

/// A Kubernetes API verb.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

/// The verb and resource that a Kubernetes request's method and path name.
pub struct Route<'a> {
    pub action: Action,
    pub kind: Kind,
    /// Each of these is empty if the path does not have it.
    pub namespace: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

impl<'a> Route<'a> {
    /// The route, if the path names objects, and the name of the call.
    pub fn of<T>(request: &'a http::Request<T>) -> (Option<Self>, String) {
        if reviews::is_review(request) {
            return (None, reviews::CALL.into());
        }
        let (method, path) = (request.method().as_str(), request.uri().path());
        let route = Self::parse(method, path, Query::of(request).is_true("watch"));
        let name = match &route {
            Some(route) => route.call(),
            None if path == PODS => "list pods.metrics.k8s.io".into(),
            None => format!("{} {path}", method.to_ascii_lowercase()),
        };
        (route, name)
    }

    fn parse(method: &str, path: &'a str, watch: bool) -> Option<Self> {
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        let (api_version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let (plural, name, subresource) = match *rest {
            [plural] => (plural, "", ""),
            [plural, name] => (plural, name, ""),
            [plural, name, subresource] => (plural, name, subresource),
            _ => return None,
        };
        let kind =
            *Kind::ALL.iter().find(|kind| kind.plural() == plural && kind.api_version() == api_version)?;
        let action = match (method, name) {
            ("GET", "") if watch => Action::Watch,
            ("GET", "") => Action::List,
            ("GET", _) => Action::Get,
            ("POST", _) if name.is_empty() == subresource.is_empty() => Action::Create,
            (_, "") => return None,
            ("PUT", _) => Action::Update,
            ("PATCH", _) => Action::Patch,
            ("DELETE", _) => Action::Delete,
            _ => return None,
        };
        let across_namespaces = namespace.is_empty() && matches!(action, Action::List | Action::Watch);
        let in_scope = across_namespaces || kind.is_namespaced() != namespace.is_empty();
        in_scope.then_some(Self { action, kind, namespace, name, subresource })
    }

    pub fn id(&self) -> Id {
        id_of(self.namespace, self.name)
    }

    /// Such as `patch nodes` or `create pods/eviction`.
    fn call(&self) -> String {
        let verb = match self.action {
            Action::Get => "get",
            Action::List => "list",
            Action::Watch => "watch",
            Action::Create => "create",
            Action::Update => "update",
            Action::Patch => "patch",
            Action::Delete => "delete",
        };
        let slash = if self.subresource.is_empty() { "" } else { "/" };
        format!("{verb} {}{slash}{}", self.kind.plural(), self.subresource)
    }
}
