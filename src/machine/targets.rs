//! A moved pod is Ready before its balancer sends it traffic, and a PDB knows only the first.

use super::context::Context;
use super::{Decision, Reason};
use crate::checks::PERMISSIONS;
use crate::model::*;

/// Holds the next wave while it could take the nodes that a `Local` Service's traffic still depends on.
pub fn await_healthy(cx: &Context, outdated: &[&Member]) -> Seen<Option<Decision>> {
    let services = match Exposed::local(cx.seen) {
        Err(Gap::Failed(failure)) if cx.is_waived(PERMISSIONS.id, &failure.call) => return Ok(None),
        services => services?,
    };
    let is_outdated = |node: &Node| outdated.iter().any(|member| member.node.name == node.name);
    let has_moved = |pod: &Pod| pod.born.is_some_and(|born| born > cx.run.started_at);
    let mut blockers = Vec::new();
    for (service, groups) in services {
        let endpoints = service.endpoints(cx.seen)?;
        for group in groups.iter().filter(|group| group.of_nodes) {
            let state = |node: &Node| group.target_of(node).map(|target| target.state);
            let is_healthy = |node: &Node| state(node) == Some(TargetState::Healthy);
            // Otherwise no wave can make it worse.
            if !endpoints.iter().any(|(_, node)| is_outdated(node) && is_healthy(node)) {
                continue;
            }
            let moved: Vec<_> = endpoints.iter().filter(|(pod, _)| has_moved(pod)).collect();
            // The controller may leave a node out on purpose, which is no harm while others take its place.
            let any_healthy = moved.iter().any(|(_, node)| is_healthy(node));
            for (pod, node) in moved.into_iter().filter(|(_, node)| !is_healthy(node)) {
                let state = match state(node) {
                    None if any_healthy => continue,
                    None => "not registered",
                    Some(state) => state.as_str(),
                };
                let message = format!(
                    "{} is Ready, but its node is {state} in target group {}",
                    pod.id.name, group.name
                );
                let fix = "check the Load Balancer Controller's log, and that the new nodes' security group lets the health check in";
                blockers.push(Blocker::new(Cause::Target, &service.id, message).at(pod).fix(fix));
            }
        }
    }
    if blockers.is_empty() {
        return Ok(None);
    }
    cx.hold("the balancers' new targets to be healthy", blockers, Reason::Failed).map(Some)
}
