//! The journal's second copy: a file of JSON lines for each run.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use ekslift_model::RunId;
use ekslift_model::journal::{During, Entry, Result, StoreError};

use super::files;

/// One run's `journal.jsonl`, the plain-text copy of its records in sled.
pub struct Mirror {
    pub path: PathBuf,
    run: RunId,
}

impl Mirror {
    /// A run's id can come from the cluster, so it is not trusted to be a plain name.
    pub fn of(runs: &Path, run: &RunId) -> Result<Self> {
        let plain = run.len() <= 128
            && run.starts_with(|first: char| first.is_ascii_alphanumeric())
            && run.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
        if !plain {
            return Err(StoreError::bad_run_id(run));
        }
        Ok(Self { path: runs.join(&**run).join("journal.jsonl"), run: run.clone() })
    }

    pub fn all(runs: &Path) -> Result<Vec<Self>> {
        let dirs = files::list(runs)?.into_iter().filter(|path| path.is_dir());
        Ok(dirs.filter_map(|dir| Self::of(runs, &RunId::new(files::name(&dir))).ok()).collect())
    }

    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// One item for each line: `None` where it is torn, damaged or another run's.
    pub fn lines(&self) -> Result<Vec<Option<Entry>>> {
        let bytes = files::read(&self.path)?.unwrap_or_default();
        let parse = |line| Ok(Entry::parse(line, &self.path)?.filter(|entry| entry.place.run == self.run));
        bytes.split_inclusive(|&byte| byte == b'\n').map(parse).collect()
    }

    pub fn first(&self) -> Result<Option<Entry>> {
        let Ok(file) = File::open(&self.path) else { return Ok(None) };
        let mut line = Vec::new();
        BufReader::new(file).read_until(b'\n', &mut line).during("read", &self.path)?;
        Entry::parse(&line, &self.path)
    }

    pub fn append(&self, entry: &Entry) -> Result<()> {
        match entry.place.previous {
            Some(_) => files::append(&self.path, &entry.line()),
            None => self.rewrite(std::slice::from_ref(entry)),
        }
    }

    pub fn rewrite(&self, chain: &[Entry]) -> Result<()> {
        self.path.parent().map_or(Ok(()), files::make_dir)?;
        files::replace(&self.path, &chain.iter().flat_map(Entry::line).collect::<Vec<_>>())
    }
}
