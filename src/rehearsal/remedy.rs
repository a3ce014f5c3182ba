//! Getting past a stall in the twin, as an operator would, so that the rehearsal can see what comes next.

use std::time::Duration;

use ekslift_core::rehearsal::{Stall, sandbox};
use ekslift_model::NodeClassName;
use ekslift_model::text::{some_of, span};
use ekslift_model::upgrade::{Cause, Fix};
use ekslift_playbook::{ClassAmis, LEVEL_GROUPS, VersionPolicy};
use ekslift_sim::{Remedy, Sim};

use crate::player::Player;

/// Records the stalls and, if `may_try`, clears them. Returns `false` if resuming would change nothing.
pub fn clear(player: &mut Player, mut met: Vec<Stall>, may_try: bool) -> bool {
    met.iter_mut().for_each(|stall| explain(&player.sim, stall));
    let wanted: Vec<_> = met
        .iter()
        .map(|stall| (stall.object.as_str(), if may_try { remedies(stall) } else { &[] }))
        .collect();
    let made = player.sim.apply_remedies(&wanted);
    let mut any_cleared = false;
    for (stall, remedy) in met.into_iter().zip(made) {
        let known = player.stalls.iter().position(|known| known.is_same_as(&stall));
        let cleared_by = match remedy {
            Some(remedy) => Some(in_words(remedy).into()),
            None if !may_try => None,
            None => amend_playbook(player, &stall)
                .or_else(|| lengthen_timeouts(player, &stall))
                .or_else(|| waive(player, &stall))
                .or_else(|| known.is_none().then(|| "resumed the run as it was".into())),
        };
        any_cleared |= cleared_by.is_some();
        match known {
            Some(place) => player.stalls[place].cleared_by = cleared_by,
            None => player.stalls.push(Stall { cleared_by, ..stall }),
        }
    }
    any_cleared
}

/// Names the pods that keep Karpenter from choosing a node. A real run can only guess at them, but the twin knows.
fn explain(sim: &Sim, stall: &mut Stall) {
    let stranded =
        if stall.cause == Some(Cause::NotChosen) { sim.stranded_on(&stall.object) } else { Vec::new() };
    if !stranded.is_empty() {
        let pods = some_of(stranded);
        stall.message =
            format!("Karpenter does not choose it, since no other node, old or new, could take {pods}");
        let fix = "ease that pod's requests or placement rules, or give a pool the instance types, zones or limits for it";
        stall.fix = Some(fix.into());
    }
}

/// The remedies to try for a stall, mildest first.
fn remedies(stall: &Stall) -> &'static [Remedy] {
    use Remedy::*;
    match (stall.check.as_deref(), stall.cause) {
        (Some("pdb-blocks-eviction" | "pdb-overlap"), _) | (_, Some(Cause::Pdb)) => {
            &[LoosenPdb, DeletePdb, DeleteSparePdbs]
        }
        (Some("do-not-disrupt"), _) | (_, Some(Cause::DoNotDisrupt)) => &[Unprotect],
        (Some("node-expiry"), _) => &[Unprotect, DropFinalizers],
        (Some("nodepool-headroom"), _) | (_, Some(Cause::PoolLimits)) => &[LiftLimits],
        (Some("drift-budget"), _) | (_, Some(Cause::Budget)) => &[OpenBudget, DrainUnreadyNodes],
        (Some("node-health"), _) | (_, Some(Cause::NodeNotReady | Cause::NotDrifted)) => &[DrainNode],
        (Some("admission-webhooks"), _) | (_, Some(Cause::Webhook)) => &[RemoveWebhook],
        (Some("workload-storage"), _)
        | (_, Some(Cause::Unschedulable | Cause::Surge | Cause::Pod | Cause::Workload)) => &[RemoveWorkload],
        (Some("karpenter-health" | "addon-health"), _)
        | (_, Some(Cause::ClassNotReady | Cause::KarpenterDown)) => &[Heal],
        (_, Some(Cause::NotChosen)) => &[LiftLimits, RemoveStranded, DrainNode],
        (_, Some(Cause::Volume)) => &[DetachVolume],
        (_, Some(Cause::Finalizer)) => &[DropFinalizers],
        _ => &[],
    }
}

