//! Torn tails, flipped bytes and lost files, in each copy and in both.

use std::fs;
use std::path::Path;

use ekslift_model::journal::StoreError;
use fastrand::Rng;

use super::{Event, State, edit, event, events, fingerprint, noise, run};
use crate::store::files;

const RECORDS: usize = 20;

/// `EKSLIFT_STORE_SEEDS` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("EKSLIFT_STORE_SEEDS").map_or(12, |count| count.parse().unwrap())
}

/// Tears the tail off, or flips bits, among the bytes in use: sled pads its file with zeros.
fn spoil(path: &Path, rng: &mut Rng) {
    edit(path, |bytes| {
        let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        let places: Vec<_> = (0..rng.usize(1..4)).map(|_| used[rng.usize(..used.len())]).collect();
        match rng.bool() {
            true => bytes.truncate(places[0]),
            false => places.into_iter().for_each(|at| bytes[at] ^= rng.u8(1..)),
        }
    });
}

fn spoil_line(state: &State, number: usize) {
    edit(&state.mirror(), |bytes| {
        let before: usize =
            bytes.split_inclusive(|&byte| byte == b'\n').take(number - 1).map(<[u8]>::len).sum();
        bytes[before + 100] ^= 1;
    });
}

/// Puts an earlier sled in place, which is how it looks once it has dropped its tail.
fn take_sled(state: &State, from: &State) {
    fs::remove_dir_all(state.path("sled")).unwrap();
    files::copy_tree(&from.path("sled"), &state.path("sled")).unwrap();
}

#[test]
fn damage_to_sled_is_repaired_from_the_mirror_and_kept() {
    // Two openings and a large piece of evidence give sled a snapshot and a blob to damage too.
    let sound = State::with_records(RECORDS / 2);
    let blob = noise(1, 200_000);
    let digest = sound.folder.open().unwrap().keep_evidence(&blob).unwrap();
    sound.append((RECORDS / 2..RECORDS).map(event));
    let mut rebuilt = 0;
    for seed in seeds() {
        let (state, mut rng) = (sound.duplicate(), Rng::with_seed(seed));
        let mut targets =
            [files::list(&state.path("sled")).unwrap(), files::list(&state.path("sled/blobs")).unwrap()]
                .concat();
        targets.retain(|path| path.is_file());
        targets.extend([state.path("sled/db"), state.path("sled/db")]);
        spoil(&rng.choice(targets).unwrap(), &mut rng);
        let damaged = fingerprint(&state.path("sled"));

        // Some of sled's bytes are superseded, and damage there needs no repair.
        if let [repair] = &state.reopen_with(RECORDS)[..] {
            assert!(repair.contains("rebuilt from the mirror"), "seed {seed}: {repair}");
            assert_eq!(fingerprint(&state.path("damaged/001-sled")), damaged, "seed {seed}");
            rebuilt += 1;
        }
        fs::remove_dir_all(state.path("evidence")).unwrap();
        assert_eq!(state.folder.open().unwrap().folder().evidence(&digest).unwrap(), blob, "seed {seed}");
    }
    assert!(rebuilt > seeds().end / 3, "only {rebuilt} seeds did any harm");
}

#[test]
fn damage_to_the_mirror_is_repaired_from_sled_and_kept() {
    let sound = State::with_records(RECORDS);
    for seed in seeds() {
        let state = sound.duplicate();
        spoil(&state.mirror(), &mut Rng::with_seed(seed));
        let damaged = fs::read(state.mirror()).unwrap();
        if let Ok(read) = state.folder.records::<Event>(&run()) {
            assert_eq!(read, events(RECORDS - 1), "seed {seed}: a reader may miss the last record only");
        }
        assert_eq!(state.reopen_with(RECORDS).len(), 1, "seed {seed}");
        let only_short = damaged.is_empty()
            || (damaged.ends_with(b"\n") && fs::read(state.mirror()).unwrap().starts_with(&damaged));
        if !only_short {
            assert_eq!(fs::read(state.path(&format!("damaged/001-{}.jsonl", run()))).unwrap(), damaged);
        }
    }
}

#[test]
fn damage_to_the_head_is_not_taken_for_lost_records() {
    let state = State::with_records(RECORDS);
    let head = fs::read_to_string(state.path("head.json")).unwrap();
    fs::write(state.path("head.json"), head.replace("\"records\": 20", "\"records\": 30")).unwrap();
    assert_eq!(state.folder.records::<Event>(&run()).unwrap(), events(RECORDS));
    assert!(state.reopen_with(RECORDS)[0].starts_with("The head file was damaged"));
}

#[test]
fn any_one_part_can_be_deleted() {
    for (part, repair) in [
        ("sled", "The sled database was missing"),
        ("sled/db", "The sled database"),
        ("runs", "had 0 of 20 records"),
        ("head.json", "The head file was missing"),
    ] {
        let state = State::with_records(RECORDS);
        fs::remove_file(state.path(part)).or_else(|_| fs::remove_dir_all(state.path(part))).unwrap();
        assert_eq!(state.folder.runs().unwrap(), [run()]);
        let repairs = state.reopen_with(RECORDS);
        assert!(matches!(&repairs[..], [only] if only.contains(repair)), "{part}: {repairs:?}");
    }
}

