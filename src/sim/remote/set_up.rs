//! Creates the scenario's objects, and waits for the real controllers to make a healthy cluster of them.

use std::time::Duration;

use super::error::CallError;
use super::{Remote, RemoteError};
use crate::actors::Actor;
use crate::engine::Engine;
use crate::objects::{Objects, Pdb, Taint, Workload, Write, keys};
use crate::scenario::Timings;
use crate::{Kind, seed};

/// How long set-up waits for any one thing before it fails.
const PATIENCE: Duration = Duration::from_mins(1);

impl Remote {
    pub(super) async fn set_up(&self) -> Result<(), RemoteError> {
        let (timings, faults) = self.sim.with(|Engine { world, .. }, _| {
            let (timings, none) = (world.scenario.timings, Duration::ZERO);
            // Until their workloads come the nodes are empty, and consolidation would remove them.
            let validation = Duration::from_hours(24);
            world.scenario.timings = Timings { boot: none, pod_start: none, validation, ..timings };
            (timings, world.scenario.faults.clone())
        });
        let stages: [fn(&mut Engine) -> Vec<Write>; 3] = [
            |engine| seed::infrastructure(&mut engine.world),
            |engine| seed::claims(&mut engine.world, &engine.cluster.objects),
            |engine| seed::workloads(&engine.world),
        ];
        let mut cast = self.cast();
        for stage in stages {
            for write in self.sim.with(|engine, _| stage(engine)) {
                self.create(&write).await?;
            }
            self.play_until_up(&mut cast).await?;
        }
        self.sim.with(|engine, now| {
            engine.world.scenario.timings = timings;
            engine.world.history.clear();
            faults.into_iter().for_each(|fault| engine.inject(fault, now));
        });
        Ok(())
    }

    async fn create(&self, write: &Write) -> Result<(), RemoteError> {
        match self.apply(write).await {
            Err(CallError::Refused { code: 409, .. }) if write.kind == Kind::Namespace => Ok(()),
            Err(source) => {
                Err(RemoteError::NotCreated { kind: write.kind.name(), id: write.id.to_string(), source })
            }
            Ok(()) => Ok(()),
        }
    }

    async fn play_until_up(&self, cast: &mut [Actor]) -> Result<(), RemoteError> {
        let (mut last, mut since) = (String::new(), self.clock.elapsed());
        while let Some(awaited) = self.sim.with(|engine, _| awaited(engine)) {
            if awaited != last {
                (last, since) = (awaited, self.clock.elapsed());
            } else if self.clock.elapsed() > since + PATIENCE {
                return Err(RemoteError::NeverUp(awaited));
            }
            self.play_round(cast).await;
        }
        Ok(())
    }
}

/// The first thing that is not as it would be in a cluster at rest.
fn awaited(Engine { world, cluster, .. }: &Engine) -> Option<String> {
    let objects = &cluster.objects;
    let is_up = |name| objects.nodes.get(name).is_some_and(|node| node.ready);
    // A real Karpenter is started only afterwards, so nothing that needs it can be awaited.
    let simulated = !world.scenario.real_karpenter;
    if let Some(pool) = objects.pools.values().find(|pool| simulated && pool.status().is_null()) {
        return Some(format!("the NodePool {} has no status", pool.id));
    }
    if let Some(class) = objects.classes.values().find(|class| simulated && class.status().is_null()) {
        return Some(format!("the EC2NodeClass {} has no status", class.id));
    }
    if let Some(instance) = world.instances.values().find(|instance| !is_up(&instance.node)) {
        return Some(format!("the node {} is not Ready", instance.node));
    }
    if let Some(claim) = objects.claims.values().find(|claim| !claim.initialized) {
        return Some(format!("the NodeClaim {} is not initialized", claim.id));
    }
    if let Some((workload, ready)) = objects
        .workloads()
        .filter(|workload| simulated || runs_on_hosts(workload))
        .find_map(|workload| Some((workload, shortfall(workload)?)))
    {
        return Some(format!("the {} {} has {ready} pods Ready", workload.kind.name(), workload.id));
    }
    let uncounted = objects.pdbs.values().find(|pdb| !has_counted(pdb, objects));
    uncounted.map(|pdb| format!("the PodDisruptionBudget {} has not counted its pods", pdb.id))
}

fn runs_on_hosts(workload: &Workload) -> bool {
    workload.needs.tolerates(&Taint::new(keys::CRITICAL_ONLY, "NoSchedule"))
}

/// How many pods are Ready, such as `2 of 3`, or `None` once the controller reports that all are.
fn shortfall(workload: &Workload) -> Option<String> {
    let count = |name| workload.status()[name].as_u64().unwrap_or_default();
    let (ready, wanted) = match workload.kind {
        Kind::DaemonSet => (count("numberReady"), count("desiredNumberScheduled")),
        _ => (count("readyReplicas"), workload.replicas as u64),
    };
    (count("observedGeneration") == 0 || ready < wanted).then(|| format!("{ready} of {wanted}"))
}

fn has_counted(pdb: &Pdb, objects: &Objects) -> bool {
    let healthy = objects.pods_under(pdb).iter().filter(|pod| pod.serves()).count();
    pdb.status()["observedGeneration"] == pdb.generation && pdb.status()["currentHealthy"] == healthy
}
