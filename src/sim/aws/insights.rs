//! Readiness insights. They are always fresh, where the real ones may be a day old.

use serde_json::{Value, json};

use super::{Answer, Call, epoch};
use crate::model::Minor;
use crate::sim::objects::{Objects, fingerprint, items, text};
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
    if !eks.can_roll_back(call.now) {
        return Vec::new();
    }
    let (category, minor) = ("ROLLBACK_READINESS", eks.version.previous());
    let mut insights = judge(call, category, minor);
    if call.world.scenario.has_auto_mode() {
        let problem = auto_mode_problem(call.objects);
        insights.push(Insight { name: "Auto Mode node disruption", category, minor, problem });
    }
    insights
}

fn auto_mode_problem(objects: &Objects) -> Option<String> {
    let stops_drift = |budget: &Value| {
        let covers =
            budget["reasons"].as_array().is_none_or(|reasons| reasons.iter().any(|r| r == "Drifted"));
        covers && matches!(text(&budget["nodes"]), "0" | "0%")
    };
    let mut pools = objects.pools.values().filter(|pool| pool.class.is_auto_mode());
    let closed = pools.find(|pool| items(&pool.spec()["disruption"]["budgets"]).iter().any(stops_drift));
    let held = objects.nodes.values().find(|node| node.is_auto_mode() && node.do_not_disrupt);
    let closed = closed.map(|pool| format!("The NodePool {} allows no drift.", pool.id));
    closed.or(held.map(|node| format!("The node {} has karpenter.sh/do-not-disrupt.", node.id)))
}

/// Whether the cluster's parts would do under a control plane of that minor.
fn judge(call: &Call, category: &'static str, minor: Minor) -> Vec<Insight> {
    let (scenario, addons) = (&call.world.scenario, &call.world.eks.addons);
    let skewed =
        |part: Option<Minor>| part.is_some_and(|part| part > minor || part.number() + 3 < minor.number());
    // EKS moves Auto Mode's nodes itself.
    let nodes = call.objects.nodes.values().filter(|node| skewed(node.minor) && !node.is_auto_mode()).count();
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
