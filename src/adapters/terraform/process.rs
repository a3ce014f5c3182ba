//! Starts a program, with its output in files so that it can outlive us.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use futures::future::BoxFuture;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

/// The environment variables, and the temporary files they name, that a child process gets on top of our own.
#[derive(Default)]
pub struct Environment {
    /// To set, or with `None` to remove.
    pub variables: Vec<(&'static str, Option<OsString>)>,
    /// The files that the variables name. Only this user can read them, and they are deleted on drop.
    files: Vec<NamedTempFile>,
}

impl Environment {
    /// The path of a new file with this content.
    pub fn file(&mut self, prefix: &str, content: &[u8]) -> io::Result<OsString> {
        let mut file = tempfile::Builder::new().prefix(prefix).tempfile()?;
        file.write_all(content)?;
        let path = file.path().into();
        self.files.push(file);
        Ok(path)
    }

    pub fn get(&self, wanted: &str) -> Option<OsString> {
        self.variables.iter().rfind(|(name, _)| *name == wanted)?.1.clone()
    }
}

/// A child process to start: its program, arguments, directory, environment and output files.
pub struct Invocation {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub folder: PathBuf,
    pub environment: Vec<(&'static str, Option<OsString>)>,
    pub stdout: File,
    pub stderr: File,
    /// The program changes infrastructure, so it must finish even if ekslift stops.
    pub must_finish: bool,
}

/// How a child process ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Succeeded,
    Failed,
    Killed,
}

/// A way to start a child process, so that a simulated Terraform can replace the real one.
pub trait Launcher: Send + Sync {
    /// Dropping the future asks the program to stop, unless it must finish.
    fn launch(&self, invocation: Invocation) -> io::Result<BoxFuture<'static, Exit>>;
}

/// The `Launcher` that starts real processes.
pub struct System;

impl Launcher for System {
    fn launch(&self, invocation: Invocation) -> io::Result<BoxFuture<'static, Exit>> {
        let Invocation { program, arguments, folder, environment, stdout, stderr, must_finish } = invocation;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        for (name, value) in environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // Use a separate process group: Ctrl-C reaches a whole group, and a second signal makes Terraform exit
        // without saving its state or releasing its lock.
        command.process_group(0);
        let mut running = Running { child: command.spawn()?, must_finish };
        Ok(Box::pin(async move { running.exit().await }))
    }
}

struct Running {
    child: Child,
    must_finish: bool,
}

impl Running {
    async fn exit(&mut self) -> Exit {
        match self.child.wait().await.map(|status| status.code()) {
            Ok(Some(0)) => Exit::Succeeded,
            Ok(Some(_)) => Exit::Failed,
            Ok(None) | Err(_) => Exit::Killed,
        }
    }
}

impl Drop for Running {
    /// Sends one SIGINT, on which Terraform releases its lock and exits.
    fn drop(&mut self) {
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if !self.must_finish
            && let Some(pid) = pid
        {
            let _ = kill_process(pid, Signal::INT);
        }
    }
}
