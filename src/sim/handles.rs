//! For tests: looking at the world, and acting on it as somebody other than the client.
//!
//! Nothing here is logged as a request or judged by the watcher. An `id` is `namespace/name`, or the name.

#![allow(clippy::expect_used, clippy::unwrap_used, reason = "only tests call these, with names of their own")]

use ekslift_model::aws::AlarmState;
use ekslift_model::{AddonVersion, Minor};
use serde_json::{Value, json};

use super::{Change, Fault, Kind, Request, Sim, UpdateGoal};
use crate::actors::harm_detector::Harm;
use crate::actors::karpenter::Controller;
use crate::builtin::STATIC_TOKEN;
use crate::eks::Eks;
use crate::engine::Engine;
use crate::groups::{Group, GroupLaunchSpec};
use crate::history::HistoryEntry;
use crate::objects::{Verb, Write, after, keys, text};
use crate::scenario::{AddonSpec, Arch, ImageRelease};

/// A summary of one Karpenter node, for tests to assert on.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeState {
    pub name: String,
    pub claim: String,
    pub pool: String,
    pub image: String,
    pub minor: Minor,
    pub ready: bool,
    pub drifted: bool,
    /// The node has `karpenter.sh/do-not-disrupt`, whoever set it.
    pub protected: bool,
    pub cordoned: bool,
    pub deleting: bool,
    /// The keys of its taints.
    pub taints: Vec<String>,
    /// The ids of its pods, except DaemonSet pods.
    pub pods: Vec<String>,
}

/// Methods that read the simulated cluster.
impl Sim {
    /// The bearer token that never expires.
    pub const TOKEN: &str = STATIC_TOKEN;

    /// The API server's URL and the PEM of its CA, as DescribeCluster gives them.
    pub fn endpoint(&self) -> (String, String) {
        self.with(|Engine { world, .. }, _| (world.endpoint.clone(), world.authority.pem().unwrap()))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.with(|engine, _| engine.world.requests.clone())
    }

    /// The requests that asked for a change, whatever the answer.
    pub fn writes(&self) -> Vec<Request> {
        self.with(|engine, _| engine.world.requests.iter().filter(|request| request.write).cloned().collect())
    }

    pub fn history(&self) -> Vec<HistoryEntry> {
        self.with(|engine, _| engine.world.history.clone())
    }

    /// The history without its times.
    pub fn changes(&self) -> Vec<Change> {
        self.history().into_iter().map(|happening| happening.change).collect()
    }

    /// The fewest Ready pods that a Deployment or StatefulSet has had, such as `default/api`.
    pub fn fewest_ready(&self, workload: &str) -> usize {
        self.with(|engine, _| engine.world.fewest_ready[workload])
    }

    /// The fewest healthy targets that one of the scenario's balancers has had.
    pub fn fewest_healthy_targets(&self, balancer: &str) -> usize {
        self.with(|engine, _| engine.world.targets[balancer].fewest_healthy.unwrap())
    }

    /// How many Ready pods a workload has now.
    pub fn ready_pods(&self, workload: &str) -> usize {
        self.with(|Engine { cluster, .. }, _| {
            let workload =
                cluster.objects.workloads().find(|each| &*each.id == workload).expect("no such workload");
            cluster.objects.pods_of(&workload.key).iter().filter(|pod| pod.serves()).count()
        })
    }

    /// The workloads that lack Ready pods now.
    pub fn unhealthy(&self) -> Vec<String> {
        self.with(|Engine { cluster, .. }, _| {
            let short =
                cluster.objects.workloads().filter(|workload| match (workload.kind, workload.status()) {
                    (Kind::DaemonSet, status) => status["numberReady"] != status["desiredNumberScheduled"],
                    (_, status) => status["readyReplicas"].as_u64().unwrap_or(0) < workload.replicas as u64,
                });
            short.map(|workload| workload.id.to_string()).collect()
        })
    }

    /// The breaches of the safety rules so far. Each starts with its kind: `forced`, `made twice`, `two at once`,
    /// `bumped early`, `unsupported`, `outside the wave` or `not ours`.
    pub fn breaches(&self) -> Vec<String> {
        self.with(|engine, _| engine.world.watcher.breaches.clone())
    }

