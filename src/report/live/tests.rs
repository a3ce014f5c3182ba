use ekslift_core::status::Status;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::heading::assessment;
use super::{Size, view};

const NOW: &str = "2026-12-01T10:00:00Z";
const AWKWARD: &str = "a\x1b[2J\r\nb\u{202e}数据库 $(reboot) 👩‍💻 ❤\u{fe0f}";

fn gate(name: &str, kind: &str, verdict: &str, values: Value) -> Value {
    json!({"name": name, "kind": kind, "unit": "number", "verdict": verdict, "sampled_at": NOW, "values": values})
}

fn pool(name: &str, [old, draining, new]: [usize; 3]) -> Value {
    json!({"name": name, "kind": "karpenter", "old": old, "draining": draining, "new": new})
}

/// A status from the middle of a wave, with these changes.
fn status(changes: Value) -> Status {
    let done = |phase, seconds| json!({"phase": phase, "state": "done", "seconds": seconds});
    let mut error_rate = gate("error-rate", "prometheus", "pass", json!([0.0, 0.001, null, 0.005, 0.0025]));
    error_rate["max"] = 0.005.into();
    let draining =
        |node| json!({"cause": "disruption", "object": node, "node": node, "message": "it is draining"});
    let mut status = json!({
        "run": "r1", "cluster": "prod-1", "from": "1.34", "to": "1.35", "ticket": "CHG-42",
        "state": "running", "phase": "karpenter-drift", "started_at": NOW, "updated_at": NOW, "bad_image": false,
        "phases": [
            done("preflight", 4),
            {"phase": "addon-compat", "state": "done", "skipped": true},
            done("control-plane", 542),
            done("addon-update", 220),
            {"phase": "karpenter-drift", "state": "current", "seconds": 2041},
            {"phase": "node-groups", "state": "ahead", "planned_seconds": 590},
            {"phase": "verify", "state": "ahead"},
        ],
        "pools": [pool("arm", [40, 0, 0]), pool("general", [699, 1, 260])],
        "wave": {"number": 3, "pool": "general", "canary": false, "nodes": 25, "replaced": 12},
        "gates": [
            gate("restarts", "built-in", "pass", json!([0, 0, 0])),
            gate("pending-pods", "built-in", "blip", json!([0, 3, 6])),
            error_rate,
        ],
        "waiting": {"on": "Karpenter to replace wave 3", "since": "2026-12-01T09:57:50Z", "until": "2026-12-01T10:07:50Z"},
        "blockers": [
            draining("ip-10-0-1-1.ec2.internal"),
            draining("ip-10-0-1-2.ec2.internal"),
            {"cause": "pdb", "object": "shop/api", "message": "it allows no disruption", "fix": "scale it up"},
        ],
        "in_flight": [], "seconds_left": 1500, "window_closes_at": "2026-12-01T10:20:00Z",
    });
    json_patch::merge(&mut status, &changes);
    serde_json::from_value(status).unwrap()
}

/// A thousand nodes in forty pools, thirty gates and three hundred blockers.
fn crowded() -> Status {
    let pools =
        (0..39).map(|n| pool(&format!("{n}{AWKWARD}"), [20, 0, 5])).chain([pool("general", [10, 5, 10])]);
    let verdict = |n| if n == 29 { "fail" } else { "pass" };
    let gates =
        (0..30).map(|n| gate(&format!("{n}{AWKWARD}"), "http", verdict(n), json!([-1e308, 1e308, 0])));
    let blockers =
        (0..300).map(|n| json!({"cause": "pdb", "object": AWKWARD, "message": format!("{n}{AWKWARD}")}));
    status(json!({
        "cluster": AWKWARD, "ticket": AWKWARD, "message": AWKWARD, "waiting": {"on": AWKWARD},
        "pools": Vec::from_iter(pools), "gates": Vec::from_iter(gates), "blockers": Vec::from_iter(blockers),
    }))
}

fn shown(status: &Status, columns: usize, rows: usize) -> Vec<String> {
    let lines = view(status, NOW.parse().unwrap(), Size { columns, rows }, "Ctrl-C halts");
    lines.iter().map(|line| line.to_string().trim_end().into()).collect()
}

#[test]
fn one_screen_tells_it_all() {
    let screen = shown(&status(json!({})), 79, 22).join("\n") + "\n";
    assert_eq!(screen, include_str!("wave.txt"), "\n{screen}");
}

#[test]
fn it_fits_any_size_and_shows_only_text() {
    for status in [status(json!({})), crowded(), status(json!({"pools": [], "gates": [], "phases": []}))] {
        for columns in [0, 1, 2, 5, 11, 19, 27, 39, 59, 68, 69, 70, 79, 200] {
            for rows in [0, 1, 2, 3, 4, 5, 6, 8, 12, 15, 16, 22, 70] {
                let lines = shown(&status, columns, rows);
                assert!(
                    lines.len() <= rows && lines.is_empty() == (rows == 0),
                    "{columns}x{rows}: {lines:#?}"
                );
                for line in lines {
                    assert!(line.width() <= columns, "{columns}x{rows}: {line}");
                    assert!(!line.contains(|c: char| c.is_control() || c == '\u{202e}'), "{line:?}");
                }
            }
        }
    }
}

#[test]
fn a_crowd_leaves_room_for_what_matters_and_counts_the_rest() {
    let screen = shown(&crowded(), 79, 22).join("\n");
    for part in ["Degraded", "preflight", "verify", "general", "✗ 29a", "more gates, passing", "Waiting for"]
    {
        assert!(screen.contains(part), "no {part} in\n{screen}");
    }
    let pool_rows = screen.lines().filter(|line| line.contains('━'));
    let counts = pool_rows.flat_map(|row| row.split_whitespace().rev().take(3));
    assert_eq!(counts.map(|count| count.parse::<usize>().unwrap()).sum::<usize>(), 1000, "\n{screen}");
}

#[test]
fn a_narrow_screen_stacks_the_pools_under_the_phases() {
    let screen = shown(&status(json!({})), 49, 30).join("\n");
    assert!(screen.contains("· verify\npool ") && screen.contains("699"), "\n{screen}");
}

#[test]
fn the_assessment_is_the_worst_that_is_true() {
    let unwell = |verdict| json!([gate("errors", "http", verdict, json!([1]))]);
    let mut observed = unwell("fail");
    observed[0]["observe_only"] = true.into();
    for (changes, word) in [
        (json!({}), "Progressing"),
        (json!({"gates": observed}), "Progressing"),
        (json!({"waiting": {"kind": "soak"}}), "Soaking"),
        (json!({"waiting": {"kind": "soak"}, "gates": unwell("unknown")}), "Uncertain"),
        (json!({"gates": unwell("fail")}), "Degraded"),
        (json!({"waiting": {"kind": "stall"}}), "Stalled"),
        (json!({"waiting": {"kind": "answer"}}), "Asking"),
        (json!({"rollback": "nodes"}), "Reverting"),
        (json!({"stopping": true}), "Stopping"),
        (json!({"updated_at": "2026-12-01T09:50:00Z"}), "Silent"),
    ] {
        assert_eq!(assessment(&status(changes), NOW.parse().unwrap()).1, word);
    }
}

#[test]
fn a_stall_shows_its_fixes_and_a_rollback_counts_the_other_way() {
    let screen =
        shown(&status(json!({"waiting": {"kind": "stall"}, "rollback": "nodes"})), 79, 22).join("\n");
    for part in ["fix: scale it up", "1.35  draining  1.34", "260         1   699"] {
        assert!(screen.contains(part), "no {part} in\n{screen}");
    }
}
