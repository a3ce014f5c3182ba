//! Text for the versions and AMIs that a saved plan fixes, and for those that a promotion would pin.

use ekslift_model::aws::GroupAmi;
use ekslift_model::text::{all_of, moment};
use ekslift_model::upgrade::{Proof, SavedPlan};
use ekslift_playbook::{Playbook, addon_key, class_key, group_key};

use super::{BOLD, PLAIN, Page};
use crate::findings::findings;
use crate::promotion::Promotion;

pub fn saved_plan(page: &mut Page, plan: &SavedPlan) {
    for hop in &plan.hops {
        let addons = hop.addons.iter().map(|(name, addon)| {
            let stops: Vec<_> = addon.steps().collect();
            let version = match stops.split_last() {
                None => format!("{}, as now", addon.from),
                Some((target, [])) => target.to_string(),
                Some((target, via)) => format!("{target} via {}", all_of(via)),
            };
            [addon_key(name), version]
        });
        let classes = hop.classes.iter().map(|(name, class)| {
            let amis = match class.pinned() {
                _ if class.images.is_empty() => "nothing: it has no image to hold to".into(),
                Some(pin) => format!("{pin}; if {} moves on, the run pins the class", class.selector),
                None => class.in_words(),
            };
            [class_key(name), amis]
        });
        let groups = hop.groups.iter().map(|(name, ami)| match ami {
            GroupAmi::Eks { release: None, .. } => {
                [group_key(name), "nothing: it gets the newest release".into()]
            }
            exact => [group_key(name), exact.to_string()],
        });
        page.end();
        page.table("  ", [&format!("ON {}", hop.to), "HELD TO"], addons.chain(classes).chain(groups));
    }
}

pub fn promotion(page: &mut Page, proof: &Proof, playbook: &Playbook, promotion: &Promotion) {
    let (source, target) = (&proof.cluster, &playbook.cluster.name);
    page.put(BOLD, format_args!("{source} to {target}")).line(
        PLAIN,
        format_args!(
            ": run {} went from {} to {}, and was verified at {}",
            proof.run,
            proof.from,
            proof.to,
            moment(proof.verified_at)
        ),
    );
    page.end().line(BOLD, "How they differ");
    if promotion.differences.is_empty() {
        page.line(PLAIN, "  in nothing that is compared");
    } else {
        let cell = |fact: &Option<String>| fact.clone().unwrap_or("-".into());
        let rows =
            promotion.differences.iter().map(|it| [it.what.clone(), cell(&it.source), cell(&it.target)]);
        page.table("  ", ["", &format!("{source}, before its run"), &format!("{target}, now")], rows);
    }
    if !promotion.pins.is_empty() {
        page.end().line(BOLD, format_args!("Pins for {}", proof.to));
        let terms = playbook.hop(proof.from, proof.to).terms();
        let was = |key: &String| terms.get(key).cloned().unwrap_or("-".into());
        let rows = promotion.pins.iter().map(|pin| [pin.key(), pin.value(), was(&pin.key())]);
        page.table("  ", ["", "proven", "in the playbook"], rows);
    }
    if !promotion.findings.is_empty() {
        page.end().line(BOLD, "What does not carry over");
        findings(page, "  ", &promotion.findings, false);
    }
}
