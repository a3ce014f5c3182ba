//! What a run's journal proves to another cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use super::{Refusal, verify};
use crate::machine::{Event, Outcome, Record, Run};
use crate::model::*;
use crate::report::Dossier;

/// The proof in the bundle at `path`, once that has been verified.
pub fn proof_at(path: &Path) -> Result<Proof, Unfit> {
    let export = "put the bundle there; `evidence export` makes it, with the other cluster's playbook";
    let unfit = |message: String, fix: &str| Unfit { message, fix: fix.into() };
    let unreadable = |why: String| unfit(format!("cannot read {}: {why}", path.display()), export);
    // Asked first, since opening a pipe would hang a run.
    let metadata = std::fs::metadata(path).map_err(|error| unreadable(error.kind().to_string()))?;
    if !metadata.is_file() {
        return Err(unreadable("it is not a plain file".into()));
    }
    let file = File::open(path).map_err(|error| unreadable(error.kind().to_string()))?;
    match verify(file, metadata.len()) {
        Ok(verified) => proof(&verified.dossier, Some(verified.digest)),
        Err(Refusal::Flawed(flaws)) => Err(unfit(format!("it does not verify: {}", some_of(flaws)), export)),
        Err(Refusal::Newer { why, .. }) => Err(unfit(why, "use the ekslift that wrote it, or a newer one")),
    }
}

/// `digest` is that of the bundle which the dossier came from.
pub fn proof(
    Dossier { run, records, status, undone_by, .. }: &Dossier,
    digest: Option<Digest>,
) -> Result<Proof, Unfit> {
    let cluster = &run.playbook.cluster.name;
    let unfit =
        |what: &str, fix: String| Unfit { message: format!("run {} of {cluster} {what}", run.id), fix };
    // No fix names a command, which would be aimed at the wrong cluster.
    let again = format!("take {cluster} through a run that ends done, and use that one");
    if run.rollback.is_some() {
        return Err(unfit("was rolled back", again));
    }
    if let Some(later) = undone_by {
        return Err(unfit(&format!("was rolled back, in run {later}"), again));
    }
    if run.outcome != Some(Outcome::Done) {
        let fix = if run.is_closed() {
            again
        } else {
            format!(
                "finish the run on {cluster} first; or choose an earlier one, with `--run` here or at the export"
            )
        };
        return Err(unfit(&format!("is not done and verified: it is {}", status.state), fix));
    }
    let verified = records.iter().rev().find_map(|record| match &record.event {
        Event::Verified { findings, .. } => Some((record.at, findings)),
        _ => None,
    });
    // Only the run's own verification takes stock. One that a repeated `run` adds says whether it still holds.
    let after = records.iter().rev().find_map(|record| match &record.event {
        Event::Verified { inventory, .. } => inventory.as_deref(),
        _ => None,
    });
    let Some((verified_at, findings)) = verified else {
        return Err(unfit("has no verification in this journal", again));
    };
    if let Some(failed) = findings.iter().find(|finding| finding.holds_run()) {
        return Err(unfit(
            &format!("did not pass its verification: {}: {}", failed.object, failed.message),
            again,
        ));
    }
    let Some((before, after)) = run.recorded.inventory.as_deref().zip(after) else {
        let fix = format!("a run on {cluster} from an empty state folder changes nothing, and records them");
        return Err(unfit("did not record its versions and images", fix));
    };
    let waived = findings.iter().filter(|finding| finding.status == Verdict::Waived);
    let mut before = before.clone();
    // A second attempt began where the first had left off.
    before.addons.extend(run.recorded.addon_origins.clone());
    Ok(Proof {
        run: run.id.clone(),
        cluster: cluster.clone(),
        identity: run.identity.clone(),
        from: run.playbook.from,
        to: run.playbook.to,
        verified_at,
        digest,
        passed: passed(run, records, [&before.addons, &after.addons]),
        before,
        after: after.clone(),
        excused: waived.map(|finding| format!("{}:{}", finding.check, finding.object)).collect(),
    })
}

fn passed(
    run: &Run,
    records: &[Record],
    ends: [&BTreeMap<AddonName, AddonVersion>; 2],
) -> BTreeMap<AddonName, BTreeSet<AddonVersion>> {
    // An update may settle after it has failed, so only the version that the next one leaves is sure.
    let left = records.iter().filter_map(|record| match &record.event {
        Event::UpdateSettled { change: EksChange::Addon { name, from, .. } } => Some((name, from)),
        _ => None,
    });
    let mut passed: BTreeMap<AddonName, BTreeSet<AddonVersion>> = BTreeMap::new();
    for (name, version) in ends.into_iter().flatten().chain(&run.recorded.addon_bridges).chain(left) {
        passed.entry(name.clone()).or_default().insert(version.clone());
    }
    passed
}
