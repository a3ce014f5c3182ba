//! The API server's front door: outages, authentication, faults and the request log.

use std::io;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use jiff::Timestamp;

use super::route::{Action, Route};
use super::{Cluster, Refusal, discovery, reading, writing};
use crate::sim::faults::Rebuff;
use crate::sim::query::{Query, header, is_by_hand, reply};
use crate::sim::world::World;
use crate::sim::{Dropped, Request};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub(super) type Reply = Result<http::Response<Body>, Refusal>;

/// One request, and everything that answering it may touch.
pub(super) struct Call<'a> {
    pub cluster: &'a mut Cluster,
    pub world: &'a mut World,
    pub request: &'a http::Request<Bytes>,
    pub query: Query,
    pub now: Timestamp,
}

pub fn handle(
    cluster: &mut Cluster,
    world: &mut World,
    request: &http::Request<Bytes>,
    now: Timestamp,
) -> Result<http::Response<Body>, Dropped> {
    let (method, path, query) = (request.method().as_str(), request.uri().path(), Query::of(request));
    let route = Route::parse(method, path, query.is_true("watch"));
    let name = route.as_ref().map_or_else(|| format!("{} {path}", method.to_ascii_lowercase()), Route::call);
    let is_up = cluster.down_until.is_none_or(|until| until <= now);
    let response = is_up.then(|| {
        let answer = answer(Call { cluster, world, request, query, now }, route, &name);
        answer.unwrap_or_else(|refusal| respond(refusal.code, JSON, refusal.to_status().to_string()))
    });

    let (status, write) =
        (response.as_ref().map_or(0, |response| response.status().as_u16()), method != "GET");
    let lost = write && (200..300).contains(&status) && world.faults.loses_reply(&name);
    if is_up && !is_by_hand(request) {
        world.watcher.hear_from_runner(&world.scenario, now);
    }
    let body = if write { serde_json::from_slice(request.body()).ok() } else { None };
    let (method, path) = (method.into(), path.into());
    world.requests.push(Request {
        service: "kubernetes",
        method,
        path,
        status,
        time: now,
        call: name,
        write,
        body,
    });
    response.filter(|_| !lost).ok_or(Dropped)
}

fn answer(call: Call, route: Option<Route>, name: &str) -> Reply {
    if !call.cluster.authenticator.accepts(header(call.request, "authorization"), call.world, call.now) {
        return Err(Refusal::new(401, "Unauthorized", "Unauthorized"));
    }
    if let Some(rebuff) = call.world.faults.rebuff(name, &mut call.world.dice) {
        return Err(match rebuff {
            Rebuff::Throttled => {
                Refusal::new(429, "TooManyRequests", "Too many requests, please try again later.")
            }
            Rebuff::Internal => Refusal::new(500, "InternalError", "etcdserver: leader changed"),
            Rebuff::Unavailable => Refusal::new(
                503,
                "ServiceUnavailable",
                "the server is currently unable to handle the request",
            ),
            Rebuff::Denied => {
                Refusal::new(403, "Forbidden", format!("forbidden: User \"operator\" cannot {name}"))
            }
        });
    }
    let Some(route) = route else { return discovery::answer(call) };
    match route.action {
        Action::Get => reading::get(&call, &route),
        Action::List => reading::list(call, &route),
        Action::Watch => reading::watch(call, &route),
        Action::Create | Action::Update | Action::Patch | Action::Delete => writing::write(call, &route),
    }
}

pub(super) const JSON: &str = "application/json";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

pub(super) fn respond(
    status: u16,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> http::Response<Body> {
    reply(status, content_type, Full::new(body.into()).map_err(|never| match never {}).boxed_unsync())
}
