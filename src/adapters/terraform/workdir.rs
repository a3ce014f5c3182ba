//! The private directory for saved plans and raw logs. Both hold secrets, and neither outlasts its step.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use ekslift_model::clock::Clock;
use tempfile::TempDir;

use super::Launcher;
use super::log::{Log, Secrets};

const PLAN: &str = "ekslift-plan-";

/// The private directory for Terraform's saved plans and apply log, with the launcher that runs Terraform.
#[derive(Clone)]
pub struct TerraformWorkdir {
    pub launcher: Arc<dyn Launcher>,
    /// Only the holder of the state directory's lock may use this directory.
    pub folder: PathBuf,
    /// Tells the user what is running, since a plan can be silent for a long time.
    pub announce: fn(&str),
}

impl TerraformWorkdir {
    pub fn new_plan_dir(&self) -> io::Result<TempDir> {
        self.make()?;
        private_dir(&self.folder)
    }

    /// Deletes the plans that a killed runner left.
    pub fn sweep(&self) {
        sweep(&self.folder, Duration::ZERO);
    }

    /// The log stays locked while any process has it open, which shows whether an apply has outlived its runner.
    pub(super) fn open_apply_log(&self) -> io::Result<File> {
        self.make()?;
        let log = File::options().create(true).append(true).open(self.apply_log())?;
        log.try_lock()?;
        log.set_len(0).map(|()| log)
    }

    /// Waits for the apply to end, then reads its log. The log is deleted unless it holds the only copy of the state.
    pub(super) async fn collect_apply_log(&self, clock: &Clock, secrets: Secrets<'_>) -> Log {
        let path = self.apply_log();
        while File::open(&path).is_ok_and(|log| matches!(log.try_lock(), Err(TryLockError::WouldBlock))) {
            clock.sleep(Duration::from_millis(250)).await;
        }
        let mut log = Log::read(&path, secrets);
        if log.holds_only_state {
            let kept = self.folder.join(format!("unsaved-state-{}.log", clock.now().as_second()));
            log.kept_at = Some(fs::rename(&path, &kept).map_or(path, |()| kept));
        } else {
            let _ = fs::remove_file(&path);
        }
        log
    }

    fn apply_log(&self) -> PathBuf {
        self.folder.join("apply.log")
    }

    fn make(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }
}

/// A plan directory under the system's temporary directory, for a read-only command with no state directory.
/// Another command may be using its own plan there, so only plans over a day old are deleted.
pub(super) fn shared_plan_dir() -> io::Result<TempDir> {
    sweep(&std::env::temp_dir(), Duration::from_hours(24));
    private_dir(&std::env::temp_dir())
}

fn sweep(dir: &Path, older_than: Duration) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PLAN) && age().unwrap_or_default() >= older_than {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn private_dir(within: &Path) -> io::Result<TempDir> {
    let within = std::path::absolute(within)?;
    tempfile::Builder::new().prefix(PLAN).permissions(Permissions::from_mode(0o700)).tempdir_in(within)
}
