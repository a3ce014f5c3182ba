//! The AWS side: one endpoint for EKS and its neighbours. Signatures are not checked.

mod addons;
mod alarms;
mod as_found;
mod balancers;
mod cluster;
mod dns;
mod ec2;
mod groups;
mod insights;
mod json_services;
mod updates;
mod xml;
mod xml_services;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::faults::Rebuff;
use super::objects::Objects;
use super::query::{Query, header, is_by_hand, is_from_karpenter, reply};
use super::world::World;
use super::{Dropped, Fault, Request};

/// One request, and everything that answering it may touch.
struct Call<'a> {
    world: &'a mut World,
    objects: &'a Objects,
    /// The URL's query, or the form that STS and EC2 take.
    query: Query,
    body: Value,
    /// The add-on, node group or update that the path names.
    subject: &'a str,
    /// Not by a person or by Karpenter, and so for the rule watcher to judge.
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
        (Some(("AmazonSSM", action)), _) => ("ssm", action),
        (Some(("ServiceQuotasV20190624", action)), _) => ("servicequotas", action),
        (Some((_, action)), _) => ("cloudtrail", action),
        (_, Some(action @ ("GetCallerIdentity" | "AssumeRole"))) => ("sts", action),
        (_, Some(action @ ("GetInstanceProfile" | "ListInstanceProfiles"))) => ("iam", action),
        (_, Some(action)) if query.get("Version") == Some("2015-12-01") => ("elasticloadbalancing", action),
        (_, Some(action)) if query.get("Version") == Some("2010-08-01") => ("cloudwatch", action),
        (_, Some(action)) => ("ec2", action),
        _ if segments[0] == "2013-04-01" => ("route53", dns::action(method, &segments)),
        _ => ("eks", eks_action(method, &segments)),
    };
    let (action, by_karpenter) = (action.to_owned(), is_from_karpenter(request));
    let by_runner = !by_karpenter && !is_by_hand(request);
    if by_runner {
        world.watcher.hear_from_runner(&world.scenario, now);
    }

    let subject = segments.get(3).copied().unwrap_or_default();
    let mut call = Call { world, objects, query, body, subject, by_runner, now };
    let admitted = if by_karpenter { Ok(()) } else { admit(&mut call, service, &action) };
    let answer = admitted.and_then(|()| match service {
        "eks" => eks(&mut call, &action, segments.get(1).filter(|_| segments[0] == "clusters"))
            .map(|json| json.to_string()),
        "ssm" | "cloudtrail" | "servicequotas" => {
            json_services::answer(&call, &action).map(|json| json.to_string())
        }
        "elasticloadbalancing" => balancers::answer(&call, &action),
        "cloudwatch" => alarms::answer(&call, &action),
        "route53" => dns::answer(&call, &action, segments.get(2).copied().unwrap_or_default()),
        _ => xml_services::answer(&mut call, &action),
    });
    let response = respond(service, answer);
    if by_karpenter {
        return Ok(response);
    }

    let write = ["Update", "Create", "Delete", "Terminate"].iter().any(|verb| action.starts_with(verb));
    let status = response.status().as_u16();
    let Call { world, body, .. } = call;
    let lost = write && status == 200 && world.faults.loses_reply(&action);
    let (method, path, body) = (method.into(), path.into(), write.then_some(body));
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

fn admit(call: &mut Call, service: &str, action: &str) -> Answer<()> {
    let World { faults, dice, .. } = &mut *call.world;
    if faults.0.contains(&Fault::ExpiredCredentials) {
        return Err(Failure::new(
            403,
            "ExpiredToken",
            "The security token included in the request is expired",
        ));
    }
    let Some(rebuff) = faults.rebuff(action, dice) else { return Ok(()) };
    let denial = || format!("User is not authorized to perform: {service}:{action}");
    Err(match (rebuff, service) {
        (Rebuff::Throttled, "eks") => Failure::new(429, "ThrottlingException", "Rate exceeded"),
        (Rebuff::Throttled, "ec2") => Failure::new(503, "RequestLimitExceeded", "Request limit exceeded."),
        (Rebuff::Throttled, _) if speaks_xml(service) => Failure::new(400, "Throttling", "Rate exceeded"),
        (Rebuff::Throttled, _) => Failure::new(400, "ThrottlingException", "Rate exceeded"),
        (Rebuff::Internal, _) => Failure::new(500, "ServerException", "An internal error occurred"),
        (Rebuff::Unavailable, _) => {
            Failure::new(503, "ServiceUnavailableException", "Service is unavailable")
        }
        (Rebuff::Denied, "ec2") => Failure::new(403, "UnauthorizedOperation", denial()),
        (Rebuff::Denied, _) if speaks_xml(service) => Failure::new(403, "AccessDenied", denial()),
        (Rebuff::Denied, "eks") => Failure::new(403, "AccessDeniedException", denial()),
        (Rebuff::Denied, _) => Failure::new(400, "AccessDeniedException", denial()),
    })
}

fn speaks_xml(service: &str) -> bool {
    matches!(service, "sts" | "iam" | "ec2" | "elasticloadbalancing" | "cloudwatch" | "route53")
}

fn respond(service: &str, answer: Answer<String>) -> http::Response<Bytes> {
    let content_type = match service {
        "eks" => "application/json",
        _ if speaks_xml(service) => "text/xml",
        _ => "application/x-amz-json-1.1",
    };
    let failure = match answer {
        Ok(body) => return reply(200, content_type, body.into()),
        Err(failure) => failure,
    };
    let body = match service {
        "eks" => json!({"message": failure.message}).to_string(),
        _ if speaks_xml(service) => xml_services::error(service, &failure),
        _ => json!({"__type": failure.code, "message": failure.message}).to_string(),
    };
    let mut response = reply(failure.status, content_type, body.into());
    if service == "eks" {
        response.headers_mut().insert("x-amzn-errortype", http::HeaderValue::from_static(failure.code));
    }
    response
}

impl Call<'_> {
    /// One page of `items` under `key`. Pages are short and in no useful order, which is all that EKS promises.
    fn page(&self, key: &str, mut items: Vec<Value>) -> Answer {
        const LONGEST_PAGE: usize = 4;
        if self.world.faults.0.contains(&Fault::StaleLists) && items.first().is_some_and(Value::is_string) {
            items.push("deleted".into());
        }
        let asked = self.query.parsed("maxResults").or(self.body["maxResults"].as_u64()).unwrap_or(100);
        if !(1..=100).contains(&asked) {
            return Err(Failure::invalid_parameter("maxResults needs to be from 1 to 100"));
        }
        let start = match self.query.get("nextToken").or(self.body["nextToken"].as_str()) {
            Some(token) => token.parse().ok().filter(|start| *start <= items.len()),
            None => Some(0),
        };
        let start = start.ok_or_else(|| Failure::invalid_parameter("The nextToken is not valid"))?;
        let end = items.len().min(start + LONGEST_PAGE.min(asked as usize));
        let token = (end < items.len()).then(|| end.to_string());
        self.shuffle(&mut items);
        let mut page = json!({"nextToken": token});
        page[key] = items.drain(start..end).collect();
        Ok(page)
    }

    fn shuffle(&self, items: &mut [Value]) {
        fastrand::Rng::with_seed(self.world.scenario.seed).shuffle(items);
    }

    /// In seconds since the epoch. Another seed makes another cluster of the same name.
    fn cluster_created(&self) -> i64 {
        1_760_000_000 + (self.world.scenario.seed % 1_000_000) as i64
    }
}

fn epoch(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}
