//! The status of PodDisruptionBudgets.

use super::report;
use crate::Kind;
use crate::actors::Turn;
use crate::objects::{Amount, Owner};

pub fn count(turn: &mut Turn) {
    let objects = turn.objects;
    let touched = turn.edited(Kind::Pdb).zip(turn.edits(Kind::Pod)).map(|(mut pdbs, edits)| {
        pdbs.extend(edits.flat_map(|edit| edit.pdbs.iter().cloned()));
        pdbs
    });
    turn.each(&objects.pdbs, touched, |turn, pdb| {
        let (mut pods, mut healthy, mut owners) = (0, 0, Vec::<&Owner>::new());
        for pod in objects.pods_under(pdb) {
            pods += 1;
            healthy += usize::from(pod.serves());
            if let Some(owner) = pod.owner.as_ref().filter(|owner| !owners.contains(owner)) {
                owners.push(owner);
            }
        }
        // A PDB that needs its owner's scale allows no disruption if the owner has no `scale` subresource. In a twin,
        // the only sign of such an operator is that the real controller reported `expectedPods: 0`.
        let was_uncounted = turn.world.scenario.twin_of.is_some() && pdb.status()["expectedPods"] == 0;
        let scales = owners
            .iter()
            .map(|owner| if was_uncounted && owner.0 == Kind::Pod { None } else { objects.scale_of(owner) });
        let scale = scales.sum::<Option<usize>>().unwrap_or_default();
        let (expected, desired) =
            match ["minAvailable", "maxUnavailable"].map(|key| Amount::read(&pdb.spec()[key])) {
                [Some(Amount::Count(count)), _] => (pods, count as usize),
                [Some(share), _] => (scale, share.rounded_up(scale)),
                [None, Some(amount)] => (scale, scale.saturating_sub(amount.rounded_up(scale))),
                [None, None] => (0, 0),
            };
        let allowed = if expected == 0 { 0 } else { healthy.saturating_sub(desired) };
        let counts = [
            ("expectedPods", expected),
            ("desiredHealthy", desired),
            ("currentHealthy", healthy),
            ("disruptionsAllowed", allowed),
        ];
        report(turn, pdb, &counts);
    });
}
