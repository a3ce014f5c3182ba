//! Writes that fail for want of space.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use ekslift_model::journal::StoreError;
use tempfile::TempDir;

use super::{Event, State, event, events, noise, run};
use crate::store::{StateDir, files};

#[test]
#[cfg(target_os = "linux")]
fn after_a_failed_write_the_store_takes_no_more() {
    let state = State::with_records(3);
    let mut store = state.folder.open().unwrap();
    std::os::unix::fs::symlink("/dev/full", state.path("status.json.tmp")).unwrap();
    assert!(matches!(store.publish(&event(0)), Err(StoreError::DiskFull { .. })));

    let refusal = store.append(&run(), &event(3)).unwrap_err();
    assert!(refusal.to_string().contains("after an earlier failure: no space is left"), "{refusal}");
    assert!(store.keep_evidence(b"log").is_err() && store.publish(&event(0)).is_err());
    assert_eq!(store.records::<Event>(&run()).unwrap(), events(3));
    drop(store);
    state.reopen_with(3);
}

#[test]
fn a_directory_removed_under_a_runner_fails_its_next_write() {
    let state = State::with_records(3);
    let mut store = state.folder.open().unwrap();
    fs::remove_dir_all(state.folder.path()).unwrap();
    assert!(matches!(store.append(&run(), &event(3)), Err(StoreError::Io { .. })));
}

/// Takes all of a disk's free space but `spare` bytes.
fn fill_disk(ballast: &Path, spare: u64) {
    let mut file = fs::File::create(ballast).unwrap();
    while file.write_all(&[1; 4096]).is_ok() {}
    file.set_len(file.metadata().unwrap().len().saturating_sub(spare)).unwrap();
}

#[test]
#[ignore = "fills the file system of 16 to 64 MiB at $EKSLIFT_SMALL_DISK"]
fn a_disk_that_really_fills_loses_nothing() {
    let disk = PathBuf::from(std::env::var_os("EKSLIFT_SMALL_DISK").expect("EKSLIFT_SMALL_DISK is not set"));
    assert!(fs4::total_space(&disk).unwrap() <= 64 << 20, "that disk is too large to fill");
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let parent = TempDir::new_in(&disk).unwrap();
        let ballast = parent.path().join("ballast");
        let state = State { folder: StateDir::new(parent.path().join("prod-1")), _parent: parent };
        let mut store = state.folder.open().unwrap();
        fill_disk(&ballast, rng.u64(..600_000));

        // Evidence is small, or large enough for one of sled's blobs, or left out.
        let evidence_size = [0, 3_000, 150_000][seed as usize % 3];
        let (mut records, mut digests) = (0, Vec::new());
        let mut write = || -> Result<(), StoreError> {
            loop {
                store.append(&run(), &event(records))?;
                records += 1;
                store.publish(&records)?;
                if evidence_size > 0 {
                    digests.push(store.keep_evidence(&noise(rng.u64(..), evidence_size))?);
                }
            }
        };
        let failure = write().unwrap_err();
        assert!(matches!(failure, StoreError::DiskFull { .. }), "seed {seed}: {failure}");
        assert!(state.folder.records::<Event>(&run()).unwrap().starts_with(&events(records)));
        drop(store);
        assert!(matches!(state.refusal(), StoreError::DiskFull { needed: Some(_), .. }));

        fs::remove_file(ballast).unwrap();
        // A sled that could not close keeps its lock until the process ends. The same bytes in a new
        // file are what the next process finds.
        files::replace(&state.path("sled/db"), &fs::read(state.path("sled/db")).unwrap()).unwrap();
        let store = state.folder.open().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let kept = store.records::<Event>(&run()).unwrap().len();
        println!("seed {seed}: {failure}; {records} acknowledged, {kept} kept; {:?}", store.repairs());
        assert!(kept == records || kept == records + 1);
        digests.iter().for_each(|digest| drop(state.folder.evidence(digest).unwrap()));
        drop(store);
        state.reopen_with(kept);
    }
}
