//! Does each Service and Ingress have its balancer, with targets that can take a rotation?

use core::net::IpAddr;
use std::collections::{BTreeMap, BTreeSet};

use super::drains::Drains;
use super::{Check, Subject};
use crate::model::*;

pub const LOAD_BALANCERS: Check = Check::advising("load-balancers", load_balancers)
    .finds(
        "A Service or Ingress whose address is not that of its tagged balancer; unhealthy targets; \
         `externalTrafficPolicy: Local` with nodes as targets; pods on a managed group whose roll can outrun the health \
         checks. Classic balancers are not read",
    )
    .all_well("no Service or Ingress has a load balancer of AWS's");

fn load_balancers(subject: &Subject) -> Seen<Vec<Finding>> {
    let seen = subject.seen;
    let exposed = Exposed::with_targets(seen, Exposed::all(seen)?)?;
    let (mut findings, mut judged, mut healthy) = (Vec::new(), BTreeSet::new(), 0);
    let is_rolled = |(pod, node): &(&Pod, &Node)| {
        node.kind == NodeKind::ManagedGroup && pod.moves() && !pod.has_target_gate
    };
    let drains = (!exposed.is_empty()).then(|| Drains::of(subject)).transpose()?;
    let rolled = drains.iter().flat_map(Drains::pods).filter(is_rolled);
    let rolled: Vec<_> = rolled.filter_map(|(pod, node)| Some((pod.address?, node))).collect();
    // Services come first, so an ingress controller's balancer is judged as its Service's.
    for (Exposed { entrance, balancer }, groups) in exposed {
        findings.extend(broken_link(entrance, balancer));
        if balancer.is_none_or(|balancer| !judged.insert(&balancer.arn)) {
            continue;
        }
        healthy += groups.iter().map(TargetGroup::healthy).sum::<usize>();
        let hosts =
            match local_service(subject, entrance)?.filter(|_| groups.iter().any(|group| group.of_nodes)) {
                Some(service) => Some(service.hosts(seen)?),
                None => None,
            };
        findings.extend(groups.iter().filter_map(|group| unhealthy(entrance, group, hosts.as_deref())));
        findings.extend(outrun(&rolled, entrance, groups));
        findings.extend(hosts.and_then(|hosts| only_local(subject, entrance, &hosts)));
    }
    for entrance in seen.entrances()?.into_iter().filter(|entrance| entrance.is_classic()) {
        match local_service(subject, entrance)? {
            Some(service) => findings.extend(only_local(subject, entrance, &service.hosts(seen)?)),
            None => findings
                .push(Finding::pass(&entrance.id, "its balancer is a Classic one, which is not checked")),
        }
    }
    if !judged.is_empty() && findings.iter().all(|finding| finding.status == Verdict::Pass) {
        let message =
            format!("{} with {}", count(judged.len(), "balancer"), count(healthy, "healthy target"));
        findings.insert(0, Finding::pass(&subject.playbook.cluster.name, message));
    }
    Ok(findings)
}

fn local_service<'a>(subject: &Subject<'a>, entrance: &Entrance) -> Seen<Option<&'a Service>> {
    let service = subject.seen.services()?.get(&entrance.id);
    Ok(service.filter(|service| entrance.kind == EntranceKind::Service && service.local_traffic))
}

fn broken_link(entrance: &Entrance, balancer: Option<&Balancer>) -> Option<Finding> {
    let kind = entrance.kind;
    let (message, label) = match (&entrance.address, balancer) {
        (None, None) => {
            (format!("this {kind} has no address, and no balancer is tagged for it"), "no balancer")
        }
        (Some(address), None) => (
            format!("this {kind} has the address {address}, but no balancer has that name or its tags"),
            "no balancer",
        ),
        (address, Some(balancer)) if address.as_ref() != Some(&balancer.host) => {
            let has =
                address.as_ref().map_or("no address".into(), |address| format!("the address {address}"));
            (
                format!("this {kind} has {has}, but the balancer tagged for it is {}", balancer.host),
                "stale address",
            )
        }
        (_, Some(balancer)) if balancer.stack.is_none() => (
            format!("the balancer of this {kind}, {}, is not tagged as this cluster's", balancer.name),
            "untagged balancer",
        ),
        (_, Some(balancer)) if balancer.state != "active" => (
            format!("the balancer of this {kind}, {}, is {}", balancer.name, balancer.state),
            "balancer not active",
        ),
        _ => return None,
    };
    let fix = format!(
        "new pods and nodes become targets only while its controller keeps it; see {}",
        entrance.describe_command()
    );
    Some(Finding::warn(&entrance.id, message, fix).like(label, kind.as_str()))
}

