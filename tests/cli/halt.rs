//! Every way to halt puts the fence back, and only a person lifts such a halt.

use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGSTOP, SIGTERM};

use crate::cluster::{Cluster, SMALL_UPDATES, text};
use crate::support::{EKSLIFT, Running, eventually};

const HALT: &[&str] = &["halt", "--reason", "error rate is up"];

#[track_caller]
fn assert_halted(cluster: &Cluster, reason: &str) {
    let status = cluster.status();
    assert_eq!(status["state"], "halted");
    assert!(text(&status["message"]).contains(reason), "{status}");
    assert_eq!(cluster.unfenced_nodes(), 0);
    assert_eq!(cluster.breaches(), "");
}

#[test]
fn a_halt_stops_a_live_runner_and_holds_until_it_is_cleared() {
    let (cluster, runner) = Cluster::mid_wave();
    let halt = cluster.ekslift(HALT).exits(0);
    halt.advises("`ekslift resume --clear-halt`").advises("`ekslift rollback`").advises("`ekslift abort`");
    assert_halted(&cluster, "error rate is up");
    runner.finish().exits(4).says("error rate is up").advises("--clear-halt");

    cluster.open_budget();
    cluster.ekslift(&["resume", "--yes"]).exits(4).advises("--clear-halt");
    assert_halted(&cluster, "error rate is up");
    assert!(cluster.history("disrupted").is_empty());

    cluster.ekslift(&["resume", "--yes", "--clear-halt"]).exits(0);
    cluster.assert_upgraded(&SMALL_UPDATES);
}

#[test]
fn a_halt_goes_past_a_hung_runner_which_obeys_it_on_waking() {
    let (cluster, runner) = Cluster::mid_wave();
    runner.signal(SIGSTOP);
    cluster.ekslift(HALT).exits(0).says("has not answered");
    assert_eq!(cluster.unfenced_nodes(), 0);

    cluster.open_budget();
    runner.signal(SIGCONT);
    runner.finish().exits(4);
    assert_halted(&cluster, "error rate is up");
    assert!(cluster.history("disrupted").is_empty());
}

#[test]
fn a_halt_needs_no_runner() {
    let (cluster, runner) = Cluster::mid_wave();
    runner.kill();
    assert_eq!(cluster.ekslift(&[HALT, &["-o", "json"]].concat()).exits(0).json()["state"], "halted");
    assert_halted(&cluster, "error rate is up");
    cluster.ekslift(&["resume", "--yes"]).exits(4);
}

#[test]
fn a_halt_from_another_state_directory_reaches_the_runner() {
    let (cluster, runner) = Cluster::mid_wave();
    cluster.elsewhere(HALT).exits(0).advises("`ekslift resume --take-over --clear-halt`");
    assert_eq!(cluster.unfenced_nodes(), 0);
    runner.finish().exits(4);
    assert_halted(&cluster, "error rate is up");
}

#[test]
fn signals_halt() {
    let (cluster, runner) = Cluster::mid_wave();
    runner.signal(SIGINT);
    runner.finish().exits(4).advises("--clear-halt");
    assert_halted(&cluster, "Ctrl-C");

    let mut runner = cluster.spawn(&["resume", "--yes", "--clear-halt"]);
    cluster.await_open_wave(&mut runner);
    runner.signal(SIGTERM);
    runner.finish().exits(4).advises("--clear-halt");
    assert_halted(&cluster, "SIGTERM");
}

#[test]
fn a_second_interrupt_exits_without_waiting_for_the_cluster() {
    let (cluster, mut runner) = Cluster::mid_wave();
    cluster.signal(SIGSTOP);
    runner.signal(SIGINT);
    runner.reaches("Ctrl-C again");
    runner.signal(SIGINT);
    runner.finish().exits(130).advises("`ekslift halt --reason");

    cluster.signal(SIGCONT);
    cluster.ekslift(HALT).exits(0);
    assert_eq!(cluster.unfenced_nodes(), 0);
}

#[test]
fn a_hostile_reason_or_name_stays_text_in_all_that_is_printed() {
    const HOSTILE: &str = "\x1b]0;x\x07\x1b[2J\u{202e}\r\nnext: $(id) <b>";
    let cluster = Cluster::small_with(&serde_json::json!({}));
    let mut printed = String::new();
    for args in [
        &["waive", "workload-pdb:*", "--reason", "$(id) <b>\u{202e}"][..],
        &["run", "--until", "preflight"],
        &["halt", "--reason", HOSTILE],
        &["status"],
        &["history"],
        &["resume", "--yes"],
        &["abort", "--yes"],
    ] {
        // With colour off, a stream that is no terminal would drop the escapes by itself.
        let environment = [("EKSLIFT_OPERATOR", HOSTILE), ("CLICOLOR_FORCE", "1")];
        let ran = crate::support::Ran::of(cluster.command(args).envs(environment));
        printed += &(ran.stdout + &ran.stderr);
    }
    assert!(printed.contains("$(id) <b>") && printed.contains("\\u{1b}[2J"), "{printed}");
    for acting in ["\x1b]", "\x07", "\x1b[2J", "\u{202e}", "\r", "\nnext: $(id)"] {
        assert!(!printed.contains(acting), "{acting:?} is in {printed:?}");
    }
}

#[test]
fn a_halt_works_whatever_has_happened_to_the_playbook() {
    type Breakage = fn(String) -> String;
    let breakages: [(Breakage, bool); 4] = [
        (|_| String::new(), false),
        (|text| text + "bake: 2\n", false),
        (|text| text + "gates: {http: [\n", true),
        (|text| text.replace("cluster: {", "clustr: {"), false),
    ];
    for (breakage, is_elsewhere) in breakages {
        let (cluster, runner) = Cluster::mid_wave();
        cluster.edit_playbook(breakage);
        let halt = ["halt", "--reason", "stop now"];
        if is_elsewhere { cluster.elsewhere(&halt) } else { cluster.ekslift(&halt) }
            .exits(0)
            .says("cannot be used");
        runner.finish().exits(4);
        assert_halted(&cluster, "stop now");
    }
}

#[test]
fn a_halt_needs_nothing_from_eks() {
    let (cluster, runner) = Cluster::mid_wave();
    runner.kill();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut halt = cluster.command(&["halt", "--reason", "EKS hangs"]);
    let halt =
        Running::spawn(halt.env("AWS_ENDPOINT_URL", format!("http://{}", silent.local_addr().unwrap())));
    eventually("the fence", || (cluster.unfenced_nodes() == 0).then_some(()));
    // Only the evidence is still waiting for EKS.
    drop(silent);
    halt.finish().exits(0);
    assert_halted(&cluster, "EKS hangs");
}

#[test]
fn sighup_halts_a_runner_with_no_terminal_unless_it_is_ignored() {
    let (cluster, runner) = Cluster::mid_wave();
    runner.signal(nix::sys::signal::SIGHUP);
    runner.finish().exits(4);
    assert_halted(&cluster, "SIGHUP");

    let mut nohup = cluster.program("/bin/sh");
    nohup.args([
        "-c",
        "trap '' HUP; exec \"$0\" -f playbook.yaml --state-dir state resume --yes --clear-halt",
        EKSLIFT,
    ]);
    let mut runner = Running::spawn(&mut nohup);
    runner.reaches("resuming run");
    runner.signal(nix::sys::signal::SIGHUP);
    cluster.open_budget();
    runner.finish().exits(0);
}
