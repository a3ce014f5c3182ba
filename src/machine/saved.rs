//! Holds a run to its saved plan.

use super::context::Context;
use super::*;
use crate::checks;
use crate::playbook::class_key;

/// `resume` rereads the playbook. One that now asks for other versions is neither obeyed nor ignored.
pub fn disagreement(cx: &Context) -> Seen<Option<Decision>> {
    if cx.run.recorded.baseline.is_none() || cx.subject().saved_hop().is_none() {
        return Ok(None);
    }
    let findings = checks::run(&[checks::AGREEMENT], &cx.subject())?;
    Ok(findings.iter().any(Finding::holds_run).then(|| preflight::blocked(&findings)))
}

/// Decides that a class is to be pinned, since `@latest` no longer gives the saved images.
pub fn keep_release(cx: &Context) -> Seen<Option<Event>> {
    let first = cx.subject().releases_to_keep()?.pop_first();
    Ok(first.map(|(class, release)| Event::ReleaseKept { class, release }))
}

/// The last guard, before any node is released onto these classes' images.
pub fn other_images(cx: &Context, classes: &[&Class]) -> Option<Stop> {
    let blocker = |class: &&Class| {
        let saved = cx.subject().saved_class(&class.name)?;
        let others = editions(class.images.iter().filter(|image| !saved.allows(image)));
        let message = format!("the plan has {}, and {} gives {others}", saved.in_words(), class.selector);
        let fix = format!(
            "make the class give the plan's images, or waive `{}:{}`; then resume",
            checks::SAVED_PLAN,
            class_key(&class.name)
        );
        (!others.is_empty()).then(|| Blocker::new(Cause::ClassImages, &class.name, message).fix(fix))
    };
    let blockers: Vec<_> = classes.iter().filter_map(blocker).collect();
    let stop = Stop::new(Reason::ImagesChanged, "a node class has other images than the saved plan");
    (!blockers.is_empty()).then(|| stop.because(blockers))
}
