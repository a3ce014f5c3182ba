//! Making a bundle.

use std::io;

use super::manifest::{self, FORMAT, Journal, Listed, Manifest, Subject};
use super::{JOURNAL, MANIFEST, SEAL, archive, extracts, seal};
use crate::model::Digest;
use crate::report::Dossier;
use crate::store::Chain;

pub fn pack(dossier: &Dossier, chain: &Chain) -> io::Result<Vec<u8>> {
    let (journal, extracts) = (chain.bytes(), extracts::all(dossier));
    let mut files = vec![(JOURNAL.to_owned(), &journal[..])];
    files.extend(extracts.iter().map(|(name, content)| ((*name).to_owned(), &content[..])));
    let mut lost = Vec::new();
    for (path, kept) in manifest::evidence_paths(&dossier.run.evidence).into_iter().zip(&dossier.evidence) {
        match dossier.content(kept) {
            Some(content) => files.push((path, content)),
            None => lost.push(path),
        }
    }
    let manifest = Manifest {
        format: FORMAT,
        undone_by: dossier.undone_by.clone(),
        ekslift: env!("CARGO_PKG_VERSION").into(),
        subject: Subject::of(dossier),
        journal: Journal { records: chain.length(), head: chain.head() },
        files: files.iter().map(|(path, content)| (path.clone(), Listed::of(content))).collect(),
        lost: lost.into_iter().collect(),
    };
    let text = serde_json::to_string_pretty(&manifest)? + "\n";
    let seal = seal::of(chain, Digest::of(text.as_bytes())).map_err(io::Error::other)?;
    files.insert(0, (MANIFEST.into(), text.as_bytes()));
    files.push((SEAL.into(), &seal[..]));

    // One folder, so that unpacking strews nothing.
    let folder = manifest::plain(&format!("ekslift-{}", dossier.run.id));
    let files = files.into_iter().map(|(path, content)| (format!("{folder}/{path}"), content));
    archive::write(files, dossier.status.updated_at)
}
