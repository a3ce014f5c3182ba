//! Opens the record that `history`, `report` and `evidence` read.

use ekslift_core::machine::Run;
use ekslift_model::clock::Clock;
use ekslift_model::upgrade::Fix;
use ekslift_runner::{Archive, StoreFolder, identity_of};

use super::context::{Context, Globals};
use super::locate::Ask;
use crate::{CliError, Exit};

/// The context for these commands. The state store is laid out by the cluster's identity, so with one they ask EKS.
pub async fn context(globals: &Globals, is_local: bool) -> Result<Context, CliError> {
    let mut loaded = globals.load_playbook()?;
    loaded.playbook.state_store.take_if(|_| is_local);
    let ask = if loaded.playbook.state_store.is_some() { Ask::Briefly } else { Ask::IfInDoubt };
    globals.context_of(loaded, ask).await
}

/// The state directory's runs, with those in the playbook's `state_store`.
pub async fn open(context: &Context) -> Result<Archive, CliError> {
    let dir = context.state_dir.clone();
    let Some(bucket) = context.bucket().await? else { return Ok(Archive { dir, store: None }) };
    let cluster = &context.playbook.cluster;
    let identity = context.live.as_ref().map(|(identity, _)| identity.clone()).or_else(|| identity_of(&dir));
    let store = match (identity, cluster.region.as_ref().zip(cluster.account.as_ref())) {
        (Some(identity), _) => StoreFolder::of(bucket, &identity).await,
        (None, Some((region, account))) => {
            StoreFolder::newest(bucket, &format!("{}.{region}.{account}", cluster.name)).await
        }
        (None, None) => {
            let hint =
                "set `cluster.region` and `cluster.account` in the playbook, or renew your AWS credentials";
            return Err(CliError::new(
                Exit::BadInput,
                "EKS did not say which cluster's runs to look for",
                hint,
            ));
        }
    };
    let mut store = store.map_err(|failure| {
        let (message, hint) =
            (format!("the state store cannot be read: {failure}"), Fix::from(failure.fix()));
        CliError::new(
            CliError::from(failure).exit,
            message,
            hint + "; `--local` reads this state folder alone",
        )
    })?;
    // This is how a copy catches up once its run is over. An identity that may only read leaves it as it is.
    _ = store.fill_from(&dir).await;
    Ok(Archive { dir, store: Some(store) })
}

/// Whether a runner is at work on the run: here, or for a record from the state store, anywhere.
pub async fn has_runner(context: &Context, run: &Run) -> bool {
    let is_last_here = || context.state_dir.runs().is_ok_and(|runs| runs.last() == Some(&run.id));
    if context.state_dir.runner_alive() && is_last_here() {
        return true;
    }
    if context.playbook.state_store.is_none() || !run.is_going() {
        return false;
    }
    let open = context.read_cluster().await.ok().and_then(|cluster| cluster.open);
    open.is_some_and(|open| open.summary.id == run.id && open.has_runner(Clock::system().now()))
}
