//! Holds a run to its saved plan.

use ekslift_model::ReadResult;
use ekslift_model::aws::editions;
use ekslift_model::k8s::Ec2NodeClass;
use ekslift_model::upgrade::{Blocker, Cause, Finding};
use ekslift_playbook::class_key;

use super::Decision;
use super::context::Context;
use super::phases::preflight;
use crate::checks;
use crate::journal::{Event, Reason, Stop};
use crate::target::SAVED_PLAN;

/// Blocks the run if the playbook, which `resume` rereads, now asks for other versions than the saved plan.
pub fn disagreement(cx: &Context) -> ReadResult<Option<Decision>> {
    if cx.run.recorded.baseline.is_none() || cx.desired().saved_hop().is_none() {
        return Ok(None);
    }
    let findings = checks::run(&[checks::AGREEMENT], &cx.desired())?;
    Ok(findings.iter().any(Finding::blocks_run).then(|| preflight::blocked(&findings)))
}

/// Decides to pin an EC2NodeClass, if `@latest` no longer gives the saved plan's AMIs.
pub fn keep_release(cx: &Context) -> ReadResult<Option<Event>> {
    let first = cx.desired().releases_to_keep()?.pop_first();
    Ok(first.map(|(class, release)| Event::ReleaseKept { class, release }))
}

/// Halts if an EC2NodeClass resolves to AMIs outside the saved plan. It is the last check before the first wave.
pub fn other_amis(cx: &Context, classes: &[&Ec2NodeClass]) -> Option<Stop> {
    let blocker = |class: &&Ec2NodeClass| {
        let saved = cx.desired().saved_class(&class.name)?;
        let others = editions(class.images.iter().filter(|ami| !saved.allows(ami)));
        let message = format!("the plan has {}, and {} gives {others}", saved.in_words(), class.selector);
        let fix = format!(
            "make the class give the plan's images, or waive `{}:{}`; then resume",
            SAVED_PLAN,
            class_key(&class.name)
        );
        (!others.is_empty()).then(|| Blocker::new(Cause::ClassImages, &class.name, message).fix(fix))
    };
    let blockers: Vec<_> = classes.iter().filter_map(blocker).collect();
    let stop = Stop::new(Reason::ImagesChanged, "a node class has other images than the saved plan");
    (!blockers.is_empty()).then(|| stop.because(blockers))
}
