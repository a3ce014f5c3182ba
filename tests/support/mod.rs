//! A served simulator, and the `ekslift` binary pointed at it from a cleared environment.
#![allow(dead_code, reason = "each tier uses its own part of this")]
#![allow(clippy::disallowed_methods, clippy::expect_used, clippy::panic, clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const EKSLIFT: &str = env!("CARGO_BIN_EXE_ekslift");
/// Only a hang lasts this long, however loaded the machine.
pub const PATIENCE: Duration = Duration::from_mins(3);

/// A command that can reach nothing but loopback, and knows nothing of this machine's accounts.
pub fn isolated(program: impl AsRef<std::ffi::OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir(home).stdin(Stdio::null()).envs([
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("CHECKPOINT_DISABLE", "1"),
    ]);
    command.env("HOME", home).env("KUBECONFIG", home.join("no-kubeconfig"));
    command
}

pub fn eventually<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    eventually_within(PATIENCE, what, look)
}

pub fn eventually_within<T>(patience: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < patience, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A process that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        Running::spawn(command).finish()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in\n{}\n{}",
            self.stderr,
            self.stdout
        );
        self
    }

    /// Its last line must name the next move, with this in it.
    #[track_caller]
    pub fn advises(self, text: &str) -> Self {
        let last = self.stderr.lines().last().unwrap_or_default();
        assert!(
            last.starts_with("next: ") && last.contains(text),
            "no advice of {text:?} ends\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in\n{}", self.stdout))
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A process of ours, which is killed when this is dropped.
pub struct Running {
    child: Child,
    logs: TempDir,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let logs = tempfile::tempdir().unwrap();
        let log = |name| fs::File::create(logs.path().join(name)).unwrap();
        Self { child: command.stdout(log("stdout")).stderr(log("stderr")).spawn().unwrap(), logs }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().try_into().unwrap()), signal).unwrap();
    }

    pub fn stderr(&self) -> String {
        self.log("stderr")
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until it has written `text` to stderr.
    pub fn reaches(&mut self, text: &str) {
        eventually(text, || {
            let ended = self.has_ended();
            let found = self.stderr().contains(text);
            assert!(found || !ended, "it ended before {text:?}:\n{}", self.stderr());
            found.then_some(())
        });
    }

    pub fn finish(mut self) -> Ran {
        let status = eventually("a process to end", || self.child.try_wait().unwrap());
        Ran { code: status.code(), stdout: self.log("stdout"), stderr: self.log("stderr") }
    }

    /// `kill -9`.
    pub fn kill(mut self) -> Ran {
        let _ = self.child.kill();
        self.finish()
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(name)).unwrap()).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Served {
    server: Running,
    home: TempDir,
    env: Vec<(String, String)>,
}

impl Served {
    /// Runs `ekslift sim serve` with these further arguments.
    pub fn start(args: &[&str]) -> Self {
        Self::by(Path::new(EKSLIFT), args)
    }

    /// The same, by another build.
    pub fn by(ekslift: &Path, args: &[&str]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut server = Running::spawn(
            isolated(ekslift, home.path()).args(["sim", "serve", "--dir"]).arg(home.path()).args(args),
        );
        server.reaches("Serving");
        let exports = fs::read_to_string(home.path().join("env")).unwrap();
        let pairs = exports.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        let env = pairs.map(|(name, value)| (name.into(), value.trim_matches('\'').into())).collect();
        Self { server, home, env }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn signal(&self, signal: Signal) {
        self.server.signal(signal);
    }

    /// One variable of the simulator's `env`.
    pub fn variable(&self, name: &str) -> &str {
        &self.env.iter().find(|(set, _)| set == name).unwrap().1
    }

    /// Any program, with the simulator's `env` and nothing else.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = isolated(program, self.home.path());
        command.envs(self.env.iter().cloned());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(EKSLIFT);
        command
            .env("EKSLIFT_PLAYBOOK", self.path("playbook.yaml"))
            .env("EKSLIFT_STATE_DIR", self.path("state"))
            .args(args);
        command
    }

    pub fn ekslift(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::spawn(&mut self.command(args))
    }

    pub fn edit_playbook(&self, edit: impl FnOnce(String) -> String) {
        let path = self.path("playbook.yaml");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    pub fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.path("requests.jsonl")).unwrap_or_default();
        // The last line may be half written.
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn writes(&self) -> Vec<Value> {
        self.requests().into_iter().filter(|request| request["write"] == true).collect()
    }

    /// What the simulator's own watcher holds against its clients.
    pub fn breaches(&self) -> String {
        fs::read_to_string(self.path("breaches.txt")).unwrap_or_default()
    }
}

/// The JSON of a plan in `tests/plans`.
pub fn plan_fixture(name: &str) -> String {
    let file = fs::File::open(format!("{}/tests/plans/{name}.json.gz", env!("CARGO_MANIFEST_DIR"))).unwrap();
    std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap()
}
