//! `ekslift rollback`

use ekslift_model::upgrade::Scope;
use strum::VariantArray;

use super::context::Globals;
use super::exit::Outcome;
use super::flags::one_of;
use super::plan::{Planned, print_dry_run};
use super::session::{conclude, in_session};

#[derive(clap::Args)]
pub struct Args {
    /// How far to go; each includes those before it [default: addons, or that of the rollback under way]
    #[arg(long, ignore_case = true, value_parser = one_of(Scope::VARIANTS))]
    scope: Option<Scope>,
    /// Show the steps, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Approve the rollback
    #[arg(short, long)]
    yes: bool,
    /// Delete unready pods on the new nodes where their PDB refuses even their eviction
    #[arg(long)]
    delete_unready_pods: bool,
    /// Take the open run from another state folder. A finished run needs no take-over
    #[arg(long)]
    take_over: bool,
}

pub async fn run(
    globals: &Globals,
    Args { scope, dry_run, yes, delete_unready_pods, take_over }: Args,
) -> Outcome {
    let context = globals.context().await?;
    if dry_run {
        let mut observer = context.observer().await?;
        let (plan, playbook) = ekslift_runner::preview_rollback(
            &mut observer,
            &context.state_dir,
            &context.playbook,
            &context.versions,
            scope,
        )
        .await?;
        return Ok(print_dry_run(&context, &Planned { plan, playbook }, "rollback"));
    }
    let network = context.network().await?;
    let run = in_session(&context, network, yes, async |session| {
        session.roll_back(scope, delete_unready_pods, take_over).await
    })
    .await?;
    conclude(&context, &run)
}
