//! Readiness insights. They follow the cluster at once, whatever age they claim.

use ekslift_model::Minor;
use serde_json::{Value, json};

use super::{Answer, Call, Failure, epoch};
use crate::objects::{Objects, fingerprint, items, text};
use crate::scenario::InsightSpec;
use crate::world::uuid;

const OF_ADDONS: &str = "EKS add-on version compatibility";
const UPGRADE: &str = "UPGRADE_READINESS";

/// An EKS upgrade-readiness or rollback-readiness insight.
pub struct Insight {
    name: &'static str,
    category: &'static str,
    minor: Minor,
    /// The reason why the insight's status is ERROR, if it is.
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

/// The insights on whether the nodes and add-ons would work with a control plane of that minor.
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
            OF_ADDONS,
            (!unsupported.is_empty()).then(|| format!("Not compatible with {minor}: {unsupported}.")),
        ),
        (
            "Cluster health issues",
            scenario.cluster.health_issues.first().map(|code| format!("The cluster reports {code}.")),
        ),
    ];
    problems.into_iter().map(|(name, problem)| Insight { name, category, minor, problem }).collect()
}

fn summary(call: &Call, name: &str, category: &str, minor: Minor, status: &str, reason: &str) -> Value {
    let refreshed = epoch(call.now) - call.world.scenario.cluster.insights_age.as_secs_f64();
    json!({
        "id": uuid(&mut fastrand::Rng::with_seed(fingerprint(name) ^ fingerprint(category))),
        "name": name,
        "category": category,
        "kubernetesVersion": minor,
        "description": format!("Checks {name} against {minor}."),
        "lastRefreshTime": refreshed,
        "lastTransitionTime": refreshed,
        "insightStatus": {"status": status, "reason": reason},
    })
}

/// The insight about a deprecated API, which is reported for 30 days after the last call to that API.
fn of_deprecation(call: &Call, spec: &InsightSpec) -> Value {
    const MEMORY: f64 = 30.0 * 86_400.0;
    let called = epoch(call.world.started) - spec.last_called.as_secs_f64();
    let (status, reason) = match spec.removed_in > call.world.eks.version.next() {
        _ if epoch(call.now) - called > MEMORY => {
            ("PASSING", "No deprecated API usage detected within the last 30 days.")
        }
        true => ("WARNING", "Deprecated API usage detected within last 30 days."),
        false => ("ERROR", "Deprecated API usage detected within last 30 days."),
    };
    let name = format!("Deprecated APIs removed in Kubernetes v{}", spec.removed_in);
    let mut insight = summary(call, &name, UPGRADE, spec.removed_in, status, reason);
    insight["id"] = uuid(&mut fastrand::Rng::with_seed(fingerprint(&spec.api))).into();
    insight["recommendation"] = "Update manifests and API clients to use newer Kubernetes APIs.".into();
    insight["categorySpecificSummary"] = json!({"deprecationDetails": [{
        "usage": spec.api,
        "replacedWith": spec.api.replace("v1beta1", "v1"),
        "stopServingVersion": spec.removed_in,
        "clientStats": [{"userAgent": spec.caller, "numberOfRequestsLast30Days": 12, "lastRequestTime": called}],
    }]});
    insight
}

fn all(call: &Call) -> Vec<Value> {
    let (scenario, eks) = (&call.world.scenario, &call.world.eks);
    let render = |Insight { name, category, minor, problem }| {
        let (status, reason) =
            problem.as_deref().map_or(("PASSING", "No issues were found."), |why| ("ERROR", why));
        let mut insight = summary(call, name, category, minor, status, reason);
        if name == OF_ADDONS {
            let details = eks.addons.keys().map(|addon| {
                let offers = scenario.catalogue.get(addon).into_iter().flatten();
                let versions =
                    offers.filter(|offer| offer.minors.contains(&minor)).map(|offer| &offer.version);
                json!({"name": addon, "compatibleVersions": versions.collect::<Vec<_>>()})
            });
            insight["categorySpecificSummary"] =
                json!({"addonCompatibilityDetails": details.collect::<Value>()});
        }
        insight
    };
    let of_state = judge(call, UPGRADE, eks.version.next()).into_iter().chain(of_rollback(call)).map(render);
    of_state.chain(scenario.insights.iter().map(|spec| of_deprecation(call, spec))).collect()
}

pub fn list(call: &Call) -> Answer {
    let passes = |key: &str, value: &Value| {
        let wanted = items(&call.body["filter"][key]);
        wanted.is_empty() || wanted.contains(value)
    };
    let mut insights = all(call);
    insights.retain(|insight| {
        passes("categories", &insight["category"])
            && passes("kubernetesVersions", &insight["kubernetesVersion"])
            && passes("statuses", &insight["insightStatus"]["status"])
    });
    for insight in &mut insights {
        json_patch::merge(insight, &json!({"recommendation": null, "categorySpecificSummary": null}));
    }
    call.page("insights", insights)
}

pub fn describe(call: &Call) -> Answer {
    let insight = all(call).into_iter().find(|insight| insight["id"] == call.subject);
    Ok(json!({"insight": insight.ok_or_else(|| Failure::not_found("No insight found for that id."))?}))
}