    /// What an injected fault has harmed, if anything, and how many steps clients have begun since.
    pub fn harm(&self) -> Option<(Harm, usize)> {
        self.with(|Engine { world, .. }, _| {
            world.witness.harm.clone().map(|harm| (harm.clone(), world.watcher.steps - harm.steps))
        })
    }

    /// The client's marks, cordons, Lease and ConfigMap that are still in the cluster.
    pub fn leftovers(&self) -> Vec<String> {
        self.with(|engine, _| engine.world.watcher.leftovers(&engine.cluster.objects))
    }

    pub fn eks(&self) -> Eks {
        self.with(|engine, _| engine.world.eks.clone())
    }

    pub fn object(&self, kind: Kind, id: &str) -> Option<Value> {
        self.with(|engine, _| engine.cluster.objects.get(kind, id).map(|object| object.to_json()))
    }

    pub fn objects(&self, kind: Kind) -> Vec<Value> {
        self.with(|engine, _| {
            engine.cluster.objects.all(kind).values().map(|object| object.to_json()).collect()
        })
    }

    /// The minor of each node with this label, by name. It finds the nodes that `nodes` leaves out:
    /// `("eks.amazonaws.com/nodegroup", "system")`, `("eks.amazonaws.com/compute-type", "fargate")`.
    pub fn minors_of(&self, label: &str, value: &str) -> Vec<Minor> {
        self.with(|engine, _| {
            let nodes = engine.cluster.objects.nodes.values().filter(|node| node.labels()[label] == value);
            nodes.filter_map(|node| node.minor).collect()
        })
    }

    /// The object to blame for a `Fault::Stuck`, once it is in force. For `Capacity` that is the first
    /// NodePool, for `Images` the first EC2NodeClass, and for `Unschedulable` the Deployment.
    pub fn obstacle(&self) -> Option<(Kind, String)> {
        self.with(|engine, _| engine.world.obstacles.first().map(|first| (first.kind, first.id.to_string())))
    }

    /// Karpenter's and Auto Mode's registered nodes, by name.
    pub fn nodes(&self) -> Vec<NodeState> {
        self.with(|Engine { cluster, .. }, _| {
            let objects = &cluster.objects;
            let states = objects.nodes.values().filter_map(|node| {
                let claim = objects.claims.get(node.claim.as_ref()?)?;
                Some(NodeState {
                    name: node.name().into(),
                    claim: claim.name().into(),
                    pool: text(&node.labels()[keys::POOL]).into(),
                    image: claim.image.clone(),
                    minor: node.minor?,
                    ready: node.ready,
                    drifted: claim.drifted,
                    protected: node.do_not_disrupt,
                    cordoned: node.cordoned,
                    deleting: node.deleting,
                    taints: node.taints.iter().map(|taint| taint.key.clone()).collect(),
                    pods: objects
                        .pods_on(&node.id)
                        .iter()
                        .filter(|pod| !pod.daemon)
                        .map(|pod| pod.id.to_string())
                        .collect(),
                })
            });
            states.collect()
        })
    }

    /// The standard x86 AMI that an alias such as `al2023@latest` gives on a minor.
    pub fn image_id(&self, alias: &str, minor: Minor) -> String {
        self.with(|engine, _| {
            engine.world.images.by_alias(alias, minor).last().expect("no such release").id.clone()
        })
    }
}

/// Methods that change the simulated cluster. A write that the API server refuses panics.
impl Sim {
    fn write(&self, write: Write) {
        self.meddle(|engine, now| engine.cluster.apply(write, now)).unwrap();
    }

    /// Stops the scenario's background activity (`life`), including changes that were already scheduled.
    pub fn end_life(&self) {
        self.meddle(|engine, _| engine.world.scenario.life = None);
    }

    pub fn inject(&self, fault: Fault) {
        self.meddle(|engine, now| engine.inject(fault, now));
    }

    /// Ends the faults that `which` picks. Crashing pods and NotReady nodes then recover.
    pub fn clear(&self, which: impl Fn(&Fault) -> bool) {
        self.meddle(|engine, _| engine.world.faults.0.retain(|fault| !which(fault)));
    }

