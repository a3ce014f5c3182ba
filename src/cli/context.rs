//! The global options, and what they lead to: the playbook, its state directory and its cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ekslift_adapters::aws;
use ekslift_adapters::store::StateDir;
use ekslift_adapters::terraform::{System, TerraformWorkdir};
use ekslift_core::checks;
use ekslift_core::journal::{Record, Recorded};
use ekslift_core::machine::Run;
use ekslift_core::target::DesiredState;
use ekslift_model::clock::Clock;
use ekslift_model::snapshot::Snapshot;
use ekslift_model::text::shell_word;
use ekslift_model::{ApiErrorKind, ReadResult, RunId};
use ekslift_playbook::{ClusterSettings, Loaded, Playbook, VersionData};
use ekslift_report::{DIM, Page};
use ekslift_runner::{Network, Observer};
use tokio::signal::unix::{SignalKind, signal};

use super::output::Format;
use super::{offline, output, waive};
use crate::{CliError, Exit};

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

/// What a command works with: the loaded playbook, the cluster's state directory and the output options.
pub struct Context {
    pub playbook: Playbook,
    pub versions: VersionData,
    pub state_dir: StateDir,
    pub format: Format,
    /// `ekslift` with the global flags that were given, so that a command in a hint can be pasted.
    pub ekslift: String,
    /// With `--snapshot`, the snapshot that is read in place of the live cluster.
    pub snapshot: Option<Arc<Snapshot>>,
}

impl Globals {
    /// Whether a playbook was named, or the default one exists.
    pub fn has_playbook(&self) -> bool {
        self.playbook != Path::new(DEFAULT_PLAYBOOK) || self.playbook.exists()
    }

    pub fn load_playbook(&self) -> Result<Loaded, CliError> {
        Ok(ekslift_playbook::load(&self.playbook, &checks::ids())?)
    }

    pub fn context(&self) -> Result<Context, CliError> {
        self.context_of(self.load_playbook()?)
    }

    pub fn context_of(&self, Loaded { mut playbook, versions }: Loaded) -> Result<Context, CliError> {
        let platform = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("ekslift"));
        let root = self.state_dir.clone().or_else(platform);
        let root = root.ok_or_else(|| {
            CliError::new(Exit::BadInput, "there is no home folder to keep runs in", "give `--state-dir`")
        })?;
        let state_dir = dir_of(&playbook, &root);
        // Carry on without the recorded waivers. That can only block more, and a damaged waiver file must not
        // keep anyone from halting a run.
        if let Err(error) = waive::add_given(&state_dir, &mut playbook) {
            output::note(format_args!("no recorded waiver counts: {}", error.message));
        }
        Ok(Context {
            playbook,
            versions,
            state_dir,
            format: self.output,
            ekslift: self.invocation(),
            snapshot: None,
        })
    }

    /// The same options, for another cluster's playbook.
    pub fn with_playbook(&self, playbook: &Path) -> Self {
        Self { playbook: playbook.into(), state_dir: self.state_dir.clone(), output: self.output }
    }

    /// The command with its global flags, for a hint that can be pasted.
    pub fn invocation(&self) -> String {
        format!("ekslift{}", self.flags())
    }

    /// The flags that choose the playbook and the state directory, each after a space.
    pub fn flags(&self) -> String {
        let flag = |flag: &str, variable: &str, path: Option<&Path>| {
            let given =
                path.filter(|path| std::env::var_os(variable).is_none_or(|set| Path::new(&set) != *path));
            given.map(|path| format!(" {flag} {}", shell_word(&path.to_string_lossy()))).unwrap_or_default()
        };
        let playbook = Some(self.playbook.as_path()).filter(|path| *path != Path::new(DEFAULT_PLAYBOOK));
        flag("-f", "EKSLIFT_PLAYBOOK", playbook)
            + &flag("--state-dir", "EKSLIFT_STATE_DIR", self.state_dir.as_deref())
    }
}

impl Context {
    pub async fn network(&self) -> Result<Network, CliError> {
        if let Some(snapshot) = &self.snapshot {
            return Ok(offline::network(snapshot));
        }
        let terraform = Some(TerraformWorkdir {
            launcher: Arc::new(System),
            folder: self.state_dir.path().join("terraform"),
            announce: |text| output::progress(Page::default().line(DIM, text)),
        });
        Ok(Network { terraform, ..network_to(&self.playbook.cluster).await? })
    }

    pub async fn observer(&self) -> Result<Observer, CliError> {
        Ok(Observer::new(self.network().await?, &self.playbook))
    }

    /// Reads the journal's mirror, so it works beside a live runner.
    pub fn records(&self, run: &RunId) -> Result<Vec<Record>, CliError> {
        Ok(self.state_dir.records(run)?)
    }

    pub fn last_run(&self) -> Result<Option<Run>, CliError> {
        let Some(id) = self.state_dir.runs()?.pop() else { return Ok(None) };
        Ok(Some(Run::replay(&self.records(&id)?)?))
    }

    /// Runs `judge` against the cluster for its next hop. If the last run was this same upgrade, `recall` picks
    /// what is carried over from that run.
    pub async fn judge<T>(
        &self,
        recall: fn(&Run) -> Recorded,
        judge: impl Fn(&DesiredState) -> ReadResult<T>,
    ) -> Result<T, CliError> {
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
            // Carry on: the checks will report the missing permission as a finding.
            Err(failure) if failure.kind == ApiErrorKind::Denied => Recorded::default(),
            recorded => recorded?,
        };
        let judged = observer.conclude(|seen| {
            judge(&DesiredState { playbook, versions, recorded, rollback: None, seen, now })
        });
        Ok(if playbook.terraform_roots().is_empty() { judged.await } else { drop_on_signal(judged).await? }?)
    }
}

pub fn dir_of(playbook: &Playbook, state_dir: &Path) -> StateDir {
    // Include the region and account, since staging and production clusters often share a name.
    let cluster = &playbook.cluster;
    let name = [Some(&*cluster.name), cluster.region.as_deref(), cluster.account.as_deref()];
    StateDir::new(state_dir.join(name.into_iter().flatten().collect::<Vec<_>>().join(".")))
}

/// Connects to the real AWS on the system clock, with no Terraform.
pub async fn network_to(cluster: &ClusterSettings) -> Result<Network, CliError> {
    let aws = aws::load_config(cluster).await?;
    Ok(Network { aws, kubernetes: None, web: None, clock: Clock::system(), terraform: None, snapshot: None })
}

/// On SIGINT or SIGTERM, drops `work` before exiting, which stops its Terraform process and deletes its plan file.
async fn drop_on_signal<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let (mut interrupt, mut terminate) = (signal(kinds[0])?, signal(kinds[1])?);
    let kind = tokio::select! {
        done = work => return Ok(done),
        _ = interrupt.recv() => kinds[0],
        _ = terminate.recv() => kinds[1],
    };
    std::process::exit(128 + kind.as_raw_value())
}
