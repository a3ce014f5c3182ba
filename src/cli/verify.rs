//! `ekslift verify`

use super::check::{print_findings, verdict};
use super::context::Globals;
use super::exit::Outcome;
use crate::checks;

pub async fn run(globals: &Globals) -> Outcome {
    let context = globals.strict_context()?;
    let findings =
        context.judge(|run| run.recorded.clone(), |subject| checks::run(checks::OUTCOME, subject)).await?;
    print_findings(&context, &findings, false);
    Ok(verdict(&context, &findings, "verify"))
}
