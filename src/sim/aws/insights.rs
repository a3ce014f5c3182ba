//! Readiness insights. They are always fresh, where the real ones may be a day old.

use serde_json::json;

use super::{Answer, Call, epoch};
use crate::model::Minor;
use crate::sim::objects::{fingerprint, items, text};
use crate::sim::world::uuid;

pub struct Insight {
    name: &'static str,
    category: &'static str,
    minor: Minor,
    /// Makes it an ERROR.
    pub problem: Option<String>,
}

/// Empty outside the seven days after an upgrade.
pub fn of_rollback(call: &Call) -> Vec<Insight> {
    let eks = &call.world.eks;
    if eks.can_roll_back(call.now) {
        judge(call, "ROLLBACK_READINESS", eks.version.previous())
    } else {
        Vec::new()
    }
}

/// Whether the cluster's parts would do under a control plane of that minor.
fn judge(call: &Call, category: &'static str, minor: Minor) -> Vec<Insight> {
    let (scenario, addons) = (&call.world.scenario, &call.world.eks.addons);
    let skewed =
        |part: Option<Minor>| part.is_some_and(|part| part > minor || part.number() + 3 < minor.number());
    let nodes = call.objects.nodes.values().filter(|node| skewed(node.minor)).count();
    let proxy = addons.get("kube-proxy").filter(|proxy| skewed(Minor::of_release(proxy.version.as_str())));
    let unsupported = addons.values().filter(|addon| !scenario.supports(&addon.name, &addon.version, minor));
    let unsupported = unsupported.map(|addon| addon.name.as_str()).collect::<Vec<_>>().join(", ");
    let problems = [
        (
            "Kubelet version skew",
            (nodes > 0).then(|| format!("{nodes} nodes have a kubelet that {minor} does not support.")),
        ),
        (
            "kube-proxy version skew",
            proxy.map(|proxy| format!("{minor} does not support kube-proxy {}.", proxy.version)),
        ),
        (
            "EKS add-on version compatibility",
            (!unsupported.is_empty()).then(|| format!("Not compatible with {minor}: {unsupported}.")),
        ),
        (
            "Cluster health issues",
            scenario.cluster.health_issues.first().map(|code| format!("The cluster reports {code}.")),
        ),
    ];
    problems.into_iter().map(|(name, problem)| Insight { name, category, minor, problem }).collect()
}

pub fn list(call: &Call) -> Answer {
    let passes = |key: &str, value: &str| {
        let wanted = items(&call.body["filter"][key]);
        wanted.is_empty() || wanted.iter().any(|wanted| text(wanted) == value)
    };
    let mut insights = Vec::new();
    let of_upgrade = judge(call, "UPGRADE_READINESS", call.world.eks.version.next());
    for Insight { name, category, minor, problem } in of_upgrade.into_iter().chain(of_rollback(call)) {
        let status = if problem.is_some() { "ERROR" } else { "PASSING" };
        if passes("categories", category)
            && passes("kubernetesVersions", &minor.to_string())
            && passes("statuses", status)
        {
            insights.push(json!({
                "id": uuid(&mut fastrand::Rng::with_seed(fingerprint(name) ^ fingerprint(category))),
                "name": name,
                "category": category,
                "kubernetesVersion": minor,
                "description": format!("Checks {name} against {minor}."),
                "lastRefreshTime": epoch(call.now),
                "lastTransitionTime": epoch(call.now),
                "insightStatus": {
                    "status": status,
                    "reason": problem.as_deref().unwrap_or("No issues were found."),
                },
            }));
        }
    }
    call.page("insights", insights)
}
