//! Builds a `Proof` from a verified run: the versions and AMIs that can be promoted to another cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use ekslift_core::history::RunHistory;
use ekslift_core::journal::{Event, Outcome, Record};
use ekslift_core::machine::Run;
use ekslift_model::text::some_of;
use ekslift_model::upgrade::{EksChange, InputError, Proof, Verdict};
use ekslift_model::{AddonName, AddonVersion, Digest};

use super::Refusal;
use super::verify::verify;

/// Verifies the bundle at `path`, and returns the proof in it.
pub fn proof_at(path: &Path) -> Result<Proof, InputError> {
    let export = "put the bundle there; `evidence export` makes it, with the other cluster's playbook";
    let unreadable = |why: String| InputError::new(format!("cannot read {}: {why}", path.display()), export);
    // Check the file's type before opening it, since opening a pipe would hang the run.
    let metadata = std::fs::metadata(path).map_err(|error| unreadable(error.kind().to_string()))?;
    if !metadata.is_file() {
        return Err(unreadable("it is not a plain file".into()));
    }
    let file = File::open(path).map_err(|error| unreadable(error.kind().to_string()))?;
    match verify(file, metadata.len()) {
        Ok(verified) => proof(&verified.run_history, Some(verified.digest)),
        Err(Refusal::FailedChecks(errors)) => {
            Err(InputError::new(format!("it does not verify: {}", some_of(errors)), export))
        }
        Err(Refusal::Newer { why, .. }) => {
            Err(InputError::new(why, "use the ekslift that wrote it, or a newer one"))
        }
    }
}

/// `digest` identifies the bundle that the run history came from, if it came from one.
pub fn proof(
    RunHistory { run, records, status, undone_by, .. }: &RunHistory,
    digest: Option<Digest>,
) -> Result<Proof, InputError> {
    let cluster = &run.playbook.cluster.name;
    let input_error =
        |what: &str, fix: String| InputError::new(format!("run {} of {cluster} {what}", run.id), fix);
    // The fixes name no command, because the operator would run it against this cluster and not the source cluster.
    let again = format!("take {cluster} through a run that ends done, and use that one");
    if run.is_rolling_back() {
        return Err(input_error("was rolled back", again));
    }
    if let Some(later) = undone_by {
        return Err(input_error(&format!("was rolled back, in run {later}"), again));
    }
    if run.lifecycle.outcome() != Some(Outcome::Done) {
        let fix = if run.is_closed() {
            again
        } else {
            format!(
                "finish the run on {cluster} first; or choose an earlier one, with `--run` here or at the export"
            )
        };
        return Err(input_error(&format!("is not done and verified: it is {}", status.state), fix));
    }
    let verified = records.iter().rev().find_map(|record| match &record.event {
        Event::Verified { findings, .. } => Some((record.at, findings)),
        _ => None,
    });
    // Only the run's own verification records an inventory. A later verification, added by repeating `ekslift run`,
    // only says whether the cluster still passes.
    let after = records.iter().rev().find_map(|record| match &record.event {
        Event::Verified { inventory, .. } => inventory.as_deref(),
        _ => None,
    });
    let Some((verified_at, findings)) = verified else {
        return Err(input_error("has no verification in this journal", again));
    };
    if let Some(failed) = findings.iter().find(|finding| finding.blocks_run()) {
        return Err(input_error(
            &format!("did not pass its verification: {}: {}", failed.object, failed.message),
            again,
        ));
    }
    let Some((before, after)) = run.recorded.inventory.as_deref().zip(after) else {
        let fix = format!("a run on {cluster} from an empty state folder changes nothing, and records them");
        return Err(input_error("did not record its versions and images", fix));
    };
    let waived = findings.iter().filter(|finding| finding.status == Verdict::Waived);
    let mut before = before.clone();
    // A second attempt's inventory has add-ons that the first attempt had already updated, so use their original
    // versions.
    before.addons.extend(run.recorded.addon_origins.clone());
    Ok(Proof {
        run: run.id.clone(),
        cluster: cluster.clone(),
        identity: run.identity.clone(),
        from: run.playbook.from,
        to: run.playbook.to,
        verified_at,
        digest,
        passed: addon_versions_run(run, records, [&before.addons, &after.addons]),
        before,
        after: after.clone(),
        excused: waived.map(|finding| format!("{}:{}", finding.check, finding.object)).collect(),
    })
}

/// Every version that each add-on is known to have been on during the run.
fn addon_versions_run(
    run: &Run,
    records: &[Record],
    ends: [&BTreeMap<AddonName, AddonVersion>; 2],
) -> BTreeMap<AddonName, BTreeSet<AddonVersion>> {
    // An update can settle after it has failed, so its target may never have run. Only its starting version is certain.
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
