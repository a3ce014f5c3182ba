//! The AWS side: one endpoint for EKS and its neighbours. Signatures are not checked.

mod addons;
mod alarms;
mod as_found;
mod balancers;
mod cloudtrail;
mod cluster;
mod dns;
mod ec2;
mod groups;
mod insights;
mod paging;
mod quotas;
mod service;
mod ssm;
mod sts;
mod updates;
mod xml;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use self::service::Service;
use super::{Dropped, Fault, Request};
use crate::objects::Objects;
use crate::query::{Query, header, is_by_hand, is_from_karpenter};
use crate::world::World;

/// One request, and everything that answering it may touch.
struct Call<'a> {
    world: &'a mut World,
    objects: &'a Objects,
    /// The URL's query, or the form in the body.
    query: Query,
    body: Value,
    /// The add-on, node group or update that the path names.
    subject: &'a str,
    /// The caller is neither a person nor Karpenter, so the rule watcher judges the request.
    by_runner: bool,
    now: Timestamp,
}

struct Failure {
    status: u16,
    code: &'static str,
    message: String,
}

type Answer<T = Value> = Result<T, Failure>;

impl Failure {
    fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    fn invalid_parameter(message: impl Into<String>) -> Self {
        Self::new(400, "InvalidParameterException", message)
    }

    fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(400, "InvalidRequestException", message)
    }

    fn not_found(message: impl Into<String>) -> Self {
        Self::new(404, "ResourceNotFoundException", message)
    }

    fn in_use(message: impl Into<String>) -> Self {
        Self::new(409, "ResourceInUseException", message)
    }
}

pub fn handle(
    world: &mut World,
    objects: &Objects,
    request: &http::Request<Bytes>,
    now: Timestamp,
) -> Result<http::Response<Bytes>, Dropped> {
    let (method, path) = (request.method().as_str(), request.uri().path());
    let is_form = header(request, "content-type").contains("x-www-form-urlencoded");
    let query = if is_form { Query::parse(request.body()) } else { Query::of(request) };
    let body = String::from_utf8_lossy(request.body()).parse().unwrap_or_default();
    let segments: Vec<_> = path.trim_matches('/').split('/').collect();
    let (service, action) = match (header(request, "x-amz-target").rsplit_once('.'), query.get("Action")) {
        (Some(("AmazonSSM", action)), _) => (Service::Ssm, action),
        (Some(("ServiceQuotasV20190624", action)), _) => (Service::Quotas, action),
        (Some((_, action)), _) => (Service::CloudTrail, action),
        (_, Some(action @ ("GetCallerIdentity" | "AssumeRole"))) => (Service::Sts, action),
        (_, Some(action @ ("GetInstanceProfile" | "ListInstanceProfiles"))) => (Service::Iam, action),
        (_, Some(action)) if query.get("Version") == Some("2015-12-01") => (Service::Elb, action),
        (_, Some(action)) if query.get("Version") == Some("2010-08-01") => (Service::CloudWatch, action),
        (_, Some(action)) => (Service::Ec2, action),
        _ if segments[0] == "2013-04-01" => (Service::Route53, dns::action(method, &segments)),
        _ => (Service::Eks, eks_action(method, &segments)),
    };
    let (action, by_karpenter) = (action.to_owned(), is_from_karpenter(request));
    let by_runner = !by_karpenter && !is_by_hand(request);
    if by_runner {
        world.watcher.hear_from_runner(&world.scenario, now);
    }

    let subject = segments.get(3).copied().unwrap_or_default();
    let mut call = Call { world, objects, query, body, subject, by_runner, now };
    let admitted = if by_karpenter { Ok(()) } else { admit(&mut call, service, &action) };
    let text = |answer: Answer| answer.map(|json| json.to_string());
    let answer = admitted.and_then(|()| match service {
        Service::Eks => {
            let cluster_name = if segments[0] == "clusters" { segments.get(1) } else { None };
            text(eks(&mut call, &action, cluster_name))
        }
        Service::Ssm => text(ssm::answer(&call, &action)),
        Service::Quotas => text(quotas::answer(&call, &action)),
        Service::CloudTrail => text(cloudtrail::answer(&call, &action)),
        Service::Sts => sts::answer(&call, &action),
        Service::Ec2 | Service::Iam => ec2::answer(&mut call, &action),
        Service::Elb => balancers::answer(&call, &action),
        Service::CloudWatch => alarms::answer(&call, &action),
        Service::Route53 => dns::answer(&call, &action, segments.get(2).copied().unwrap_or_default()),
    });
    let response = service.respond(answer);
    if by_karpenter {
        return Ok(response);
    }

    let write = ["Update", "Create", "Delete", "Terminate"].iter().any(|verb| action.starts_with(verb));
    let status = response.status().as_u16();
    let Call { world, body, .. } = call;
    let lost = write && status == 200 && world.faults.loses_reply(&action);
    let (service, method, path, body) = (service.name(), method.into(), path.into(), write.then_some(body));
    world.requests.push(Request { service, method, path, status, time: now, call: action, write, body });
    if lost { Err(Dropped) } else { Ok(response) }
}

