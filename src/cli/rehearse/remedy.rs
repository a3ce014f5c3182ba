//! Getting past a stall in the twin, as an operator would, so that the rehearsal can see what comes next.

use std::time::Duration;

use super::player::Player;
use crate::model::{Cause, ClassName, some_of, span};
use crate::playbook::{ClassImages, VersionPolicy};
use crate::rehearsal::{Stall, understudy};
use crate::sim::{Mend, Sim};

/// Notes the stalls and, if it `may_try`, clears them. `false` if resuming would change nothing.
pub fn clear(player: &mut Player, mut met: Vec<Stall>, may_try: bool) -> bool {
    met.iter_mut().for_each(|stall| explain(&player.sim, stall));
    let wanted: Vec<_> =
        met.iter().map(|stall| (stall.object.as_str(), if may_try { mends(stall) } else { &[] })).collect();
    let made = player.sim.mend(&wanted);
    let mut any_cleared = false;
    for (stall, mend) in met.into_iter().zip(made) {
        let known = player.stalls.iter().position(|known| known.is_same_as(&stall));
        let cleared_by = match mend {
            Some(mend) => Some(in_words(mend).into()),
            None if !may_try => None,
            None => amend_playbook(player, &stall)
                .or_else(|| be_patient(player, &stall))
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

/// A real run can only guess why Karpenter passes a node over. The twin knows.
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

/// Mildest first.
fn mends(stall: &Stall) -> &'static [Mend] {
    use Mend::*;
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
fn in_words(mend: Mend) -> &'static str {
    match mend {
        Mend::LoosenPdb => "gave the PDB `maxUnavailable: 1`",
        Mend::DeletePdb => "deleted the PDB",
        Mend::DeleteSparePdbs => "deleted all but one of the PDBs",
        Mend::Unprotect => "took `do-not-disrupt` off",
        Mend::LiftLimits => "lifted the pool's limits",
        Mend::OpenBudget => "gave the pool a budget of 10%",
        Mend::DrainNode => "deleted the node's claim",
        Mend::DrainUnreadyNodes => "deleted the claims of the NotReady nodes",
        Mend::RemoveWorkload => "removed the workload",
        Mend::RemoveStranded => "removed that pod's workload",
        Mend::DetachVolume => "detached the volume",
        Mend::DropFinalizers => "removed the finalizer",
        Mend::Heal => "made it healthy",
        Mend::RemoveWebhook => "removed the webhook",
    }
}

/// For the findings whose fix is in the playbook, and which a waiver would only turn into a stall.
fn amend_playbook(Player { playbook, sim, .. }: &mut Player, stall: &Stall) -> Option<String> {
    let name = stall.object.as_str();
    match stall.check.as_deref()? {
        "node-image" => {
            let alias = format!("{}@latest", sim.image_family(name)?);
            let images = ClassImages::Alias(alias.clone());
            playbook.hops.values_mut().for_each(|hop| _ = hop.classes.remove(name));
            let before = playbook.nodes.classes.insert(ClassName::new(name), images.clone());
            (before != Some(images)).then(|| format!("gave the class `{alias}`"))
        }
        "addon-compatibility" => {
            let pins = playbook.addons.get_mut(name).map(|addon| &mut addon.version).into_iter();
            let pins = pins.chain(playbook.hops.values_mut().filter_map(|hop| hop.addons.get_mut(name)));
            let dropped = pins.map(std::mem::take).filter(|pin| *pin != VersionPolicy::Default).count();
            (dropped > 0).then(|| "took the default version".into())
        }
        "version-skew" if stall.fix.as_ref().is_some_and(|fix| fix.contains("level_groups")) => {
            let is_new = !std::mem::replace(&mut playbook.nodes.level_groups, true);
            is_new.then(|| "set `nodes.level_groups`".into())
        }
        _ => None,
    }
}

/// Where nothing was in the way, and the run only tired of waiting.
fn be_patient(player: &mut Player, stall: &Stall) -> Option<String> {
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
    let (waivers, waiver) = (&mut player.playbook.waivers, understudy::waiver(check, &stall.object));
    (!waivers.contains(&waiver)).then(|| {
        waivers.push(waiver);
        "waived it".into()
    })
}
