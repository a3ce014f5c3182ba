//! Gives the actors their turns, and carries their writes to the real server.

use std::time::Duration;

use super::Remote;
use super::error::CallError;
use crate::actors::Actor;
use crate::objects::{Verb, Write, text};
use crate::{Change, actors};

/// The longest sleep, and so how late the actors may hear of a call to AWS. An idle round costs little.
const TICK: Duration = Duration::from_millis(20);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

impl Remote {
    /// Never ends.
    pub(super) async fn run_actors(self) {
        let mut cast = self.cast();
        loop {
            self.play_round(&mut cast).await;
        }
    }

    pub(super) fn cast(&self) -> Vec<Actor> {
        self.sim.with(|engine, _| actors::cast(&engine.world.scenario))
    }

    /// Gives each actor a turn, and if none wrote, waits for something to happen.
    pub(super) async fn play_round(&self, cast: &mut [Actor]) {
        let (mut news, mut wrote) = (self.mirror.subscribe(), false);
        for actor in &mut *cast {
            let writes =
                self.sim.with(|engine, now| actor.take_turn(&mut engine.world, &engine.cluster.objects, now));
            let mut failed = false;
            for write in writes {
                match self.apply(&write).await {
                    Ok(()) => wrote = true,
                    // Somebody else got there first, or a PDB said no.
                    Err(CallError::Refused { code: 404 | 409 | 429, .. }) => actor.force_next_turn(),
                    Err(error) => {
                        tracing::warn!(kind = write.kind.name(), id = &*write.id, %error, "an actor's write failed");
                        failed = true;
                    }
                }
            }
            if failed {
                actor.force_next_turn();
                self.clock.sleep(PAUSE_AFTER_ERROR).await;
            }
        }

        let version = self.sim.with(|engine, now| {
            engine.settle(now);
            engine.world.eks.api_server
        });
        self.version.send_if_modified(|known| std::mem::replace(known, version) != version);
        if !wrote {
            let now = self.clock.now();
            let waits = cast.iter().filter_map(Actor::next_wake).map(|wake| wake.duration_since(now));
            let wait = waits.map(|wait| wait.try_into().unwrap_or_default()).fold(TICK, Duration::min);
            let _ = self.clock.within(wait, news.changed()).await;
        }
    }

    /// Returns once the mirror shows the write, so that no actor asks for it twice.
    pub(super) async fn apply(&self, write: &Write) -> Result<(), CallError> {
        let before = self.mirror.get(write.kind, &write.id);
        let reply = self.server.apply(write).await?;
        match write.verb {
            Verb::Bind(_) => self.mirror.await_binding(&write.id).await,
            _ => self.mirror.catch_up(write.kind, &write.id, &reply).await,
        }
        if let (Verb::Evict, Some(pod)) = (&write.verb, before) {
            let (pod, node) = (pod.id.to_string(), text(&pod.spec()["nodeName"]).into());
            self.sim.with(|engine, now| {
                engine.world.record(now, Change::Evicted { pod, node, by_client: false })
            });
        }
        Ok(())
    }
}