/// Under the `Local` policy only the `hosts` of the pods are meant to be healthy.
fn unhealthy(entrance: &Entrance, group: &TargetGroup, hosts: Option<&[&Node]>) -> Option<Finding> {
    let should_answer = |target: &&Target| {
        hosts.is_none_or(|hosts| hosts.iter().any(|node| node.instance_id() == Some(&target.id)))
    };
    let failing: Vec<_> = group.in_state(TargetState::Unhealthy).filter(should_answer).collect();
    let describe = |target: &&Target| {
        format!("{} ({})", target.id, target.reason.as_deref().unwrap_or("no reason given"))
    };
    let (name, healthy) = (&group.name, group.healthy());
    let message = match failing.len() {
        0 if healthy > 0 || group.in_state(TargetState::Unavailable).next().is_some() => return None,
        0 => format!("target group {name} has no healthy target"),
        number => format!(
            "target group {name} has {healthy} healthy and {}: {}",
            count(number, "unhealthy target"),
            some_of(failing.iter().map(describe))
        ),
    };
    let fix = "mend them first, since a drain takes healthy targets away too";
    Some(Finding::warn(&entrance.id, message, fix).like("unhealthy targets", "target group"))
}

/// EKS goes on to a group's next node once the evicted pods are Ready. Only a readiness gate makes that wait
/// for the balancer, and ekslift cannot pace the roll.
fn outrun(rolled: &[(IpAddr, &Node)], entrance: &Entrance, groups: &[TargetGroup]) -> Option<Finding> {
    for group in groups.iter().filter(|group| !group.of_nodes && !rolled.is_empty()) {
        let addresses: BTreeSet<IpAddr> = group.healthy_addresses().collect();
        let hosts: BTreeMap<_, _> =
            rolled.iter().filter(|(address, _)| addresses.contains(address)).copied().collect();
        if hosts.len() * 2 > addresses.len() {
            let names: BTreeSet<_> = hosts.values().filter_map(|node| node.node_group.as_ref()).collect();
            let message = format!(
                "{} of the {} healthy targets of {} are on the managed group {}, whose roll can take them faster than \
                 their successors pass the health checks",
                hosts.len(),
                addresses.len(),
                group.name,
                all_of(names)
            );
            let fix = format!(
                "give its pods a readiness gate and a PDB: label {} with `elbv2.k8s.aws/pod-readiness-gate-inject=enabled`, and restart them",
                entrance.id.namespace
            );
            return Some(
                Finding::warn(&entrance.id, message, fix)
                    .like("a roll can outrun its health checks", entrance.kind.as_str()),
            );
        }
    }
    None
}

fn only_local(subject: &Subject, entrance: &Entrance, hosts: &[&Node]) -> Option<Finding> {
    let due: Vec<_> =
        hosts.iter().filter(|node| subject.is_due(node) && node.kind.owners_task().is_none()).collect();
    let pacing = match () {
        () if due.is_empty() => return None,
        () if hosts.len() == 1 => "traffic stops until its replacement is healthy",
        () if entrance.is_classic() || !due.iter().all(|node| node.kind.drifts()) => {
            "nothing waits for a new target to be healthy before the next node goes"
        }
        () => "each wave waits for the last one's new targets to be healthy",
    };
    let message = format!(
        "with `externalTrafficPolicy: Local` it is served by only {} ({}), and a PDB does not wait for the balancer; {pacing}",
        count(hosts.len(), "node"),
        some_of(hosts.iter().map(|node| &node.name))
    );
    let fix = "use IP targets with pod readiness gates, or `externalTrafficPolicy: Cluster`";
    Some(Finding::warn(&entrance.id, message, fix).like("local traffic on node targets", "service"))
}
