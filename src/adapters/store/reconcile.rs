//! Recovery when the store opens: rebuilds the journal from sled, the mirror and the head, then makes all three agree.
//!
//! Nothing changes until the whole journal is known. The plain files are repaired before sled is
//! replaced, so a crash part of the way through loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ekslift_model::journal::{Entry, Result, StoreError};
use ekslift_model::{Digest, RunId};
use serde::de::IgnoredAny;

use super::database::{Contents, Database, Inspection};
use super::head::{Head, Tip};
use super::mirror::Mirror;
use super::{StateDir, database, document, evidence, files};

/// The open database and the head once all copies of the journal agree, with a note of each repair.
pub struct Reconciled {
    pub database: Database,
    pub head: Head,
    pub repairs: Vec<String>,
}

pub fn reconcile(folder: &StateDir) -> Result<Reconciled> {
    let (status_file, head_file) = (folder.status_file(), folder.head_file());
    let old_head = Found::from(Head::read(&head_file))?;
    let status = Found::from(document::read::<IgnoredAny>(&status_file))?;
    let mut runs = mirrored_runs(folder)?;

    let sled = database::inspect(&folder.sled_dir(), &folder.scratch_dir())?;
    let nothing = Contents::default();
    let in_sled = if let Inspection::Read(contents) = &sled { contents } else { &nothing };
    for entry in in_sled.entries(&folder.sled_dir())? {
        runs.entry(entry.place.run.clone()).or_default().sled.push(entry);
    }
    if let Found::Sound(head) = &old_head {
        head.runs.iter().for_each(|(run, tip)| runs.entry(run.clone()).or_default().tip = Some(*tip));
    }
    let damaged = |cause| StoreError::Damaged { path: folder.path().into(), cause };
    let chains: Vec<_> =
        runs.iter().map(|(run, copies)| copies.chain(run).map_err(damaged)).collect::<Result<_>>()?;

    let mut repair = Repair { folder, notes: Vec::new() };
    let (mut truth, mut head) = (Contents::default(), Head::default());
    for ((run, copies), chain) in runs.iter().zip(&chains) {
        repair.mirror(run, &copies.mirror, chain)?;
        chain.iter().for_each(|entry| truth.add_entry(entry));
        chain.last().into_iter().for_each(|last| head.advance(last));
    }
    repair.evidence(in_sled, &mut truth)?;
    repair.status(&status)?;
    repair.head(&old_head, &head)?;
    let database = repair.sled(&sled, truth)?;
    Ok(Reconciled { database, head, repairs: repair.notes })
}

/// The state of the head or the status file, either of which can be rebuilt.
enum Found<T> {
    Missing,
    Damaged,
    Sound(T),
}

impl<T> Found<T> {
    fn from(read: Result<Option<T>>) -> Result<Self> {
        match read {
            Err(StoreError::Unreadable { .. }) => Ok(Self::Damaged),
            read => Ok(read?.map_or(Self::Missing, Self::Sound)),
        }
    }
}

/// What sled, the mirror and the head each hold of one run.
#[derive(Default)]
struct Copies {
    sled: Vec<Entry>,
    mirror: Vec<Option<Entry>>,
    tip: Option<Tip>,
}

fn mirrored_runs(folder: &StateDir) -> Result<BTreeMap<RunId, Copies>> {
    let copies =
        |mirror: Mirror| Ok((mirror.run().clone(), Copies { mirror: mirror.lines()?, ..Copies::default() }));
    Mirror::all(&folder.runs_dir())?.into_iter().map(copies).collect()
}

impl Copies {
    /// The run's records, each from whichever copy has it. The error says what is lost.
    fn chain(&self, run: &RunId) -> std::result::Result<Vec<Entry>, String> {
        let (sled, mirror) = (self.sled.iter(), self.mirror.iter().flatten());
        let preferring_sled = link(sled.clone().chain(mirror.clone()));
        let found = preferring_sled.len() as u64;
        let lost = |existed| {
            format!(
                "run {run} had {existed} records, and neither sled nor the mirror has number {}",
                found + 1
            )
        };
        let Some(tip) = self.tip else {
            // Without a head, a later record is the only proof of a loss.
            let last = sled.chain(mirror).map(|entry| entry.place.sequence).max().unwrap_or(0);
            return if last > found { Err(lost(last)) } else { Ok(preferring_sled) };
        };
        if tip.is_in(&preferring_sled) {
            return Ok(preferring_sled);
        }
        // Copies restored from different backups can disagree, and then the head decides.
        let chain = Some(link(mirror.chain(sled))).filter(|chain| tip.is_in(chain));
        chain.ok_or_else(|| match found < tip.records {
            true => lost(tip.records),
            false => format!("record {} of run {run} is not the one that was written", tip.records),
        })
    }
}

/// Follows the hash chain from the first record. If two entries have the same predecessor, the first given wins.
fn link<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Entry> {
    let mut successors = BTreeMap::new();
    for entry in entries {
        successors.entry(entry.place.previous).or_insert(entry);
    }
    std::iter::successors(successors.get(&None), |last| successors.get(&Some(last.hash)))
        .map(|&entry| entry.clone())
        .collect()
}

struct Repair<'a> {
    folder: &'a StateDir,
    notes: Vec<String>,
}

