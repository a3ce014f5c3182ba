//! The private folder for saved plans and raw logs. Both hold secrets, and neither outlasts its step.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::Launcher;
use super::log::{Log, Secrets};
use crate::clock::Clock;

const PLAN: &str = "ekslift-plan-";

#[derive(Clone)]
pub struct Workshop {
    pub launcher: Arc<dyn Launcher>,
    /// Only for the holder of the state folder's lock.
    pub folder: PathBuf,
    /// Says why a command has gone quiet.
    pub announce: fn(&str),
}

impl Workshop {
    pub fn bench(&self) -> io::Result<TempDir> {
        self.make()?;
        private_folder(&self.folder)
    }

    /// Deletes the plans that a killed runner left.
    pub fn sweep(&self) {
        sweep(&self.folder, Duration::ZERO);
    }

    /// Locked for as long as any process has it open, so it shows whether an apply has outlived its runner.
    pub(super) fn open_apply_log(&self) -> io::Result<File> {
        self.make()?;
        let log = File::options().create(true).append(true).open(self.apply_log())?;
        log.try_lock()?;
        log.set_len(0).map(|()| log)
    }

    /// Waits for the apply that wrote it to end, then reads and deletes the log.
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

/// For a command that only reads, and has no state folder. Another command may be at work beside it.
pub(super) fn shared_bench() -> io::Result<TempDir> {
    sweep(&std::env::temp_dir(), Duration::from_hours(24));
    private_folder(&std::env::temp_dir())
}

fn sweep(folder: &Path, older_than: Duration) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PLAN) && age().unwrap_or_default() >= older_than {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn private_folder(within: &Path) -> io::Result<TempDir> {
    let within = std::path::absolute(within)?;
    tempfile::Builder::new().prefix(PLAN).permissions(Permissions::from_mode(0o700)).tempdir_in(within)
}
