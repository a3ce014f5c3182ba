//! Does Karpenter itself support the target? One that is too old only logs that, and drifts nodes anyway.

use super::{Check, Subject};
use crate::model::*;

pub const VERSION: Check = Check::blocking("karpenter-version", version)
    .finds("A controller that is too old for the target")
    .all_well("no Karpenter is too old for the target")
    .again_before(&[Phase::KarpenterDrift]);

fn version(subject: &Subject) -> Seen<Vec<Finding>> {
    let to = subject.playbook.to;
    let workloads = subject.seen.workloads()?.values();
    let controllers: Vec<_> =
        workloads.filter_map(|workload| Some((&workload.id.object, workload.karpenter.as_ref()?))).collect();
    if controllers.is_empty() && subject.seen.classes_in_use()?.is_empty() {
        return Ok(Vec::new());
    }
    let Some(floor) = subject.versions.minors.get(&to).map(|facts| facts.karpenter) else {
        let message = format!("the version data does not say which Karpenter {to} needs");
        return Ok(vec![Finding::unknown("karpenter", message, "add the minor through `version_data`")]);
    };
    let by_hand = format!("check that it is {floor} or later, then waive this finding");
    if controllers.is_empty() {
        let message = "there are NodePools, but no Karpenter Deployment was found";
        return Ok(vec![Finding::unknown("karpenter", message, by_hand)]);
    }
    let judge = |(object, build): (&ObjectRef, &KarpenterBuild)| match build.release {
        None => Finding::unknown(object, "neither its image tag nor its labels give a version", &by_hand),
        Some(release) if release < floor => Finding::block(
            object,
            format!("Karpenter is {release}, and {to} needs {floor}"),
            format!("upgrade Karpenter to {floor} or later first, and let any drift that causes finish"),
        ),
        Some(release) => Finding::pass(object, format!("Karpenter {release} supports {to}")),
    };
    Ok(controllers.into_iter().map(judge).collect())
}