impl Repair<'_> {
    fn mirror(&mut self, run: &RunId, lines: &[Option<Entry>], chain: &[Entry]) -> Result<()> {
        let sound = lines.iter().zip(chain).take_while(|(line, entry)| line.as_ref() == Some(entry)).count();
        let mirror = self.folder.mirror(run)?;
        if sound < lines.len() {
            let kept = self.copy_aside(&mirror.path, &format!("{run}.jsonl"))?;
            self.notes.push(format!(
                "The mirror of run {run} was torn or damaged from line {}, and was rewritten from sled. \
                 The old file is {}.",
                sound + 1,
                kept.display()
            ));
        } else if sound < chain.len() {
            self.notes.push(format!(
                "The mirror of run {run} had {sound} of {} records, and the rest were copied from sled.",
                chain.len()
            ));
        } else {
            return Ok(());
        }
        mirror.rewrite(chain)
    }

    /// Evidence that both copies have lost is reported, but does not hold up a run.
    fn evidence(&mut self, in_sled: &Contents, truth: &mut Contents) -> Result<()> {
        files::make_dir(&self.folder.evidence_dir())?;
        let in_sled: BTreeMap<_, _> = in_sled.evidence().collect();
        let digests: BTreeSet<_> =
            self.folder.evidence_digests()?.into_iter().chain(in_sled.keys().copied()).collect();
        for digest in digests {
            if let Some(packed) = self.evidence_file(&digest, in_sled.get(&digest).copied())? {
                truth.add_evidence(&digest, packed);
            }
        }
        Ok(())
    }

    fn evidence_file(&mut self, digest: &Digest, in_sled: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let path = self.folder.evidence_file(digest);
        let in_file = files::read(&path)?;
        // Copies that agree are not unpacked, which keeps opening quick.
        if in_file.as_deref() == in_sled {
            return Ok(in_file);
        }
        let is_sound = |packed: &[u8]| evidence::unpack(digest, packed).is_some();
        let in_sled = in_sled.filter(|packed| is_sound(packed)).map(Vec::from);
        if in_file.as_deref().is_some_and(is_sound) {
            return Ok(in_sled.or(in_file));
        }
        let fault = match in_file {
            Some(_) => format!("damaged (the old file is {})", self.move_aside(&path)?.display()),
            None => "missing".into(),
        };
        let outcome = match &in_sled {
            Some(packed) => files::replace(&path, packed).map(|()| "it was restored from sled")?,
            None => "it is lost, because sled has no sound copy either",
        };
        self.notes.push(format!("The file of evidence {digest:.12} was {fault}; {outcome}."));
        Ok(in_sled)
    }

    fn status(&mut self, status: &Found<IgnoredAny>) -> Result<()> {
        if matches!(status, Found::Damaged) {
            let kept = self.move_aside(&self.folder.status_file())?;
            self.notes.push(format!("The status file was damaged, and was moved to {}.", kept.display()));
        }
        Ok(())
    }

    fn head(&mut self, old: &Found<Head>, head: &Head) -> Result<()> {
        let path = self.folder.head_file();
        let fault = match old {
            Found::Sound(old) if old == head => return Ok(()),
            // One record behind, as after a crash in the middle of an append.
            Found::Sound(_) => return head.write(&path),
            Found::Missing if head.runs.is_empty() => return head.write(&path),
            Found::Missing => "missing".into(),
            Found::Damaged => format!("damaged (the old file is {})", self.move_aside(&path)?.display()),
        };
        self.notes.push(format!("The head file was {fault}; it was rewritten from the journal."));
        head.write(&path)
    }

    fn sled(&mut self, sled: &Inspection, truth: Contents) -> Result<Database> {
        let path = self.folder.sled_dir();
        let mut fault = match sled {
            Inspection::Read(contents) if *contents == truth => return Database::open(&path),
            Inspection::Missing if truth.is_empty() => return Database::open(&path),
            Inspection::Missing => "was missing".into(),
            Inspection::Read(_) => "had lost or damaged records".into(),
            Inspection::Broken { cause } => format!("could not be read ({})", cause.escape_debug()),
        };
        fault += ", and was rebuilt from the mirror.";
        if path.exists() {
            fault += &format!(" The old one is {}.", self.move_aside(&path)?.display());
        }
        self.notes.push(format!("The sled database {fault}"));
        let mut database = Database::open(&path)?;
        database.fill(truth)?;
        Ok(database)
    }

    fn move_aside(&self, path: &Path) -> Result<PathBuf> {
        let kept = self.unused_name(files::name(path))?;
        files::rename(path, &kept)?;
        Ok(kept)
    }

    /// Like `move_aside`, for a file that readers must never find missing.
    fn copy_aside(&self, path: &Path, name: &str) -> Result<PathBuf> {
        let kept = self.unused_name(name)?;
        files::replace(&kept, &files::read(path)?.unwrap_or_default())?;
        Ok(kept)
    }

    fn unused_name(&self, name: &str) -> Result<PathBuf> {
        let dir = self.folder.damaged_dir();
        files::make_dir(&dir)?;
        let number = |path: &PathBuf| files::name(path).split_once('-')?.0.parse::<u32>().ok();
        let last = files::list(&dir)?.iter().filter_map(number).max().unwrap_or(0);
        Ok(dir.join(format!("{:03}-{name}", u64::from(last) + 1)))
    }
}
