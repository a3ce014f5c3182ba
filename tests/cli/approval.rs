//! Approvals and limits: with a terminal, and without one.

use std::process::Stdio;

use nix::sys::signal::Signal::SIGHUP;
use rexpect::process::WaitStatus;
use rexpect::session::{PtySession, spawn_command};
use serde_json::{Value, json};

use crate::cluster::{Cluster, SMALL_UPDATES, text};
use crate::support::PATIENCE;

struct Terminal(PtySession);

impl Terminal {
    fn open(cluster: &Cluster, args: &[&str]) -> Self {
        let mut command = cluster.command(args);
        command.stdin(Stdio::inherit()).env("NO_COLOR", "1");
        let timeout = PATIENCE.as_millis().try_into().unwrap();
        let mut session = spawn_command(command, Some(timeout)).unwrap();
        session.process_mut().set_kill_timeout(Some(0));
        Self(session)
    }

    /// All that was shown up to it.
    fn await_question(&mut self, question: &str) -> String {
        let needs_name = question.contains("control");
        let shown = self.0.exp_string(if needs_name { "Type demo to approve: " } else { "[y/N]" }).unwrap();
        assert!(shown.trim_end().lines().last().unwrap().contains(question), "{shown}");
        shown
    }

    fn answer(&mut self, question: &str, answer: &str) {
        self.await_question(question);
        self.0.send_line(answer).unwrap();
    }

    /// The last line that it showed.
    #[track_caller]
    fn exits(mut self, code: i32) -> String {
        let rest = self.0.exp_eof().unwrap();
        let status = self.0.process().wait().unwrap();
        assert!(matches!(status, WaitStatus::Exited(_, exit) if exit == code), "{status:?}\n{rest}");
        rest.lines().last().unwrap().into()
    }
}

#[test]
fn without_a_terminal_it_pauses_at_the_first_approval() {
    let cluster = Cluster::small();
    let ran = cluster.ekslift(&["run"]).exits(5).advises("`ekslift resume --yes`");
    assert!(!ran.stderr.contains("[y/N]"));
    assert_eq!(cluster.status()["state"], "paused");
    cluster.ekslift(&["resume"]).exits(5);
    assert_eq!(cluster.writes(), [] as [Value; 0]);
}

#[test]
fn each_phase_that_writes_and_the_canary_are_approved_in_turn() {
    let cluster = Cluster::small();
    let mut terminal = Terminal::open(&cluster, &["run"]);
    terminal.answer("control-plane on demo?", "demo");
    terminal.answer("addon-update on demo?", "Y");
    terminal.answer("karpenter-drift on demo?", "yes");
    terminal.await_question("Replace the remaining nodes");
    assert_eq!(cluster.history("disrupted").len(), 1);
    terminal.0.send_line("y").unwrap();
    terminal.exits(0);
    cluster.assert_upgraded(&SMALL_UPDATES);
}

#[test]
fn the_control_plane_needs_the_name_of_the_cluster() {
    let cluster = Cluster::small();
    for (command, answer) in [("run", "n"), ("resume", "")] {
        let mut terminal = Terminal::open(&cluster, &[command]);
        let shown = terminal.await_question("control-plane on demo?");
        let parts = [
            "in account 111122223333",
            "What will change",
            "move the control plane of demo from 1.34 to 1.35",
            "What cannot be undone",
            "EKS cannot pause or cancel",
            "The way back",
            "`ekslift rollback --scope control-plane`",
        ];
        assert!(parts.map(|part| shown.find(part).expect(part)).is_sorted(), "{shown}");
        for wrong in ["y", "Demo"] {
            terminal.0.send_line(wrong).unwrap();
            assert!(terminal.await_question("control-plane on demo?").contains("not the cluster's name"));
        }
        terminal.0.send_line(answer).unwrap();
        assert!(terminal.exits(5).contains("`ekslift resume`"));
    }
    assert_eq!(cluster.writes(), [] as [Value; 0]);
}

#[test]
fn what_is_typed_ahead_approves_nothing_and_anything_but_yes_declines() {
    let cluster = Cluster::small();
    let mut terminal = Terminal::open(&cluster, &["run"]);
    terminal.answer("control-plane on demo?", "demo\ny");
    terminal.answer("addon-update on demo?", "yesterday");
    terminal.exits(5);
    assert_eq!(cluster.updates(), ["control-plane 1.35"]);

    let mut terminal = Terminal::open(&cluster, &["rollback", "--scope", "control-plane"]);
    terminal.0.exp_string("[y/N]").unwrap();
    terminal.0.send_line("y\ndemo").unwrap();
    terminal.answer("Take the control plane of demo back to 1.34?", "n");
    terminal.exits(5);
    assert_eq!(cluster.updates(), ["control-plane 1.35"]);
}

#[test]
fn a_terminal_that_closes_halts_the_run() {
    let cluster = Cluster::small();
    let mut terminal = Terminal::open(&cluster, &["run"]);
    terminal.await_question("control-plane on demo?");
    terminal.0.process_mut().signal(SIGHUP).unwrap();
    terminal.exits(4);
    assert!(text(&cluster.status()["message"]).contains("terminal closed"));
}

#[test]
fn ctrl_c_at_a_prompt_halts_and_a_person_can_clear_that() {
    let cluster = Cluster::small();
    let mut terminal = Terminal::open(&cluster, &["run"]);
    terminal.await_question("control-plane on demo?");
    terminal.0.send_control('c').unwrap();
    assert!(terminal.exits(4).contains("--clear-halt"));
    assert_eq!(cluster.status()["state"], "halted");

    let mut terminal = Terminal::open(&cluster, &["resume"]);
    terminal.answer("Clear that halt", "y");
    terminal.answer("control-plane on demo?", "n");
    terminal.exits(5);
    assert_eq!(cluster.writes(), [] as [Value; 0]);
}

#[test]
fn a_time_limit_pauses_with_nothing_under_way() {
    // This update alone outlasts the limit.
    let cluster = Cluster::small_with(&json!({"timings": {"control_plane_update": "40m"}}));
    cluster.ekslift(&["run", "--yes", "--max-duration", "1s"]).exits(5).advises("`ekslift resume`");
    let status = cluster.status();
    assert_eq!([&status["state"], &status["reason"]], ["paused", "time-limit"]);
    assert_eq!(status["in_flight"], json!([]));
    assert!(cluster.history("addon-update").is_empty());

    cluster.ekslift(&["resume", "--yes"]).exits(0);
    cluster.assert_upgraded(&SMALL_UPDATES);
}
