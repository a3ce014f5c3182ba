//! `--snapshot`: a command's context with a file in place of the cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ekslift_adapters::snapshot;
use ekslift_adapters::snapshot::SnapshotError;
use ekslift_model::Minor;
use ekslift_model::clock::Clock;
use ekslift_model::snapshot::Snapshot;
use ekslift_model::text::{all_of, count, moment, span};
use ekslift_model::upgrade::Fix;
use ekslift_playbook::{ClassAmis, GroupTarget, Loaded, Playbook, VersionData};
use ekslift_rehearsal::in_process;
use ekslift_runner::{Directories, Network};
use ekslift_sim::Dropped;

use super::context::{Context, Globals};
use super::output;
use crate::{CliError, Exit};

#[derive(clap::Args)]
pub struct SnapshotArg {
    /// Judge this file from `ekslift snapshot`, offline, in place of the live cluster
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,
}

impl SnapshotArg {
    pub async fn context(&self, globals: &Globals) -> Result<Context, CliError> {
        match &self.snapshot {
            Some(path) => open(globals, path).await,
            None => globals.context().await,
        }
    }
}

impl From<SnapshotError> for CliError {
    fn from(error: SnapshotError) -> Self {
        Self::new(Exit::BadInput, &error, error.hint())
    }
}

pub async fn open(globals: &Globals, path: &Path) -> Result<Context, CliError> {
    let snapshot = snapshot::load(path)?;
    let loaded = match globals.has_playbook() {
        true => globals.load_playbook()?,
        false => Loaded { playbook: default_playbook(&snapshot), versions: VersionData::built_in() },
    };
    refuse_mismatch(&snapshot, &loaded.playbook, path)?;
    introduce(&snapshot);
    if !globals.has_playbook() {
        output::note(format_args!(
            "there is no playbook here, so this is for a default one, to {}",
            loaded.playbook.to
        ));
    }
    let (root, Loaded { playbook, versions }) = (globals.state_root()?, loaded);
    let state_dir = Directories::in_root(&root, &playbook.cluster).of(&snapshot.facts.cluster.identity)?;
    let context = Context::new(playbook, versions, state_dir, globals.output);
    Ok(Context { snapshot: Some(Arc::new(snapshot)), ekslift: globals.invocation(), ..context }
        .with_waivers())
}

/// The next minor, or the running one if the snapshot was taken part way through an upgrade to it.
pub fn default_target(snapshot: &Snapshot) -> Minor {
    let running = snapshot.facts.cluster.version;
    snapshot.facts.to.clamp(running, running.next())
}

fn default_playbook(snapshot: &Snapshot) -> Playbook {
    let cluster = &snapshot.facts.cluster;
    let mut playbook = Playbook::minimal(cluster.name.clone(), default_target(snapshot));
    playbook.cluster.region = Some(snapshot.region().into());
    if let Some(pins) = snapshot.facts.pins.get(&playbook.to) {
        let aliases =
            pins.aliases.iter().map(|(class, alias)| (class.clone(), ClassAmis::Alias(alias.clone())));
        let ids = pins.ami_ids.iter().map(|(class, ids)| (class.clone(), ClassAmis::AmiIds(ids.clone())));
        playbook.nodes.classes = aliases.chain(ids).collect();
        playbook.nodes.groups = (pins.template_versions.iter())
            .map(|(group, version)| (group.clone(), GroupTarget::LaunchTemplateVersion(version.clone())))
            .collect();
    }
    playbook
}

fn refuse_mismatch(snapshot: &Snapshot, playbook: &Playbook, path: &Path) -> Result<(), CliError> {
    let (found, wanted, path) = (&snapshot.facts.cluster, &playbook.cluster, path.display());
    for (key, wanted, found) in [
        ("cluster", Some(&*wanted.name), &*found.name),
        ("region", wanted.region.as_deref(), snapshot.region()),
        ("account", wanted.account.as_deref(), found.identity.account()),
    ] {
        if let Some(wanted) = wanted.filter(|wanted| *wanted != found) {
            let hint = match snapshot.anonymized {
                true => {
                    "its names are made up; give the command in a folder with no playbook, and it uses a default one"
                }
                false => "name that cluster's playbook with `-f`, or take a snapshot of this one",
            };
            let message = format!("the playbook is for {key} {wanted}, but {path} is of {key} {found}");
            return Err(CliError::new(Exit::BadInput, message, hint));
        }
    }
    let last = *snapshot.facts.minors.end();
    if playbook.to > last {
        let message = format!(
            "the playbook goes to {}, but {path} has add-ons and images only up to {last}",
            playbook.to
        );
        let hint = "take another with " + Fix::ekslift("snapshot --out FILE");
        return Err(CliError::new(Exit::BadInput, message, hint));
    }
    Ok(())
}

/// Prints the snapshot's age, and what could not be read when it was taken.
pub fn introduce(snapshot: &Snapshot) {
    let age: Duration =
        Clock::system().now().duration_since(snapshot.taken_at).try_into().unwrap_or_default();
    output::note(format_args!(
        "this is {} as it was at {}, {} ago{}",
        snapshot.facts.cluster.name,
        moment(snapshot.taken_at),
        span(age.max(Duration::from_secs(1))),
        if snapshot.anonymized { ", with made-up names" } else { "" }
    ));
    warn_of_gaps(snapshot);
}

pub fn warn_of_gaps(snapshot: &Snapshot) {
    let gaps = snapshot.gaps();
    if !gaps.is_empty() {
        let calls = all_of(gaps.iter().map(|gap| format!("`{}`", gap.call)));
        output::note(format_args!(
            "the snapshot lacks what {calls} would have read; no check that needs it will pass"
        ));
    }
    if let marked @ 1.. = snapshot.marked_nodes() {
        output::note(format_args!(
            "a run was open, with marks on {}; a twin starts without them",
            count(marked, "node")
        ));
    }
}

/// A network that answers only from the snapshot. Its clock starts at the snapshot's time, and requests are dropped.
pub fn network(snapshot: &Arc<Snapshot>) -> Network {
    let nowhere =
        in_process::Wires { aws: Arc::new(|_| Err(Dropped)), kubernetes: Arc::new(|_| Err(Dropped)) };
    let network = in_process::network(nowhere, snapshot.region(), Clock::starting_at(snapshot.taken_at));
    Network { kubernetes: None, snapshot: Some(snapshot.clone()), ..network }
}
