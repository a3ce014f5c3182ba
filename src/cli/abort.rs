//! `ekslift abort`

use super::context::Globals;
use super::exit::Outcome;
use super::session::{conclude, in_session};

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(globals: &Globals, Args { yes }: Args) -> Outcome {
    let context = globals.context().await?;
    let run =
        in_session(&context, context.network().await?, yes, async |session| session.abort().await).await?;
    conclude(&context, &run)
}
