//! Background activity during an upgrade: scaling, good and bad deploys, new workloads, Jobs and Spot interruptions.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Turn;
use super::containers::BROKEN_TAG;
use crate::Kind;
use crate::manifests::{application, controlled_pod};
use crate::objects::{Id, Node, Pod, Verb, Workload, Write, after, keys, text};
use crate::scenario::{LifeSpec, WorkloadKind, WorkloadSpec};
use crate::seed::SYSTEM;
use crate::world::World;

/// How many times a Job's pod fails before the Job does.
const BACKOFF_LIMIT: usize = 6;
/// The name prefix of the temporary workloads created here. No other workload is ever deleted.
const GUEST: &str = "guest";

/// The state of the cluster's background activity. It has its own random source, so a client's requests change none of
/// it.
pub struct Life {
    dice: fastrand::Rng,
    next: Option<Timestamp>,
    /// What a team will do later, such as undoing a bad deploy.
    plans: Vec<(Timestamp, Write)>,
    /// Numbers the revisions, the guests and the Jobs.
    serial: u64,
}

impl Life {
    pub fn new(seed: u64) -> Self {
        Self { dice: fastrand::Rng::with_seed(seed ^ 0x11fe), next: None, plans: Vec::new(), serial: 1 }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        self.dice.choice(choices).cloned()
    }

    /// A random delay, from `least` to `most` times the mean time between events.
    fn gaps(&mut self, spec: LifeSpec, least: f64, most: f64) -> Duration {
        spec.every.mul_f64(least + self.dice.f64() * (most - least))
    }

    fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

pub fn is_lived(world: &World) -> bool {
    world.scenario.life.is_some()
}

pub fn live(turn: &mut Turn) {
    // A zero `pod_start` means that the cluster is still being seeded.
    if turn.timings.pod_start.is_zero() {
        return;
    }
    let Some(spec) = turn.world.scenario.life else { return };
    let mut life = std::mem::replace(&mut turn.world.life, Life::new(0));
    if life.next.is_none_or(|next| next <= turn.now) {
        if life.next.is_some() {
            random_event(turn, &mut life, spec);
        }
        life.next = Some(after(turn.now, life.gaps(spec, 0.05, 1.95)));
    }
    life.next.into_iter().for_each(|next| _ = turn.reached(next));
    for (_, write) in life.plans.extract_if(.., |(due, _)| turn.reached(*due)).collect::<Vec<_>>() {
        turn.write(write);
    }
    turn.world.life = life;
}

fn random_event(turn: &mut Turn, life: &mut Life, spec: LifeSpec) -> Option<()> {
    let objects = turn.objects;
    let of_teams: Vec<_> =
        objects.deployments.values().filter(|it| it.namespace() != SYSTEM && !it.deleting).collect();
    let deployment = life.pick(&of_teams);
    match life.dice.u8(..100) {
        0..25 => scale(turn, life, deployment?),
        25..32 => {
            let deployment = deployment.filter(|it| it.replicas > 0)?;
            let replicas =
                |replicas| Write::to(deployment, Verb::Patch(json!({"spec": {"replicas": replicas}})));
            turn.write(replicas(0));
            let due = after(turn.now, life.gaps(spec, 1.0, 30.0));
            life.plans.push((due, replicas(deployment.replicas)));
        }
        32..47 => turn.write(deploy(deployment?, &format!(":1.{}", life.serial()))),
        47..53 => {
            let deployment = deployment.filter(|it| !image_of(it).ends_with(BROKEN_TAG))?;
            let tag = image_of(deployment).rsplit_once(':').map(|(_, tag)| format!(":{tag}"))?;
            turn.write(deploy(deployment, BROKEN_TAG));
            let due = after(turn.now, life.gaps(spec, 2.0, 60.0));
            life.plans.push((due, deploy(deployment, &tag)));
        }
        53..58 => create_guest(turn, life, spec),
        58..85 => {
            let jobs: Vec<_> =
                turn.world.scenario.workloads.iter().filter(|it| it.kind == WorkloadKind::Job).collect();
            let job = life.pick(&jobs)?.clone();
            let name = format!("{}-{}", job.name, 29_000_000 + life.serial());
            let pod = turn.world.generate_name(&name);
            turn.write(Write::create(Kind::Pod, controlled_pod(&job, &name, &pod)));
        }
        85..93 => {
            let of_team =
                |pod: &&std::sync::Arc<Pod>| pod.serves() && !pod.daemon && pod.namespace() != SYSTEM;
            let pod = life.pick(&objects.pods.values().filter(of_team).collect::<Vec<_>>())?;
            let lasts = humantime::format_duration(life.gaps(spec, 0.1, 0.8)).to_string();
            turn.send(pod, Verb::Patch(json!({"metadata": {"annotations": {keys::UNREADY_FOR: lasts}}})));
        }
        _ => {
            let is_spot =
                |node: &&std::sync::Arc<Node>| node.labels()[keys::CAPACITY_TYPE] == "spot" && !node.deleting;
            let claims: Vec<Id> =
                objects.nodes.values().filter(is_spot).filter_map(|node| node.claim.clone()).collect();
            turn.world
                .spot_notices
                .entry(life.pick(&claims)?)
                .or_insert(after(turn.now, turn.timings.spot_notice));
            turn.world.changes += 1;
        }
    }
    Some(())
}

/// Scales a Deployment to between half and twice its size in the scenario.
fn scale(turn: &mut Turn, life: &mut Life, deployment: &Workload) {
    let usual = turn.world.scenario.workload_named(deployment.name()).map_or(2, |spec| spec.replicas.max(1));
    let replicas = life.dice.usize(usual.div_ceil(2)..=usual * 2);
    turn.send(deployment, Verb::Patch(json!({"spec": {"replicas": replicas}})));
}

fn image_of(deployment: &Workload) -> &str {
    text(&deployment.spec()["template"]["spec"]["containers"][0]["image"])
}

fn deploy(deployment: &Workload, tag: &str) -> Write {
    let image = image_of(deployment);
    let mut containers = deployment.spec()["template"]["spec"]["containers"].clone();
    containers[0]["image"] =
        format!("{}{tag}", image.rsplit_once(':').map_or(image, |(name, _)| name)).into();
    Write::to(deployment, Verb::Patch(json!({"spec": {"template": {"spec": {"containers": containers}}}})))
}

/// Creates a workload during the run, and schedules its deletion.
fn create_guest(turn: &mut Turn, life: &mut Life, spec: LifeSpec) {
    let guest = WorkloadSpec {
        millicpu: 250,
        ..WorkloadSpec::new(&format!("{GUEST}-{}", life.serial()), life.dice.usize(1..=3))
    };
    for write in application(&guest, &json!({})) {
        let due = after(turn.now, life.gaps(spec, 5.0, 90.0));
        life.plans.push((due, Write { kind: write.kind, id: write.id.clone(), verb: Verb::Delete }));
        turn.write(write);
    }
}

/// The Job controller's part, for the scenario's own Jobs: it tries a failed pod again, and clears away old ones.
pub fn run_jobs(turn: &mut Turn) {
    let (objects, mut by_job) = (turn.objects, BTreeMap::<&str, Vec<&Pod>>::new());
    for pod in
        objects.pods.values().filter(|pod| !pod.annotations()[keys::RUNS_FOR].is_null() && !pod.deleting)
    {
        by_job.entry(text(&pod.labels()["job-name"])).or_default().push(pod);
    }
    for (job, pods) in by_job.into_iter().filter(|(_, pods)| pods.iter().all(|pod| pod.finished)) {
        let is_over =
            pods.len() > BACKOFF_LIMIT || pods.iter().any(|pod| pod.status()["phase"] == "Succeeded");
        let subject = Id::from(format!("{job}/{}", pods.len()));
        if is_over && turn.waited("history", &subject, turn.timings.job_history) {
            pods.into_iter().for_each(|pod| turn.send(pod, Verb::DeleteNow));
        } else if !is_over
            && turn.waited("back-off", &subject, turn.timings.job_backoff * (1 << (pods.len() - 1)))
        {
            let spec = turn.world.scenario.workload_named(text(&pods[0].labels()["app"])).cloned();
            let name = turn.world.generate_name(job);
            let again: Option<Value> = spec.map(|spec| controlled_pod(&spec, job, &name));
            again.into_iter().for_each(|pod| turn.write(Write::create(Kind::Pod, pod)));
        }
    }
}

pub fn has_jobs(world: &World) -> bool {
    world.scenario.workloads.iter().any(|workload| workload.kind == WorkloadKind::Job)
}
