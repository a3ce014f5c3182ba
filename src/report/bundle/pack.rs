//! Packs a run's journal, evidence and reports into a bundle.

use std::io;

use ekslift_core::history::RunHistory;
use ekslift_model::Digest;
use ekslift_model::journal::Chain;

use super::manifest::{BundledRun, FORMAT, FileDigest, Journal, Manifest};
use super::{JOURNAL, MANIFEST, SEAL, archive, extracts, manifest, seal};

pub fn pack(run_history: &RunHistory, chain: &Chain) -> io::Result<Vec<u8>> {
    let (journal, extracts) = (chain.bytes(), extracts::all(run_history));
    let mut files = vec![(JOURNAL.to_owned(), &journal[..])];
    files.extend(extracts.iter().map(|(name, content)| ((*name).to_owned(), &content[..])));
    let mut lost = Vec::new();
    for (path, kept) in
        manifest::evidence_paths(&run_history.run.evidence).into_iter().zip(&run_history.evidence)
    {
        match run_history.content(kept) {
            Some(content) => files.push((path, content)),
            None => lost.push(path),
        }
    }
    let manifest = Manifest {
        format: FORMAT,
        undone_by: run_history.undone_by.clone(),
        ekslift: env!("CARGO_PKG_VERSION").into(),
        subject: BundledRun::of(run_history),
        journal: Journal { records: chain.length(), head: chain.head() },
        files: files.iter().map(|(path, content)| (path.clone(), FileDigest::of(content))).collect(),
        lost: lost.into_iter().collect(),
    };
    let text = serde_json::to_string_pretty(&manifest)? + "\n";
    let seal = seal::of(chain, Digest::of(text.as_bytes())).map_err(io::Error::other)?;
    files.insert(0, (MANIFEST.into(), text.as_bytes()));
    files.push((SEAL.into(), &seal[..]));

    // Put every file under one directory, so that unpacking does not scatter them.
    let directory = manifest::plain(&format!("ekslift-{}", run_history.run.id));
    let files = files.into_iter().map(|(path, content)| (format!("{directory}/{path}"), content));
    archive::write(files, run_history.status.updated_at)
}
