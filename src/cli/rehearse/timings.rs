//! Where a rehearsal's timings come from: the command line, a bundle, or the cluster's earlier runs.

use std::path::Path;
use std::time::Duration;

use crate::cli::context::Context;
use crate::cli::exit::{Exit, Fault};
use crate::cli::{bundle, output};
use crate::model::all_of;
use crate::rehearsal::{LONGEST_TIMING, Pace, Paced};

/// Older runs say less of today's cluster, and each is read whole.
const MOST_RUNS: usize = 10;

pub fn assumption(text: &str) -> Result<(Paced, Duration), String> {
    let (name, time) = text.split_once('=').ok_or("give a name and a duration, such as pod-start=2m")?;
    let name = Paced::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(name.trim()));
    let name = name.ok_or_else(|| format!("the timings are {}", all_of(Paced::ALL)))?;
    let time = humantime::parse_duration(time.trim()).ok().filter(|time| *time <= LONGEST_TIMING);
    Ok((name, time.ok_or("give a duration such as 45s or 2m, of up to 6h")?))
}

pub fn pace(context: &Context, assumed: &[(Paced, Duration)], bundle: Option<&Path>) -> Result<Pace, Fault> {
    let mut pace = Pace::default();
    assumed.iter().rev().for_each(|(name, time)| pace.assume(*name, *time, "--assume"));
    if let Some(path) = bundle {
        let dossier = bundle::open(path)
            .map_err(|mut fault| {
                // 3 would read as a stall.
                fault.exit = Exit::BadInput;
                fault
            })?
            .dossier;
        let source = format!("run {} of {}", dossier.run.id, dossier.status.cluster);
        if !pace.learn(&dossier.records, |digest| dossier.read(digest), &source) {
            let message = format!("{source}, in {}, timed no update, boot or drain", path.display());
            return Err(Fault::new(Exit::BadInput, message, "give the bundle of a run that got further"));
        }
    }
    // A damaged journal must not keep anyone from rehearsing.
    let runs = context.folder.runs().inspect_err(|error| output::note(error)).unwrap_or_default();
    for id in runs.iter().rev().take(MOST_RUNS) {
        match context.records(id) {
            Ok(records) => {
                pace.learn(&records, |digest| context.folder.evidence(digest).ok(), &format!("run {id}"));
            }
            Err(fault) => output::note(format_args!("run {id} gives no timings: {}", fault.message)),
        }
    }
    Ok(pace)
}
