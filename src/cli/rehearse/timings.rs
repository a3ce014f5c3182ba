//! Where a rehearsal's timings come from: the command line, a bundle, or the cluster's earlier runs.
use std::path::Path;
use std::time::Duration;

use ekslift_core::journal::Record;
use ekslift_core::rehearsal::{LONGEST_TIMING, TimedOperation, TwinTimings};
use ekslift_model::text::all_of;
use strum::IntoEnumIterator;

use crate::cli::context::Context;
use crate::cli::{bundle, output};
use crate::{CliError, Exit};

/// How many recent runs give timings. Older runs say less about today's cluster, and each journal is read in full.
const MOST_RUNS: usize = 10;

pub fn assumption(text: &str) -> Result<(TimedOperation, Duration), String> {
    let (name, time) = text.split_once('=').ok_or("give a name and a duration, such as pod-start=2m")?;
    let name = TimedOperation::iter().find(|known| known.into_str().eq_ignore_ascii_case(name.trim()));
    let name = name.ok_or_else(|| format!("the timings are {}", all_of(TimedOperation::iter())))?;
    let time = humantime::parse_duration(time.trim()).ok().filter(|time| *time <= LONGEST_TIMING);
    Ok((name, time.ok_or("give a duration such as 45s or 2m, of up to 6h")?))
}

pub fn pace(
    context: &Context,
    assumed: &[(TimedOperation, Duration)],
    bundle: Option<&Path>,
) -> Result<TwinTimings, CliError> {
    let mut pace = TwinTimings::default();
    assumed.iter().rev().for_each(|(name, time)| pace.assume(*name, *time, "--assume"));
    if let Some(path) = bundle {
        let run_history = bundle::open(path)
            .map_err(|mut error| {
                // Exit code 3 would be mistaken for a stall in the rehearsal.
                error.exit = Exit::BadInput;
                error
            })?
            .run_history;
        let source = format!("run {} of {}", run_history.run.id, run_history.status.cluster);
        if !pace.learn(&run_history.records, |digest| run_history.read(digest), &source) {
            let message = format!("{source}, in {}, timed no update, boot or drain", path.display());
            return Err(CliError::new(Exit::BadInput, message, "give the bundle of a run that got further"));
        }
    }
    // A damaged journal must not keep anyone from rehearsing.
    let runs = context.state_dir.runs().inspect_err(|error| output::note(error)).unwrap_or_default();
    for id in runs.iter().rev().take(MOST_RUNS) {
        match context.state_dir.records::<Record>(id) {
            Ok(records) => {
                pace.learn(&records, |digest| context.state_dir.evidence(digest).ok(), &format!("run {id}"));
            }
            Err(error) => output::note(format_args!("run {id} gives no timings: {error}")),
        }
    }
    Ok(pace)
}
