//! For a rehearsal: measures the simulated cluster, and applies remedies to what blocks a run.

use ekslift_model::upgrade::Metering;
use jiff::Timestamp;

use super::{Remedy, Sim};
use crate::actors::karpenter;
use crate::actors::meter::Meter;
use crate::engine::Engine;
use crate::objects::text;
use crate::remedy;

impl Sim {
    /// Acts as somebody other than the client: nothing is logged as a request, or judged by the watcher.
    pub(super) fn meddle<T>(&self, change: impl FnOnce(&mut Engine, Timestamp) -> T) -> T {
        self.with(|engine, now| {
            let result = change(engine, now);
            engine.world.changes += 1;
            engine.settle(now);
            result
        })
    }

    /// An EC2NodeClass's AMI family, as an alias spells it.
    pub fn image_family(&self, class: &str) -> Option<String> {
        self.with(|engine, _| {
            let class = engine.cluster.objects.classes.get(class)?;
            let of_alias = class.alias().and_then(|alias| alias.split('@').next());
            let family = of_alias.unwrap_or(text(&class.spec()["amiFamily"])).to_ascii_lowercase();
            Some(family).filter(|family| !matches!(family.as_str(), "" | "custom"))
        })
    }

    /// The pods of a node that fit on no other node, whether it exists or Karpenter could launch it.
    pub fn stranded_on(&self, node: &str) -> Vec<String> {
        self.with(|Engine { world, cluster, .. }, now| {
            let stranded = karpenter::stranded_on(node, &cluster.objects, world, now);
            stranded.iter().map(ToString::to_string).collect()
        })
    }

    pub fn start_metering(&self) {
        self.meddle(|Engine { world, cluster, .. }, _| {
            world.meter = Some(Meter::start(&world.instances, &cluster.objects));
        });
    }

    /// What has been measured since `start_metering`.
    pub fn metering(&self) -> Metering {
        self.with(|engine, _| engine.world.meter.as_ref().map(|it| it.metering.clone()).unwrap_or_default())
    }

    /// For each object, applies the first of its remedies that changes anything, and returns which that was. All are
    /// chosen before any is applied, so that objects with the same cause get the same remedy.
    pub fn apply_remedies(&self, wanted: &[(&str, &[Remedy])]) -> Vec<Option<Remedy>> {
        self.meddle(|Engine { world, cluster, .. }, now| {
            let (mut made, mut writes) = (Vec::new(), Vec::new());
            for (object, remedies) in wanted {
                let chosen = remedies.iter().find_map(|remedy| {
                    Some((*remedy, remedy::writes(*remedy, object, &cluster.objects, world, now)?))
                });
                made.push(chosen.as_ref().map(|(remedy, _)| *remedy));
                writes.extend(chosen.into_iter().flat_map(|(_, writes)| writes));
            }
            // A refusal only means that an earlier write has done the same.
            writes.into_iter().for_each(|write| drop(cluster.apply(write, now)));
            made
        })
    }
}
