//! Tests that verification catches each way of tampering with a bundle.

use std::collections::BTreeMap;
use std::io::Write;

use ekslift_adapters::store::StateDir;
use ekslift_core::history::RunHistory;
use ekslift_core::journal::{Event, Evidence, Record};
use ekslift_model::journal::Chain;
use ekslift_model::{Digest, RunId};
use ekslift_testing::{fuzz, gunzip, gzip};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tar::{EntryType, Header};

use super::archive::is_ours;
use super::pack::pack;
use super::verify::verify;
use super::{BundleError, Files, JOURNAL, MANIFEST, Refusal, SEAL, archive, extracts, manifest, seal};

const NODES: &str = "evidence/01-preflight/nodes.json";

/// The halted run that the command line's tests keep.
fn stored() -> (StateDir, RunId) {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cli/format-1/demo.eu-west-1.111122223333");
    let folder = StateDir::new(path);
    let run = folder.runs().unwrap().remove(0);
    (folder, run)
}

fn packed_without(lost: Option<Digest>) -> Vec<u8> {
    let (folder, run) = stored();
    let chain = folder.chain(&run).unwrap();
    let read = |digest: &Digest| if Some(*digest) == lost { None } else { folder.evidence(digest).ok() };
    let mut run_history = RunHistory::of(chain.records().unwrap(), false, read).unwrap();
    run_history.head = chain.head();
    pack(&run_history, &chain).unwrap()
}

fn packed() -> &'static [u8] {
    static PACKED: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| packed_without(None));
    &PACKED
}

fn files() -> Files {
    let inner = |(path, content): (String, _)| (path.split_once('/').unwrap().1.into(), content);
    archive::read(packed(), 0).unwrap().into_iter().map(inner).collect()
}

