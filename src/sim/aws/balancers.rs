//! ELBv2. A balancer has a target group for each Service or Ingress that it serves.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::paging::{page, page_size};
use super::xml::{invalid, list, wrapped};
use super::{Answer, Call, Failure, unknown_action};
use crate::objects::fingerprint;
use crate::scenario::{BalancerFault, BalancerSpec, Scenario};

struct Balancer<'a> {
    name: String,
    host: String,
    tags: Vec<(&'static str, String)>,
    serves: Vec<&'a BalancerSpec>,
}

fn arn(scenario: &Scenario, kind: &str, name: &str) -> String {
    let (region, account) = (&scenario.cluster.region, &scenario.cluster.account);
    let partition = scenario.cluster.partition();
    format!(
        "arn:{partition}:elasticloadbalancing:{region}:{account}:{kind}/{name}/{:016x}",
        fingerprint(name)
    )
}

/// All load balancers, by ARN. Those of another cluster get our first one's stack tag, as in a copy of this cluster.
fn all(scenario: &Scenario) -> BTreeMap<String, Balancer<'_>> {
    let tags = |cluster: &str, spec: &BalancerSpec| {
        let key = if spec.ingress { "ingress.k8s.aws/stack" } else { "service.k8s.aws/stack" };
        vec![("elbv2.k8s.aws/cluster", cluster.to_owned()), (key, scenario.stack_of(spec))]
    };
    let mut all = BTreeMap::new();
    for spec in scenario
        .balancers
        .iter()
        .filter(|it| !matches!(it.flaw, Some(BalancerFault::Pending | BalancerFault::Deleted)))
    {
        let host = scenario.host_of(spec, spec.flaw == Some(BalancerFault::Rebuilt));
        let name = host.split('.').next().unwrap_or_default().to_owned();
        let tags = if spec.flaw == Some(BalancerFault::Untagged) {
            Vec::new()
        } else {
            tags(&scenario.cluster.name, spec)
        };
        let arn = arn(scenario, if spec.ingress { "loadbalancer/app" } else { "loadbalancer/net" }, &name);
        all.entry(arn).or_insert(Balancer { name, host, tags, serves: Vec::new() }).serves.push(spec);
    }
    for name in (0..scenario.other_balancers).map(|number| format!("elsewhere-{number}")) {
        let host = format!("{name}.{}.elb.amazonaws.com", scenario.cluster.region);
        let tags = scenario.balancers.first().map(|spec| tags("elsewhere", spec)).unwrap_or_default();
        all.insert(
            arn(scenario, "loadbalancer/app", &name),
            Balancer { name, host, tags, serves: Vec::new() },
        );
    }
    all
}

pub fn answer(call: &Call, action: &str) -> Answer<String> {
    let (scenario, query) = (&call.world.scenario, &call.query);
    let all = all(scenario);
    let find = |arn: &str| {
        all.get(arn)
            .ok_or_else(|| Failure::new(400, "LoadBalancerNotFound", "One or more load balancers not found"))
    };
    let paged = |key: &str, items: Vec<Value>| -> Answer {
        let (items, marker) = page(items, query.get("Marker"), page_size(query, "PageSize", 400)?)?;
        Ok(json!({key: items, "NextMarker": marker}))
    };
    let result = match action {
        "DescribeLoadBalancers" => {
            let describe = |(arn, balancer): (&String, &Balancer)| {
                json!({
                    "LoadBalancerArn": arn,
                    "LoadBalancerName": balancer.name,
                    "DNSName": balancer.host,
                    "Type": if arn.contains("/net/") { "network" } else { "application" },
                    "State": {"Code": "active"},
                })
            };
            paged("LoadBalancers", all.iter().map(describe).collect())?
        }
        "DescribeTags" => {
            let arns = list(query, "ResourceArns.member");
            if !(1..=20).contains(&arns.len()) {
                return Err(invalid("Give from 1 to 20 resource ARNs"));
            }
            let describe = |arn: &str| {
                let tags = find(arn)?.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value}));
                Ok(json!({"ResourceArn": arn, "Tags": tags.collect::<Value>()}))
            };
            json!({"TagDescriptions": arns.into_iter().rev().map(describe).collect::<Answer>()?})
        }
        "DescribeTargetGroups" => {
            let served = match query.get("LoadBalancerArn") {
                Some(arn) => find(arn)?.serves.clone(),
                None => all.values().flat_map(|balancer| balancer.serves.clone()).collect(),
            };
            let describe = |spec: &BalancerSpec| {
                json!({
                    "TargetGroupArn": arn(scenario, "targetgroup", &spec.name),
                    "TargetGroupName": format!("k8s-{}", spec.name),
                    "TargetType": if spec.node_targets { "instance" } else { "ip" },
                })
            };
            paged("TargetGroups", served.into_iter().map(describe).collect())?
        }
        "DescribeTargetHealth" => health(call)?,
        _ => return Err(unknown_action(action)),
    };
    Ok(wrapped(action, result))
}

fn health(call: &Call) -> Answer {
    let asked = call.query.get("TargetGroupArn").unwrap_or_default();
    let mut groups = call.world.targets.iter();
    let (_, targets) = groups
        .find(|(name, _)| arn(&call.world.scenario, "targetgroup", name) == asked)
        .ok_or_else(|| Failure::new(400, "TargetGroupNotFound", "One or more target groups not found"))?;
    let describe = |(id, state): (&String, &&str)| {
        let reason = match *state {
            "initial" => Some("Elb.InitialHealthChecking"),
            "unhealthy" => Some("Target.FailedHealthChecks"),
            "draining" => Some("Target.DeregistrationInProgress"),
            _ => None,
        };
        json!({"Target": {"Id": id, "Port": 80}, "TargetHealth": {"State": state, "Reason": reason}})
    };
    Ok(json!({"TargetHealthDescriptions": targets.states.iter().map(describe).collect::<Value>()}))
}
