//! For a rehearsal: measuring the world, and mending it.

use jiff::Timestamp;

use super::Sim;
use super::actors::karpenter;
use super::actors::meter::Meter;
use super::engine::Engine;
use super::mending::{self, Mend};
use super::objects::text;
use crate::model::Metering;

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

    /// The family of a class's images, as an alias spells it.
    pub fn image_family(&self, class: &str) -> Option<String> {
        self.with(|engine, _| {
            let class = engine.cluster.objects.classes.get(class)?;
            let of_alias = class.alias().and_then(|alias| alias.split('@').next());
            let family = of_alias.unwrap_or(text(&class.spec()["amiFamily"])).to_ascii_lowercase();
            Some(family).filter(|family| !matches!(family.as_str(), "" | "custom"))
        })
    }

    /// The pods of a node that fit on no other, nor on any that Karpenter could launch.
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

    /// For each object, makes the first of its mends that changes anything, and says which that was.
    /// All are chosen before any is made, so that objects with one cause get one mend.
    pub fn mend(&self, wanted: &[(&str, &[Mend])]) -> Vec<Option<Mend>> {
        self.meddle(|Engine { world, cluster, .. }, now| {
            let (mut made, mut writes) = (Vec::new(), Vec::new());
            for (object, mends) in wanted {
                let chosen = mends.iter().find_map(|mend| {
                    Some((*mend, mending::writes(*mend, object, &cluster.objects, world, now)?))
                });
                made.push(chosen.as_ref().map(|(mend, _)| *mend));
                writes.extend(chosen.into_iter().flat_map(|(_, writes)| writes));
            }
            // A refusal only means that an earlier write has done the same.
            writes.into_iter().for_each(|write| drop(cluster.apply(write, now)));
            made
        })
    }
}