/// A tar entry with any name at all, and no end of archive after it.
fn entry(kind: EntryType, name: &str, size: usize, content: &[u8]) -> Vec<u8> {
    let mut header = Header::new_ustar();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

fn file(name: &str, content: &[u8]) -> Vec<u8> {
    entry(EntryType::Regular, name, content.len(), content)
}

/// Repacks the files in another order and under another directory, as `tar` might, with `extra` entries last.
fn repacked(files: &Files, extra: &[u8]) -> Vec<u8> {
    let mut tar = entry(EntryType::Directory, "./copy/", 0, b"");
    tar.extend(files.iter().rev().flat_map(|(path, content)| file(&format!("./copy/{path}"), content)));
    gzip(&[&tar, extra, &[0; 1024]].concat())
}

#[track_caller]
fn flaws(bundle: &[u8]) -> Vec<String> {
    match verify(bundle, 0) {
        Err(Refusal::FailedChecks(flaws)) => flaws.iter().map(BundleError::to_string).collect(),
        Err(Refusal::Newer { why, .. }) => vec![format!("newer: {why}")],
        Ok(_) => Vec::new(),
    }
}

fn flaws_after(change: impl FnOnce(&mut Files)) -> Vec<String> {
    let mut files = files();
    change(&mut files);
    flaws(&repacked(&files, b""))
}

fn edit_manifest(files: &mut Files, edit: impl FnOnce(&mut Value)) {
    let mut manifest = serde_json::from_slice(&files[MANIFEST]).unwrap();
    edit(&mut manifest);
    files.insert(MANIFEST.into(), manifest.to_string().into());
}

/// Changes a file and its line in the manifest alike.
fn forge(files: &mut Files, path: &str, content: Vec<u8>) {
    let line = json!({ "bytes": content.len(), "sha256": Digest::of(&content) });
    edit_manifest(files, |manifest| manifest["files"][path] = line);
    files.insert(path.into(), content);
}

fn rewritten(edit: impl FnOnce(&mut Vec<Record>)) -> Chain {
    let (folder, run) = stored();
    let mut records = folder.records(&run).unwrap();
    edit(&mut records);
    Chain::seal(&run, &records).unwrap()
}

#[test]
fn the_digest_depends_on_the_contents_alone() {
    assert_eq!(packed_without(None), packed());
    assert!(is_ours(packed()) && !is_ours(&gzip(b"another archive")));
    let digest = |bundle: &[u8]| verify(bundle, 0).unwrap().digest;
    assert_eq!(digest(&repacked(&files(), b"")), digest(packed()));
    assert_eq!(digest(packed()), Digest::of(&files()[MANIFEST]));
}

#[test]
fn each_changed_missing_and_added_file_is_named() {
    let listed: Vec<_> = files().into_keys().filter(|path| path != MANIFEST && path != SEAL).collect();
    let changed = flaws_after(|files| {
        listed.iter().for_each(|path| files.get_mut(path).unwrap().push(b' '));
    });
    assert_eq!(changed, listed.iter().map(|path| format!("{path}: it has been changed")).collect::<Vec<_>>());

    let mixed = flaws_after(|files| {
        files.remove(NODES);
        files.get_mut("report.html").unwrap()[100] ^= 1;
        files.insert("notes.txt".into(), Vec::new());
    });
    let expected = [
        &format!("{NODES}: it is missing"),
        "report.html: it has been changed",
        "notes.txt: it has been added",
    ];
    assert_eq!(mixed, expected);
    assert_eq!(
        flaws(&repacked(&files(), &file("beside/report.md", b""))),
        ["beside/report.md: it has been added"]
    );
    assert_eq!(
        flaws(&repacked(&files(), &file("copy//report.md", b""))),
        ["copy/report.md: it is in the archive twice"]
    );
    assert!(flaws_after(|files| _ = files.remove(MANIFEST))[0].starts_with("manifest.json: it is missing"));
}

#[test]
fn the_journal_vouches_for_the_manifest() {
    assert_eq!(
        flaws_after(|files| forge(files, NODES, b"{}".into())),
        [format!("{NODES}: it is not what the journal recorded")]
    );
    assert_eq!(
        flaws_after(|files| forge(files, "evidence/more.json", b"{}".into())),
        ["evidence/more.json: the journal does not name it"]
    );
    let dropped = flaws_after(|files| {
        files.remove(NODES);
        edit_manifest(files, |manifest| _ = manifest["files"].as_object_mut().unwrap().remove(NODES));
    });
    assert_eq!(dropped, [format!("{NODES}: it is missing, though the journal names it")]);
    assert_eq!(
        flaws_after(|files| edit_manifest(files, |manifest| manifest["state"] = "done".into())),
        ["manifest.json: it does not describe the run that the journal holds"]
    );
}

#[test]
fn no_file_can_be_changed_dropped_or_added_along_with_its_line_in_the_manifest() {
    let unsealed = "manifest.json: it or seal.jsonl has been changed since the export";
    for name in extracts::NAMES {
        assert_eq!(
            flaws_after(|files| forge(files, name, b"all went well".into())),
            [format!("{unsealed}; the journal does not give this {name}")]
        );
    }
    let declared_lost = flaws_after(|files| {
        files.remove(NODES);
        edit_manifest(files, |manifest| {
            manifest["files"].as_object_mut().unwrap().remove(NODES);
            manifest["lost"] = json!([NODES]);
        });
    });
    assert!(declared_lost[0].starts_with(unsealed), "{declared_lost:?}");
    assert_eq!(
        flaws_after(|files| forge(files, "sign-off.txt", b"approved".into())),
        ["sign-off.txt: the journal does not name it"]
    );
    for name in [MANIFEST, SEAL] {
        assert_eq!(flaws_after(|files| files.get_mut(name).unwrap().push(b' ')), [unsealed]);
    }
    assert_eq!(flaws_after(|files| _ = files.remove(SEAL)), ["seal.jsonl: it is missing"]);
}

#[test]
fn the_seal_is_the_next_link_of_the_journals_chain() {
    let (files, (_, run)) = (files(), stored());
    let length = |bytes: &[u8]| Chain::parse(bytes, &run, JOURNAL.as_ref()).unwrap().length();
    assert_eq!(length(&[&files[JOURNAL][..], &files[SEAL]].concat()), length(&files[JOURNAL]) + 1);
}

/// A resealed bundle with a different report could come from another version of ekslift, or from a forger.
#[test]
fn another_extract_under_a_new_seal_verifies_with_another_digest_and_is_pointed_out() {
    let (mut files, (folder, run)) = (files(), stored());
    let original = Digest::of(&files[MANIFEST]);
    forge(&mut files, "approvals.json", b"[]".into());
    let resealed = seal::of(&folder.chain(&run).unwrap(), Digest::of(&files[MANIFEST])).unwrap();
    files.insert(SEAL.into(), resealed);
    let verified = verify(&repacked(&files, b"")[..], 0).unwrap();
    assert_eq!(verified.unconfirmed(), ["approvals.json"]);
    assert_ne!(verified.digest, original);
    files.remove("waivers.json");
    edit_manifest(&mut files, |manifest| {
        _ = manifest["files"].as_object_mut().unwrap().remove("waivers.json")
    });
    assert_eq!(flaws(&repacked(&files, b"")), ["waivers.json: it is missing, and every bundle has one"]);
}

#[test]
fn a_cut_or_rewritten_journal_is_caught() {
    let journal = String::from_utf8(files().remove(JOURNAL).unwrap()).unwrap();
    let lines: Vec<_> = journal.split_inclusive('\n').collect();
    let with = |journal: String| flaws_after(|files| forge(files, JOURNAL, journal.into())).concat();
    assert!(with(lines[..lines.len() - 1].concat()).contains("where the manifest says"));
    assert!(with([&lines[..3], &lines[4..]].concat().concat()).ends_with("breaks at record 4"));
    assert!(with(journal.replacen("preflight", "verify", 1)).ends_with("breaks at record 1"));
    assert!(with(journal.clone() + "\n").contains("breaks at record"));

    let resealed = rewritten(|records| {
        let Event::RunStarted(opening) = &mut records[0].event else { panic!() };
        opening.by = "someone else".into();
    });
    assert!(with(String::from_utf8(resealed.bytes()).unwrap()).contains("it has been rewritten"));

    // Cut before the halt, with the manifest's count and head to match.
    let cut = rewritten(|records| records.truncate(records.len() - 2));
    let flaws = flaws_after(|files| {
        forge(files, JOURNAL, cut.bytes());
        edit_manifest(files, |it| it["journal"] = json!({ "records": cut.length(), "head": cut.head() }));
    });
    assert!(flaws[0].ends_with("the journal does not name it"), "{flaws:?}");
}

#[test]
fn links_devices_and_paths_that_lead_outside_are_refused() {
    let sparse = b"27 GNU.sparse.name=../../x\n";
    for (extra, problem) in [
        (file("../outside", b""), "leads outside"),
        (file("copy/../../outside", b""), "leads outside"),
        (file("/outside", b""), "leads outside"),
        (file("copy\\..\\outside", b""), "leads outside"),
        (entry(EntryType::Directory, "../outside/", 0, b""), "leads outside"),
        (entry(EntryType::Symlink, "copy/link", 0, b""), "is a link"),
        (entry(EntryType::Link, "copy/link", 0, b""), "is a link"),
        (entry(EntryType::Fifo, "copy/pipe", 0, b""), "not a plain file"),
        (
            [entry(EntryType::XHeader, "pax", sparse.len(), sparse), file("copy/x", b"")].concat(),
            "not a plain file",
        ),
        ([vec![0; 1024], file("copy/hidden", b"")].concat(), "after the end"),
    ] {
        let flaws = flaws(&repacked(&files(), &extra));
        assert!(flaws.concat().contains(problem), "{flaws:?} is not {problem}");
    }
}

#[test]
fn a_damaged_archive_is_refused() {
    let whole = packed();
    let mut flipped = whole.to_vec();
    flipped[whole.len() - 6] ^= 1;
    for damaged in
        [&whole[..whole.len() / 2], &whole[..whole.len() - 1], &flipped, &[whole, b"tail"].concat()]
    {
        assert!(flaws(damaged).concat().contains("damaged or cut short"));
    }
    assert!(flaws(&[whole, whole].concat()).concat().contains("after the end"));
    for other in [&b""[..], b"format: 1\n"] {
        assert_eq!(flaws(other), ["it is not a .tar.gz, so it is no evidence bundle"]);
    }
}

#[test]
fn bombs_and_bundles_past_the_limits_are_refused() {
    let overflow = ["it unpacks to more than 64 MiB, the limit for a bundle of its size"];
    // The entry declares a size but has no content, so reading it would give a different error.
    assert_eq!(flaws(&gzip(&entry(EntryType::Regular, "bomb", 4 << 30, b""))), overflow);
    // Zeros after the end of the archive have no header that declares their size.
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&vec![0; 1 << 20]).unwrap();
    assert_eq!(flaws(&[packed(), &encoder.finish().unwrap().repeat(65)].concat()), overflow);

    let folders = gzip(&entry(EntryType::Directory, "folder/", 0, b"").repeat(1000)).repeat(21);
    assert_eq!(flaws(&folders), ["it has more than 20000 entries, the limit for a bundle"]);
    let Err(Refusal::FailedChecks(flaws)) = verify(packed(), 129 << 20) else { panic!("it was read") };
    assert_eq!(flaws[0].problem, "it is larger than 128 MiB, the limit for a bundle");
}

