//! `ekslift verify`

use ekslift_report::{DIM, Page};
use ekslift_runner::Verification;

use super::context::Globals;
use super::exit::Outcome;
use super::findings::{Listing, print_findings, verdict};
use super::output;

pub async fn run(globals: &Globals) -> Outcome {
    let context = globals.context().await?;
    let (last, observer) = (context.last_run()?, context.observer().await?);
    let Verification { findings, rollback, is_compared } =
        ekslift_runner::verify(observer, last.as_ref(), &context.versions).await?;
    if let Some(scope) = rollback {
        let note = format!(
            "The last run's rollback goes as far as its {}, so that is what is verified.",
            scope.in_words()
        );
        output::progress(Page::default().line(DIM, note));
    }
    if !is_compared && rollback.is_none() {
        let note = "No run that this state folder or the cluster knows of has changed it, so it is judged as it stands, with nothing to compare it to.";
        output::progress(Page::default().line(DIM, note));
    }
    print_findings(
        &context,
        context.playbook.whole_upgrade(),
        &findings,
        Listing::Summed { whole_by: "--output json" },
    );
    Ok(verdict(&context, &findings, "verify"))
}