#[test]
fn a_reader_skips_a_torn_last_line_and_reports_any_other() {
    let state = State::with_records(3);
    edit(&state.mirror(), |bytes| bytes.extend(br#"{"sha256":"4f"#));
    assert_eq!(state.folder.records::<Event>(&run()).unwrap(), events(3));
    spoil_line(&state, 2);
    let error = state.folder.records::<Event>(&run()).unwrap_err();
    assert!(error.to_string().ends_with("journal.jsonl: record 2 of 4 is damaged or missing"), "{error}");
    state.reopen_with(3);
}

#[test]
fn a_crash_in_the_middle_of_an_append_keeps_the_record() {
    let state = State::with_records(5);
    let before = state.duplicate();
    state.append([event(5)]);
    fs::copy(before.path("head.json"), state.path("head.json")).unwrap();
    assert_eq!(state.duplicate().reopen_with(6), [""; 0]);
    fs::copy(before.mirror(), state.mirror()).unwrap();
    assert_eq!(state.reopen_with(6).len(), 1);
}

#[test]
fn copies_damaged_in_different_places_repair_each_other() {
    let state = State::with_records(10);
    let earlier = state.duplicate();
    state.append((10..RECORDS).map(event));
    take_sled(&state, &earlier);
    spoil_line(&state, 4);
    assert_eq!(state.reopen_with(RECORDS).len(), 2);
}

#[test]
fn the_head_decides_between_copies_that_disagree() {
    let state = State::with_records(3);
    let other = state.duplicate();
    other.append([event(77), event(78)]);
    state.append([event(3)]);
    take_sled(&state, &other);
    state.reopen_with(4);
}

#[test]
fn records_lost_from_both_copies_stop_the_opening_and_change_nothing() {
    let state = State::with_records(10);
    let earlier = state.duplicate();
    state.append((10..RECORDS).map(event));
    take_sled(&state, &earlier);
    let (tail_gone, headless) = (state.duplicate(), state.duplicate());
    fs::copy(earlier.mirror(), tail_gone.mirror()).unwrap();
    spoil_line(&state, 11);
    spoil_line(&headless, 11);
    fs::remove_file(headless.path("head.json")).unwrap();

    for state in [state, tail_gone, headless] {
        let before = fingerprint(state.folder.path());
        let refusal = state.refusal();
        assert!(matches!(refusal, StoreError::Damaged { .. }));
        let cause = "had 20 records, and neither sled nor the mirror has number 11";
        assert!(refusal.to_string().ends_with(cause), "{refusal}");
        assert!(refusal.hint().contains("aside, then run `ekslift resume --take-over`"));
        assert_eq!(fingerprint(state.folder.path()), before);
    }
}

#[test]
fn random_damage_to_both_copies_never_gives_a_wrong_journal() {
    let sound = State::with_records(RECORDS);
    for seed in seeds() {
        let (state, mut rng) = (sound.duplicate(), Rng::with_seed(seed));
        spoil(&state.path("sled/db"), &mut rng);
        spoil(&state.mirror(), &mut rng);
        match state.folder.open() {
            Ok(store) => assert_eq!(store.records::<Event>(&run()).unwrap(), events(RECORDS), "seed {seed}"),
            Err(error) => assert!(matches!(error, StoreError::Damaged { .. }), "seed {seed}: {error}"),
        }
    }
}

#[test]
fn damaged_evidence_is_never_returned_and_its_loss_stops_nothing() {
    let state = State::with_records(1);
    let digest = state.folder.open().unwrap().keep_evidence(&noise(2, 500)).unwrap();
    let spoil_file = || edit(&state.folder.evidence_file(&digest), |bytes| bytes[200] ^= 1);
    spoil_file();
    assert!(matches!(state.folder.evidence(&digest), Err(StoreError::Unreadable { .. })));
    assert!(state.reopen_with(1)[0].ends_with("it was restored from sled."));
    assert_eq!(state.folder.evidence(&digest).unwrap(), noise(2, 500));

    spoil_file();
    fs::remove_dir_all(state.path("sled")).unwrap();
    assert!(state.reopen_with(2)[0].contains("it is lost"));
    assert_eq!(files::list(&state.path("damaged")).unwrap().len(), 2);
}

#[test]
fn a_damaged_status_is_set_aside() {
    let state = State::with_records(1);
    fs::write(state.path("status.json"), "{\"format\": 1, \"cont").unwrap();
    assert!(state.folder.status::<Event>().is_err());
    assert_eq!(state.reopen_with(1).len(), 1);
    assert_eq!(state.folder.status::<Event>().unwrap(), None);
}