fn eks_action(method: &str, segments: &[&str]) -> &'static str {
    match (method, segments) {
        ("GET", ["cluster-versions"]) => "DescribeClusterVersions",
        ("GET", ["addons", "supported-versions"]) => "DescribeAddonVersions",
        ("GET", ["clusters"]) => "ListClusters",
        ("GET", ["clusters", _]) => "DescribeCluster",
        ("POST", ["clusters", _, "updates"]) => "UpdateClusterVersion",
        ("GET", ["clusters", _, "updates"]) => "ListUpdates",
        ("GET", ["clusters", _, "updates", _]) => "DescribeUpdate",
        ("GET", ["clusters", _, "addons"]) => "ListAddons",
        ("GET", ["clusters", _, "addons", _]) => "DescribeAddon",
        ("POST", ["clusters", _, "addons", _, "update"]) => "UpdateAddon",
        ("POST", ["clusters", _, "insights"]) => "ListInsights",
        ("GET", ["clusters", _, "insights", _]) => "DescribeInsight",
        ("GET", ["addons", "configuration-schemas"]) => "DescribeAddonConfiguration",
        ("GET", ["clusters", _, "node-groups"]) => "ListNodegroups",
        ("GET", ["clusters", _, "node-groups", _]) => "DescribeNodegroup",
        ("POST", ["clusters", _, "node-groups", _, "update-version"]) => "UpdateNodegroupVersion",
        _ => "Unknown",
    }
}

fn eks(call: &mut Call, action: &str, cluster: Option<&&str>) -> Answer {
    if let Some(name) = cluster.filter(|name| **name != call.world.scenario.cluster.name) {
        return Err(Failure::not_found(format!("No cluster found for name: {name}.")));
    }
    let answer = match action {
        "DescribeClusterVersions" => cluster::versions(call),
        "ListClusters" => Ok(json!({"clusters": [call.world.scenario.cluster.name]})),
        "DescribeCluster" => cluster::describe(call),
        "ListNodegroups" => groups::list(call),
        "DescribeNodegroup" => groups::describe(call),
        "UpdateNodegroupVersion" => groups::update(call),
        "UpdateClusterVersion" => updates::update_control_plane(call),
        "ListUpdates" => updates::list(call),
        "DescribeUpdate" => updates::describe(call),
        "DescribeAddonVersions" => addons::catalogue(call),
        "ListAddons" => addons::list(call),
        "DescribeAddon" => addons::describe(call),
        "UpdateAddon" => addons::update(call),
        "ListInsights" => insights::list(call),
        "DescribeInsight" => insights::describe(call),
        "DescribeAddonConfiguration" => addons::schema(call),
        _ => Err(unknown_action(action)),
    };
    answer.map(|answer| as_found::amend(call, action, answer))
}

fn unknown_action(action: &str) -> Failure {
    Failure::new(400, "InvalidAction", format!("The simulator does not have this operation ({action})"))
}

fn admit(call: &mut Call, service: Service, action: &str) -> Answer<()> {
    let World { faults, dice, .. } = &mut *call.world;
    if faults.0.contains(&Fault::ExpiredCredentials) {
        return Err(Failure::new(
            403,
            "ExpiredToken",
            "The security token included in the request is expired",
        ));
    }
    faults
        .injected_error(action, dice)
        .map_or(Ok(()), |injected_error| Err(service.failure(injected_error, action)))
}

impl Call<'_> {
    fn limit_rate(&self, service: Service, calls_a_second: usize) -> Answer<()> {
        let is_recent = |it: &&Request| self.now.duration_since(it.time) < SignedDuration::from_secs(1);
        let recent = self.world.requests.iter().rev().take_while(is_recent);
        let calls = recent.filter(|request| request.service == service.name()).count();
        if calls < calls_a_second { Ok(()) } else { Err(service.throttled()) }
    }

    /// In seconds since the epoch. Another seed makes another cluster of the same name.
    fn cluster_created(&self) -> i64 {
        1_760_000_000 + (self.world.scenario.seed % 1_000_000) as i64
    }
}

fn epoch(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}
