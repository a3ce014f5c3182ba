//! The store on real files, used as a runner and its readers use it.

mod damage;
mod full_disk;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ekslift_model::journal::StoreError;
use ekslift_model::{Digest, RunId};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{StateDir, evidence, files};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Event {
    number: usize,
    note: String,
}

fn event(number: usize) -> Event {
    Event { number, note: format!("fenced \"node-{number}\"\nin zone é") }
}

fn events(count: usize) -> Vec<Event> {
    (0..count).map(event).collect()
}

fn run() -> RunId {
    RunId::new("20260114-090000-ab12")
}

/// Bytes that do not compress.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A state directory that is removed afterwards.
struct State {
    folder: StateDir,
    _parent: TempDir,
}

impl State {
    fn absent() -> Self {
        let parent = TempDir::new().unwrap();
        Self { folder: StateDir::new(parent.path().join("state/prod-1")), _parent: parent }
    }

    fn with_records(count: usize) -> Self {
        let state = Self::absent();
        state.append(events(count));
        state
    }

    fn append(&self, events: impl IntoIterator<Item = Event>) {
        let mut store = self.folder.open().unwrap();
        events.into_iter().for_each(|event| store.append(&run(), &event).unwrap());
    }

    fn duplicate(&self) -> Self {
        let copy = Self::absent();
        files::copy_tree(self.folder.path(), copy.folder.path()).unwrap();
        copy
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn mirror(&self) -> PathBuf {
        self.folder.mirror(&run()).unwrap().path
    }

    fn refusal(&self) -> StoreError {
        self.folder.open().err().expect("the store opened")
    }

    /// Both copies hold `count` records and take another, and a second opening finds nothing to repair.
    /// Returns the repairs of the first.
    fn reopen_with(&self, count: usize) -> Vec<String> {
        let mut store = self.folder.open().unwrap();
        assert_eq!(store.records::<Event>(&run()).unwrap(), events(count));
        assert_eq!(self.folder.records::<Event>(&run()).unwrap(), events(count));
        store.append(&run(), &event(count)).unwrap();
        let repairs = store.repairs().to_vec();
        drop(store);
        let store = self.folder.open().unwrap();
        assert_eq!(store.repairs(), [""; 0]);
        assert_eq!(store.records::<Event>(&run()).unwrap(), events(count + 1));
        repairs
    }
}

/// Every file under a directory, with its digest.
fn fingerprint(folder: &Path) -> Vec<(String, Digest)> {
    let of = |path: PathBuf| match path.is_dir() {
        true => fingerprint(&path),
        false => vec![(files::name(&path).into(), Digest::of(&fs::read(&path).unwrap()))],
    };
    files::list(folder).unwrap().into_iter().flat_map(of).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn records_survive_reopening_in_a_private_directory() {
    let state = State::with_records(300);
    assert_eq!(state.reopen_with(300), [""; 0]);
    assert_eq!(fs::metadata(state.folder.path()).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn the_format_on_disk_is_fixed() {
    let state = State::with_records(1);
    let body = r#"{"format":1,"run":"20260114-090000-ab12","ordinal":1,"sequence":1,"previous":null,"record":{"number":0,"note":"fenced \"node-0\"\nin zone é"}}"#;
    let line = format!("{{\"sha256\":\"{}\",\"entry\":{body}}}\n", Digest::of(body.as_bytes()));
    assert_eq!(fs::read_to_string(state.mirror()).unwrap(), line);
    fs::write(state.path("status.json"), r#"{"format":1,"content":"paused"}"#).unwrap();
    assert_eq!(state.folder.status::<String>().unwrap().unwrap(), "paused");
}

#[test]
fn readers_create_nothing() {
    let State { folder, _parent } = State::absent();
    assert!(!folder.runner_alive());
    assert_eq!(folder.runs().unwrap(), []);
    assert_eq!(folder.records::<Event>(&run()).unwrap(), []);
    assert_eq!(folder.status::<Event>().unwrap(), None);
    assert_eq!(folder.halt_request::<Event>().unwrap(), None);
    assert!(folder.evidence(&Digest::of(b"")).is_err());
    folder.clear_halt().unwrap();
    assert_eq!(fs::read_dir(_parent.path()).unwrap().count(), 0);
}

#[test]
fn runs_are_listed_as_started_whatever_their_ids() {
    let state = State::absent();
    let started = ["b", "c", "a"].map(RunId::new);
    for run in started.iter().chain(started.iter().rev()) {
        state.folder.open().unwrap().append(run, &run).unwrap();
    }
    fs::write(state.path("runs/.DS_Store"), "").unwrap();
    assert_eq!(state.folder.runs().unwrap(), started);
    fs::remove_file(state.path("head.json")).unwrap();
    assert_eq!(state.folder.runs().unwrap(), started);
    assert_eq!(state.folder.records::<String>(&started[1]).unwrap(), ["c", "c"]);
}

#[test]
fn a_second_opener_is_turned_away_until_the_first_has_gone() {
    let state = State::absent();
    let first = state.folder.open().unwrap();
    assert!(first.folder().runner_alive());
    let refusal = state.refusal();
    assert!(matches!(refusal, StoreError::Locked { .. }), "{refusal}");
    assert!(refusal.hint().contains("ekslift status"));
    drop(first);
    state.reopen_with(0);
}

#[test]
fn deleting_the_lock_file_does_not_let_a_second_runner_in() {
    let state = State::absent();
    let _first = state.folder.open().unwrap();
    fs::remove_file(state.path("run.lock")).unwrap();
    assert!(matches!(state.refusal(), StoreError::Locked { .. }));
}

#[test]
fn readers_beside_a_writer_see_a_growing_prefix() {
    const COUNT: usize = 100;
    let state = State::absent();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut store = state.folder.open().unwrap();
            for event in events(COUNT) {
                store.append(&run(), &event).unwrap();
                store.publish(&event).unwrap();
            }
        });
        let mut seen = 0;
        while !writer.is_finished() {
            state.folder.runner_alive();
            let published = state.folder.status::<Event>().unwrap().map_or(0, |last| last.number + 1);
            let records = state.folder.records::<Event>(&run()).unwrap();
            assert!(records.len() >= seen.max(published));
            seen = records.len();
            assert_eq!(records, events(seen));
        }
    });
    assert_eq!(state.folder.status().unwrap(), Some(event(COUNT - 1)));
}

#[test]
fn a_status_is_current_until_any_run_has_another_record() {
    let state = State::with_records(1);
    let mut store = state.folder.open().unwrap();
    for run in [run(), RunId::new("the-next")] {
        assert!(!state.folder.status_is_current());
        store.publish(&event(0)).unwrap();
        assert!(state.folder.status_is_current());
        store.append(&run, &event(1)).unwrap();
    }
    assert!(!state.folder.status_is_current());
}

#[test]
fn a_halt_request_stays_until_it_is_cleared() {
    let state = State::absent();
    state.folder.request_halt(&event(1)).unwrap();
    let _runner = state.folder.open().unwrap();
    assert_eq!(state.folder.halt_request().unwrap(), Some(event(1)));
    state.folder.request_halt(&event(2)).unwrap();
    assert_eq!(state.folder.halt_request().unwrap(), Some(event(2)));
    state.folder.clear_halt().unwrap();
    assert_eq!(state.folder.halt_request::<Event>().unwrap(), None);
}

#[test]
fn evidence_is_compressed_and_kept_once() {
    let state = State::absent();
    let mut store = state.folder.open().unwrap();
    let log = "launched nodeclaim\n".repeat(10_000);
    let digest = store.keep_evidence(log.as_bytes()).unwrap();
    assert_eq!(store.keep_evidence(log.as_bytes()).unwrap(), Digest::of(log.as_bytes()));
    assert_eq!(state.folder.evidence(&digest).unwrap(), log.as_bytes());
    assert!(files::tree_size(&state.path("evidence")).unwrap() < 2_000);
}

#[test]
fn what_is_refused_before_writing_leaves_the_store_working() {
    let state = State::absent();
    let mut store = state.folder.open().unwrap();
    let too_much = store.keep_evidence(&vec![0; evidence::LIMIT as usize + 1]).unwrap_err();
    assert_eq!(too_much.to_string(), "cannot keep 67108865 bytes of evidence: the limit is 64 MiB");
    for id in ["", "..", "../elsewhere", "a/b"] {
        assert!(matches!(store.append(&RunId::new(id), &event(0)), Err(StoreError::Refused { .. })), "{id}");
    }
    store.append(&run(), &event(0)).unwrap();
    assert_eq!(state.folder.runs().unwrap(), [run()]);
}

#[test]
fn a_record_of_another_shape_is_not_called_damage() {
    let error = State::with_records(1).folder.records::<u32>(&run()).unwrap_err();
    assert!(matches!(error, StoreError::Unrecognised { .. }), "{error}");
}

#[test]
fn a_halt_request_or_a_waiver_in_a_newer_format_is_refused() {
    let state = State::absent();
    files::make_dir(&state.path("waivers")).unwrap();
    for file in ["halt.json", "waivers/one.json"] {
        fs::write(state.path(file), r#"{"format":2,"content":1}"#).unwrap();
    }
    for refusal in [state.folder.halt_request::<u8>().unwrap_err(), state.folder.waivers::<u8>().unwrap_err()]
    {
        assert!(matches!(refusal, StoreError::NewerFormat { found: 2, .. }), "{refusal}");
    }
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let body = r#"{"format":2,"shape":"unknown"}"#;
    let line = format!("{{\"sha256\":\"{}\",\"entry\":{body}}}\n", Digest::of(body.as_bytes()));
    for (file, content) in
        [("head.json", body), ("status.json", body), ("runs/20260114-090000-ab12/journal.jsonl", &line)]
    {
        let state = State::with_records(3);
        fs::write(state.path(file), content).unwrap();
        let before = fingerprint(state.folder.path());
        let refusal = state.refusal();
        assert!(matches!(refusal, StoreError::NewerFormat { found: 2, .. }), "{file}: {refusal}");
        assert_eq!(fingerprint(state.folder.path()), before);
        let read = state.folder.records::<Event>(&run()).and_then(|_| state.folder.status::<Event>());
        assert!(matches!(read, Err(StoreError::NewerFormat { found: 2, .. })), "{file}");
    }
}