/// Completes "the rehearsal ...".
fn in_words(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::LoosenPdb => "gave the PDB `maxUnavailable: 1`",
        Remedy::DeletePdb => "deleted the PDB",
        Remedy::DeleteSparePdbs => "deleted all but one of the PDBs",
        Remedy::Unprotect => "took `do-not-disrupt` off",
        Remedy::LiftLimits => "lifted the pool's limits",
        Remedy::OpenBudget => "gave the pool a budget of 10%",
        Remedy::DrainNode => "deleted the node's claim",
        Remedy::DrainUnreadyNodes => "deleted the claims of the NotReady nodes",
        Remedy::RemoveWorkload => "removed the workload",
        Remedy::RemoveStranded => "removed that pod's workload",
        Remedy::DetachVolume => "detached the volume",
        Remedy::DropFinalizers => "removed the finalizer",
        Remedy::Heal => "made it healthy",
        Remedy::RemoveWebhook => "removed the webhook",
    }
}

/// For the findings whose fix is in the playbook, and which a waiver would only turn into a stall.
fn amend_playbook(Player { playbook, sim, .. }: &mut Player, stall: &Stall) -> Option<String> {
    let name = stall.object.as_str();
    match stall.check.as_deref()? {
        "node-image" => {
            let alias = format!("{}@latest", sim.image_family(name)?);
            let amis = ClassAmis::Alias(alias.clone());
            playbook.hops.values_mut().for_each(|hop| _ = hop.classes.remove(name));
            let before = playbook.nodes.classes.insert(NodeClassName::new(name), amis.clone());
            (before != Some(amis)).then(|| format!("gave the class `{alias}`"))
        }
        "addon-compatibility" => {
            let pins = playbook.settings.addons.get_mut(name).map(|addon| &mut addon.version).into_iter();
            let pins = pins.chain(playbook.hops.values_mut().filter_map(|hop| hop.addons.get_mut(name)));
            let dropped = pins.map(std::mem::take).filter(|pin| *pin != VersionPolicy::Default).count();
            (dropped > 0).then(|| "took the default version".into())
        }
        "version-skew" if stall.fix.as_ref().and_then(Fix::playbook_key) == Some(LEVEL_GROUPS) => {
            let is_new = !std::mem::replace(&mut playbook.nodes.level_groups, true);
            is_new.then(|| "set `nodes.level_groups`".into())
        }
        _ => None,
    }
}

/// Lengthens the timeouts, for a stall in which nothing blocked the run and it only timed out.
fn lengthen_timeouts(player: &mut Player, stall: &Stall) -> Option<String> {
    const STALL: Duration = Duration::from_mins(30);
    const UPDATE: Duration = Duration::from_hours(3);
    let timing = &mut player.playbook.timing;
    let was_slow =
        matches!(stall.cause, None | Some(Cause::Replacement | Cause::Disruption | Cause::ClassImages));
    (was_slow && (timing.stall < STALL || timing.update < UPDATE)).then(|| {
        (timing.stall, timing.update) = (timing.stall.max(STALL), timing.update.max(UPDATE));
        format!(
            "gave it a `timing.stall` of {} and a `timing.update` of {}",
            span(timing.stall),
            span(timing.update)
        )
    })
}

fn waive(player: &mut Player, stall: &Stall) -> Option<String> {
    let check = stall.check.as_deref().or((stall.cause == Some(Cause::Gate)).then_some("gates"))?;
    let (waivers, waiver) = (&mut player.playbook.waivers, sandbox::waiver(check, &stall.object));
    (!waivers.contains(&waiver)).then(|| {
        waivers.push(waiver);
        "waived it".into()
    })
}
