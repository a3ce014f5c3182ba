//! The global options, and what they lead to: the playbook, its state folder and its cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};

use super::exit::{Exit, Fault};
use super::output::Format;
use crate::checks::{self, Subject};
use crate::clock::Clock;
use crate::machine::{Record, Run};
use crate::model::{Recorded, RunId, Seen, shell_word};
use crate::playbook::{self, Loaded, Playbook, VersionData};
use crate::report::{DIM, Page};
use crate::runner::{Network, Observer};
use crate::snapshot::Snapshot;
use crate::store::Folder;

const DEFAULT_PLAYBOOK: &str = "ekslift.yaml";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The playbook
    #[arg(short = 'f', long, global = true, value_name = "FILE", env = "EKSLIFT_PLAYBOOK", default_value = DEFAULT_PLAYBOOK)]
    pub playbook: PathBuf,
    /// Where runs are kept [default: the platform's state folder]
    #[arg(long, global = true, value_name = "DIR", env = "EKSLIFT_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// How results are printed
    #[arg(
        short,
        long,
        global = true,
        env = "EKSLIFT_OUTPUT",
        value_enum,
        default_value_t,
        ignore_case = true
    )]
    pub output: Format,
}

pub struct Context {
    pub playbook: Playbook,
    pub versions: VersionData,
    pub folder: Folder,
    pub format: Format,
    /// How to name this command in a hint, so that the hint can be pasted.
    pub ekslift: String,
    /// What is judged in place of the live cluster.
    pub snapshot: Option<Arc<Snapshot>>,
}

impl Globals {
    /// Whether one was named, or is in the usual place.
    pub fn has_playbook(&self) -> bool {
        self.playbook != Path::new(DEFAULT_PLAYBOOK) || self.playbook.exists()
    }

    pub fn load_playbook(&self) -> Result<Loaded, Fault> {
        Ok(playbook::load(&self.playbook, &checks::ids())?)
    }

    pub fn context(&self) -> Result<Context, Fault> {
        self.context_of(self.load_playbook()?)
    }

    pub fn context_of(&self, Loaded { mut playbook, versions }: Loaded) -> Result<Context, Fault> {
        let platform = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("ekslift"));
        let root = self.state_dir.clone().or_else(platform);
        let root = root.ok_or_else(|| {
            Fault::new(Exit::BadInput, "there is no home folder to keep runs in", "give `--state-dir`")
        })?;
        let folder = folder_of(&playbook, &root);
        // Doing without them can only block more, and a damaged file must not keep anyone from halting.
        if let Err(fault) = super::waive::add_given(&folder, &mut playbook) {
            super::output::note(format_args!("no recorded waiver counts: {}", fault.message));
        }
        Ok(Context {
            playbook,
            versions,
            folder,
            format: self.output,
            ekslift: self.invocation(),
            snapshot: None,
        })
    }

    /// The same options, for another cluster's playbook.
    pub fn with_playbook(&self, playbook: &Path) -> Self {
        Self { playbook: playbook.into(), state_dir: self.state_dir.clone(), output: self.output }
    }

    pub fn invocation(&self) -> String {
        let flag = |flag: &str, variable: &str, path: Option<&Path>| {
            let given =
                path.filter(|path| std::env::var_os(variable).is_none_or(|set| Path::new(&set) != *path));
            given.map(|path| format!(" {flag} {}", shell_word(&path.to_string_lossy()))).unwrap_or_default()
        };
        let playbook = Some(self.playbook.as_path()).filter(|path| *path != Path::new(DEFAULT_PLAYBOOK));
        format!(
            "ekslift{}{}",
            flag("-f", "EKSLIFT_PLAYBOOK", playbook),
            flag("--state-dir", "EKSLIFT_STATE_DIR", self.state_dir.as_deref())
        )
    }
}

impl Context {
    pub async fn network(&self) -> Result<Network, Fault> {
        if let Some(snapshot) = &self.snapshot {
            return Ok(super::offline::network(snapshot));
        }
        let terraform = Some(crate::driver::Workshop {
            launcher: Arc::new(crate::driver::System),
            folder: self.folder.path().join("terraform"),
            announce: |text| super::output::progress(Page::default().line(DIM, text)),
        });
        Ok(Network { terraform, ..network_to(&self.playbook.cluster).await? })
    }

    pub async fn observer(&self) -> Result<Observer, Fault> {
        Ok(Observer::new(self.network().await?, &self.playbook))
    }

    /// Reads the journal's mirror, so it works beside a live runner.
    pub fn records(&self, run: &RunId) -> Result<Vec<Record>, Fault> {
        Ok(self.folder.records(run)?)
    }

    pub fn last_run(&self) -> Result<Option<Run>, Fault> {
        let Some(id) = self.folder.runs()?.pop() else { return Ok(None) };
        Ok(Some(Run::replay(&self.records(&id)?)?))
    }

    /// Judges the live cluster for its next hop, with what `recall` takes from the last run if that was this same upgrade.
    pub async fn judge<T>(
        &self,
        recall: fn(&Run) -> Recorded,
        judge: impl Fn(&Subject) -> Seen<T>,
    ) -> Result<T, Fault> {
        let (last, mut observer) = (self.last_run()?, self.observer().await?);
        let playbook = Box::pin(observer.aim_at_next_hop(last.as_ref())).await?;
        let (playbook, versions, now) = (&playbook, &self.versions, observer.clock().now());
        let recorded = observer.conclude(|seen| {
            let identity = &seen.cluster()?.identity;
            Ok(last
                .as_ref()
                .filter(|run| run.is_upgrade_of(identity, playbook.to))
                .map(recall)
                .unwrap_or_default())
        });
        let recorded = &match recorded.await {
            // The findings will name the permission.
            Err(failure) if failure.kind == crate::model::FailureKind::Denied => Recorded::default(),
            recorded => recorded?,
        };
        let judged = observer
            .conclude(|seen| judge(&Subject { playbook, versions, recorded, rollback: None, seen, now }));
        Ok(if playbook.terraform_roots().is_empty() { judged.await } else { tidily(judged).await? }?)
    }
}

pub fn folder_of(playbook: &Playbook, state_dir: &Path) -> Folder {
    // Staging and production often share a name.
    let cluster = &playbook.cluster;
    let name = [Some(&*cluster.name), cluster.region.as_deref(), cluster.account.as_deref()];
    Folder::new(state_dir.join(name.into_iter().flatten().collect::<Vec<_>>().join(".")))
}

/// The real AWS and the real time, with no other program to run.
pub async fn network_to(cluster: &playbook::ClusterSettings) -> Result<Network, Fault> {
    let aws = crate::aws::load_config(cluster).await?;
    Ok(Network {
        aws,
        proof_at: crate::bundle::proof_at,
        kubernetes: None,
        web: None,
        clock: Clock::system(),
        terraform: None,
        snapshot: None,
    })
}

/// Drops `work` before a signal ends the process, which stops its Terraform and deletes its plan.
async fn tidily<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let (mut interrupt, mut terminate) = (signal(kinds[0])?, signal(kinds[1])?);
    let kind = tokio::select! {
        done = work => return Ok(done),
        _ = interrupt.recv() => kinds[0],
        _ = terminate.recv() => kinds[1],
    };
    std::process::exit(128 + kind.as_raw_value())
}