#[test]
fn a_newer_format_is_told_from_a_flaw() {
    assert_eq!(
        flaws_after(|files| _ = files.insert(MANIFEST.into(), br#"{"format": 2, "files": []}"#.into())),
        ["newer: it is in bundle format 2, and this ekslift reads up to format 1"]
    );
}

#[test]
fn evidence_that_was_lost_is_declared() {
    let verified = verify(&packed_without(Some(Digest::of(&files()[NODES])))[..], 0).unwrap();
    assert!(verified.manifest.lost.contains(NODES) && !verified.manifest.files.contains_key(NODES));
}

#[test]
fn names_from_the_cluster_become_plain_and_distinct_paths() {
    let named = |name: &str| Evidence { name: name.into(), digest: Digest::of(b""), bytes: 0 };
    assert_eq!(
        manifest::evidence_paths(&["01-halt/../../$(x).log", "../a", "01/A", "01/a"].map(named)),
        ["evidence/01-halt/_.._..___x_.log", "evidence/_../a", "evidence/01/A", "evidence/01/a~2"]
    );
}

/// Whatever is done to the gzip or to the tar inside it, only the same files verify.
#[test]
fn fuzz_bundle_archive() {
    let original = Digest::of(&files()[MANIFEST]);
    fuzz("bundle-archive", 40, vec![packed().to_vec(), gunzip(packed())], move |input| {
        let bundle = if is_ours(input) { input.to_vec() } else { gzip(input) };
        verify(&bundle[..], 0).inspect(|verified| assert_eq!(verified.digest, original)).is_ok()
    });
}

#[test]
fn fuzz_bundle_manifest() {
    let (files, (folder, run)) = (files(), stored());
    let chain = folder.chain(&run).unwrap();
    fuzz("bundle-manifest", 15, vec![files[MANIFEST].clone()], move |input| {
        let mut files = files.clone();
        files.insert(SEAL.into(), seal::of(&chain, Digest::of(input)).unwrap());
        files.insert(MANIFEST.into(), input.to_vec());
        verify(&repacked(&files, b"")[..], 0).is_ok()
    });
}

/// A forger can seal any journal and any evidence, so making a report must cope with any content.
#[test]
fn fuzz_bundle_contents() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cli/bundle-format-1.tar.gz");
    let seeds = [packed().to_vec(), std::fs::read(fixture).unwrap()].map(|bundle| {
        let run_history = verify(&bundle[..], 0).unwrap().run_history;
        let evidence: BTreeMap<String, Value> = (run_history.evidence.iter())
            .filter_map(|kept| {
                Some((kept.item.digest.to_string(), serde_json::from_slice(run_history.content(kept)?).ok()?))
            })
            .collect();
        json!([run_history.records, evidence]).to_string().into_bytes()
    });
    fuzz("bundle-contents", 30, seeds.into(), |input| {
        let parsed = serde_json::from_slice::<(Vec<Record>, BTreeMap<String, Value>)>(input);
        let Ok((records, evidence)) = parsed else { return false };
        let read = |digest: &Digest| Some(evidence.get(&digest.to_string())?.to_string().into_bytes());
        RunHistory::of(records, false, read).inspect(|run_history| drop(extracts::all(run_history))).is_ok()
    });
}
