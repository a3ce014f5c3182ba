//! `ekslift rehearse`: the real runner against a twin of the cluster, on a clock that skips every wait.

use strum::VariantArray;
mod timings;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ekslift_core::rehearsal::{DrillFault, DrillResult, PredictedOutcome, Rehearsal, TimedOperation};
use ekslift_model::clock::Clock;
use ekslift_model::snapshot::{Kind, Snapshot};
use ekslift_model::text::{count, moment};
use ekslift_rehearsal::Stage;
use ekslift_report::{DIM, Document, Page};
use ekslift_sim::scenario::Scenario;

use super::context::{Context, Globals};
use super::exit::Outcome;
use super::flags::one_of;
use super::report::{Destination, Form};
use super::{offline, output};
use crate::{CliError, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// Rehearse on this file from `ekslift snapshot`, offline [default: take a snapshot now]
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Also practise this fault: the halt, and the way back. It can be given several times
    #[arg(long, value_name = "FAULT", value_delimiter = ',', ignore_case = true, value_parser = one_of(DrillFault::VARIANTS))]
    fault: Vec<DrillFault>,
    /// Take the timings from the run in this evidence bundle [default: this cluster's earlier runs]
    #[arg(long, value_name = "BUNDLE")]
    timings: Option<PathBuf>,
    /// Set one timing, such as pod-start=2m. The others are control-plane-update, addon-update, node-boot, drain and pod-stop
    #[arg(long, value_name = "NAME=DURATION", value_delimiter = ',', value_parser = timings::assumption)]
    assume: Vec<(TimedOperation, Duration)>,
    /// Exit 3 for these too, which would not stop a run
    #[arg(long, value_name = "WHAT", value_enum, value_delimiter = ',', ignore_case = true)]
    fail_on: Vec<FailOn>,
    /// Also write a report to this .html or .md file, or with `-` print that instead
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// The report's form [default: by the extension of FILE, and markdown for stdout]
    #[arg(long, value_enum, ignore_case = true, requires = "out")]
    format: Option<Form>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    /// A workload would have no Ready pod
    Outage,
    /// The run needs more than a pool, a quota or a subnet is known to have room for
    Limit,
    /// The run does not fit one window
    Window,
}

impl FailOn {
    /// What the user must do for the rehearsal to pass this condition. `None` if it passes already.
    fn duty(self, Rehearsal { outages, peaks, window, .. }: &Rehearsal) -> Option<String> {
        let is_unknown = peaks.addresses.is_none() || peaks.limits.iter().any(|limit| limit.fits.is_none());
        let duty = match self {
            Self::Outage if !outages.is_empty() => "`--fail-on outage`, keep a pod of each workload Ready",
            Self::Limit if peaks.exceeded().next().is_some() => {
                "`--fail-on limit`, make the room that is short"
            }
            Self::Limit if is_unknown => {
                "`--fail-on limit`, let the snapshot read instances, quotas and subnets"
            }
            Self::Window if window.as_ref().is_some_and(|window| !window.fits) => {
                "`--fail-on window`, lengthen a window"
            }
            _ => return None,
        };
        Some(format!("for {duty}"))
    }
}

pub async fn run(globals: &Globals, mut args: Args) -> Outcome {
    let destination = args.out.as_deref().map(|out| Destination::new(out, args.format)).transpose()?;
    let context = offline::SnapshotArg { snapshot: args.snapshot.clone() }.context(globals).await?;
    let pace = timings::pace(&context, &args.assume, args.timings.as_deref())?;
    let snapshot = match &context.snapshot {
        Some(snapshot) => snapshot.clone(),
        None => take_snapshot(&context).await?,
    };
    args.fault.sort();
    args.fault.dedup();

    let (playbook, versions, now) = (&context.playbook, &context.versions, Clock::system().now());
    let stage = Stage { playbook, versions, pace: &pace, now, twin: Scenario::twin(snapshot, playbook.to) };
    let (rehearsal, hops) = on_own_thread(|| Ok(stage.rehearse(&args.fault)?))?;

    if destination.as_ref().is_none_or(Destination::is_file) {
        context.format.print(&rehearsal, |page| ekslift_report::rehearsal(page, &rehearsal));
    }
    if let Some((destination, out)) = destination.zip(args.out) {
        destination.write(&Document::of_rehearsal(&rehearsal, &hops))?;
        if destination.is_file() {
            output::note(format_args!("wrote the report to {}", out.display()));
        }
    }
    Ok(conclude(&context, &rehearsal, &args.fail_on))
}

async fn take_snapshot(context: &Context) -> Result<Arc<Snapshot>, CliError> {
    let network = context.network().await?;
    let snapshot = Box::pin(ekslift_runner::capture(network, &context.playbook, &context.versions)).await?;
    let (nodes, pods) = (count(snapshot.count(Kind::Node), "node"), count(snapshot.count(Kind::Pod), "pod"));
    let taken = format!(
        "Copied {nodes} and {pods} at {}. From here on nothing leaves this process.",
        moment(snapshot.taken_at)
    );
    output::progress(Page::default().line(DIM, taken));
    offline::warn_of_gaps(&snapshot);
    Ok(Arc::new(snapshot))
}

/// Runs `rehearse` on its own thread, since one Tokio runtime cannot be started inside another.
fn on_own_thread<T: Send>(rehearse: impl FnOnce() -> Result<T, CliError> + Send) -> Result<T, CliError> {
    /// Twice the stack of a main thread, which is where `ekslift run` does the same work.
    const STACK: usize = 16 << 20;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, rehearse)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn conclude(context: &Context, rehearsal: &Rehearsal, fail_on: &[FailOn]) -> Exit {
    if rehearsal.outcome != PredictedOutcome::Finishes {
        output::next(format_args!("mend what is in the way, then `{} rehearse` again", context.ekslift));
        return Exit::Blocked;
    }
    let stuck = rehearsal.drills.iter().filter(|drill| drill.result == DrillResult::Stuck);
    let stuck = stuck.map(|drill| format!("clear the way back from `--fault {}`", drill.fault));
    let duties: Vec<_> = stuck.chain(fail_on.iter().filter_map(|on| on.duty(rehearsal))).collect();
    if !duties.is_empty() {
        output::next(format_args!("{}; then `{} rehearse` again", duties.join("; "), context.ekslift));
        return Exit::Blocked;
    }
    output::next(format_args!("`{} run` does it for real, and asks before each phase", context.ekslift));
    Exit::Done
}