    /// The faults that are in force, or have yet to happen.
    pub fn faults(&self) -> Vec<Fault> {
        self.with(|engine, _| engine.world.faults.0.clone())
    }

    pub fn create(&self, kind: Kind, object: Value) {
        self.write(Write::create(kind, object));
    }

    /// A JSON merge patch.
    pub fn patch(&self, kind: Kind, id: &str, patch: Value) {
        self.write(Write { kind, id: id.into(), verb: Verb::Patch(patch) });
    }

    /// A JSON merge patch of what is under `status`. The controller that keeps it may undo this.
    pub fn patch_status(&self, kind: Kind, id: &str, patch: Value) {
        self.write(Write { kind, id: id.into(), verb: Verb::PatchStatus(patch) });
    }

    /// Finalizers and grace periods apply, so deleting a Node or a NodeClaim drains the node.
    pub fn delete(&self, kind: Kind, id: &str) {
        self.write(Write { kind, id: id.into(), verb: Verb::Delete });
    }

    pub fn scale(&self, deployment: &str, replicas: usize) {
        self.patch(Kind::Deployment, deployment, json!({"spec": {"replicas": replicas}}));
    }

    /// Starts an update that keeps the add-on's other settings, and takes its usual time.
    pub fn update_addon(&self, name: &str, version: &str) {
        self.meddle(|Engine { world, .. }, now| {
            let addon = AddonSpec { version: AddonVersion::new(version), ..world.eks.addons[name].clone() };
            world.start_update(UpdateGoal::Addon(addon), Value::Null, now);
        });
    }

    /// Starts an update, which takes its usual time.
    pub fn update_control_plane(&self, to: Minor) {
        self.meddle(|Engine { world, .. }, now| {
            world.start_update(UpdateGoal::ControlPlane { from: world.eks.version, to }, Value::Null, now);
        });
    }

    /// Makes a release such as `al2023@v20261224` the newest for every minor. An EC2NodeClass on `@latest` resolves it
    /// within a minute, as if Karpenter's cache had just expired.
    pub fn publish_release(&self, alias: &str) {
        self.meddle(|engine, _| engine.world.images.publish(&ImageRelease::new(alias, 31..=37)));
    }

    /// Restarts Karpenter, which forgets its disruptions and reads the cluster's version at once.
    pub fn restart_karpenter(&self) {
        self.meddle(|Engine { world, .. }, _| world.karpenter = Controller::new(world.eks.api_server));
    }

    /// EC2 gives notice on a node's Spot instance. Karpenter drains it at once, fenced or not, and the
    /// instance ends two minutes later, drained or not.
    pub fn interrupt(&self, node: &str) {
        self.meddle(|Engine { world, cluster, .. }, now| {
            let claim = cluster
                .objects
                .nodes
                .get(node)
                .and_then(|node| node.claim.clone())
                .expect("not one of Karpenter's nodes");
            world.spot_notices.insert(claim, after(now, world.scenario.timings.spot_notice));
        });
    }

    /// Starts an update of a node group that uses EKS-optimized AMIs. The update takes its usual time.
    pub fn update_group(&self, name: &str, to: Minor) {
        self.meddle(|Engine { world, .. }, now| {
            let ami = world.images.standard(Group::FAMILY, to, Arch::Amd64).next().expect("no such release");
            let to = GroupLaunchSpec::of(ami, world.eks.groups[name].build.template_version);
            world.start_update(UpdateGoal::Group { name: name.into(), to }, Value::Null, now);
        });
    }

    pub fn set_alarm(&self, name: &str, state: AlarmState) {
        self.meddle(|engine, _| {
            let mut alarms = engine.world.scenario.alarms.iter_mut();
            alarms.find(|alarm| alarm.name == name).expect("no such alarm").state = state;
        });
    }

    /// Replaces the EKS health codes that DescribeCluster reports.
    pub fn set_health_issues(&self, codes: &[&str]) {
        let codes = codes.iter().map(|code| code.to_string()).collect();
        self.meddle(|engine, _| engine.world.scenario.cluster.health_issues = codes);
    }
}
