//! A snapshot on disk: gzip around lines of JSON. A header, the facts, then one object a line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use ekslift_model::snapshot::{Facts, Kind, Snapshot};
use ekslift_model::text::{cut_to, size};
use ekslift_model::upgrade::Fix;
use flate2::bufread::MultiGzDecoder;
use flate2::{Compression, GzBuilder};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::allowlist::shape_of;
use super::bounds;
use super::bounds::Tally;

const FORMAT: u64 = 1;
const GZIP: [u8; 2] = [0x1f, 0x8b];
/// Written in the gzip header, so that a snapshot can be recognised without unpacking it.
const SIGNATURE: &[u8] = b"ekslift snapshot";

const LARGEST_FILE: u64 = 128 << 20;
const LARGEST_UNPACKED: u64 = 512 << 20;
const LONGEST_FACTS: u64 = 64 << 20;
const LONGEST_LINE: u64 = 2 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    ekslift_snapshot: u64,
    written_by: String,
    taken_at: Timestamp,
    anonymized: bool,
    /// How many of each kind follow the facts, in this order.
    objects: BTreeMap<String, usize>,
}

/// An error in reading or packing a snapshot file, with the file's path.
#[derive(Debug, thiserror::Error)]
#[error("{} {problem}", path.display())]
pub struct SnapshotError {
    path: PathBuf,
    problem: Problem,
}

/// The reason that a file is not a usable snapshot.
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("cannot be read: {0}")]
    Unreadable(io::ErrorKind),
    #[error("is not a snapshot from ekslift")]
    Foreign,
    #[error("is a snapshot of format {0}, and this ekslift reads up to format {newest}", newest = FORMAT)]
    Newer(u64),
    #[error("is past the limits of a snapshot: {0}")]
    TooLarge(String),
    #[error("is damaged: {0}")]
    Damaged(String),
}

impl SnapshotError {
    pub fn hint(&self) -> Fix {
        let snapshot = Fix::ekslift("snapshot --out FILE");
        match self.problem {
            Problem::Unreadable(_) | Problem::Foreign => "name a file that " + snapshot + " wrote",
            Problem::Newer(_) => "update ekslift, or take the snapshot again with this one".into(),
            Problem::TooLarge(_) => {
                "use the live cluster: `check` and `plan` have no such limits there".into()
            }
            Problem::Damaged(_) => "copy the file again, or take another with " + snapshot,
        }
    }
}

/// Whether a file that starts with these bytes is a snapshot.
pub fn is_snapshot(opening: &[u8]) -> bool {
    opening.starts_with(&GZIP) && opening.windows(SIGNATURE.len()).any(|window| window == SIGNATURE)
}

/// Encodes a snapshot, and fails if the result could not be read back. `path` is only for the error.
pub fn pack(snapshot: &Snapshot, path: &Path) -> Result<Vec<u8>, SnapshotError> {
    let packed = packed(snapshot).map_err(|error| Problem::Unreadable(error.kind()));
    let checked = packed.and_then(|bytes| unpack(&bytes).map(|_| bytes));
    checked.map_err(|problem| SnapshotError { path: path.into(), problem })
}

fn packed(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let by_name: BTreeMap<_, _> = snapshot.objects.iter().map(|(kind, all)| (kind.name(), all)).collect();
    let header = Header {
        ekslift_snapshot: FORMAT,
        written_by: format!("ekslift {}", env!("CARGO_PKG_VERSION")),
        taken_at: snapshot.taken_at,
        anonymized: snapshot.anonymized,
        objects: by_name.iter().map(|(name, all)| (String::from(*name), all.len())).collect(),
    };
    let (header, facts) = (serde_json::to_string(&header)?, serde_json::to_string(&snapshot.facts)?);
    let mut file = GzBuilder::new().comment(SIGNATURE).write(Vec::new(), Compression::default());
    let objects = by_name.into_values().flatten().map(|text| &**text);
    for line in [header.as_str(), facts.as_str()].into_iter().chain(objects) {
        file.write_all(line.as_bytes())?;
        file.write_all(b"\n")?;
    }
    file.finish()
}

pub fn load(path: &Path) -> Result<Snapshot, SnapshotError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    let loaded = read.map_err(|error| Problem::Unreadable(error.kind())).and_then(|_| unpack(&bytes));
    loaded.map_err(|problem| SnapshotError { path: path.into(), problem })
}

/// The file's uncompressed contents. Plain text is accepted too, since a browser may have unpacked the download.
fn contents(bytes: &[u8]) -> Box<dyn BufRead + '_> {
    match bytes.starts_with(&GZIP) {
        true => Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(bytes))),
        false => Box::new(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)),
    }
}

fn unpack(bytes: &[u8]) -> Result<Snapshot, Problem> {
    let mut lines = Lines { source: contents(bytes), line: Vec::new(), number: 0 };
    let header = header(&mut lines, bytes)?;
    bounds::check_header(header.taken_at, &header.objects)?;
    check_whole(bytes)?;

    let facts: Facts = lines.next(LONGEST_FACTS)?;
    bounds::check_facts(&facts)?;
    let (mut objects, mut tally) = (BTreeMap::new(), Tally::default());
    for (name, count) in &header.objects {
        // A later release may keep more kinds in the same format.
        let (kind, mut kept) = (Kind::ALL.iter().copied().find(|kind| kind.name() == name), Vec::new());
        for _ in 0..*count {
            let (object, mut shape_error): (Value, _) = (lines.next(LONGEST_LINE)?, None);
            let Some(kind) = kind else { continue };
            // Check types here, because all later code relies on an object having its allowlisted shape.
            let object = shape_of(kind).trim(object, "the object", &mut shape_error).unwrap_or_default();
            if let Some(field) = shape_error {
                return Err(lines.damaged(format_args!("has a {name} whose `{field}` is of the wrong type")));
            }
            if object["metadata"]["name"].as_str().is_none_or(str::is_empty) {
                return Err(lines.damaged(format_args!("has a {name} with no name")));
            }
            tally.add(kind, &object);
            kept.push(object.to_string().into_boxed_str());
        }
        objects.extend(kind.map(|kind| (kind, kept)));
    }
    if lines.read(LONGEST_LINE)? {
        return Err(lines.damaged("is one more than its header lists"));
    }
    let snapshot = Snapshot { taken_at: header.taken_at, anonymized: header.anonymized, facts, objects };
    tally.check()?;
    bounds::check_gaps(&snapshot)?;
    Ok(snapshot)
}

fn header(lines: &mut Lines, bytes: &[u8]) -> Result<Header, Problem> {
    let first = match lines.next::<Value>(LONGEST_LINE) {
        Err(problem) if is_snapshot(bytes.get(..64).unwrap_or(bytes)) => return Err(problem),
        first => first.unwrap_or_default(),
    };
    match first["ekslift_snapshot"].as_u64() {
        Some(FORMAT) => serde_json::from_value(first).map_err(|error| lines.not_json(&error)),
        Some(newer) if newer > FORMAT => Err(Problem::Newer(newer)),
        _ => Err(Problem::Foreign),
    }
}

/// Checks the size and the gzip checksum before the objects are parsed, which is much slower.
fn check_whole(bytes: &[u8]) -> Result<(), Problem> {
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(Problem::TooLarge(format!("it is larger than {}", size(LARGEST_FILE))));
    }
    match io::copy(&mut contents(bytes).take(LARGEST_UNPACKED + 1), &mut io::sink()).map_err(broken)? {
        ..=LARGEST_UNPACKED => Ok(()),
        _ => Err(Problem::TooLarge(format!("it unpacks to more than {}", size(LARGEST_UNPACKED)))),
    }
}

fn broken(error: io::Error) -> Problem {
    Problem::Damaged(match error.kind() {
        io::ErrorKind::UnexpectedEof => "it is cut short".into(),
        _ => format!("it does not unpack ({error})"),
    })
}

struct Lines<'a> {
    source: Box<dyn BufRead + 'a>,
    line: Vec<u8>,
    number: usize,
}

impl Lines<'_> {
    /// False at the end of the file.
    fn read(&mut self, longest: u64) -> Result<bool, Problem> {
        self.line.clear();
        self.number += 1;
        (&mut self.source).take(longest + 1).read_until(b'\n', &mut self.line).map_err(broken)?;
        if self.line.len() as u64 > longest {
            return Err(Problem::TooLarge(format!("line {} is longer than {}", self.number, size(longest))));
        }
        Ok(!self.line.trim_ascii().is_empty())
    }

    fn next<T: DeserializeOwned>(&mut self, longest: u64) -> Result<T, Problem> {
        if !self.read(longest)? {
            return Err(self.damaged("is missing"));
        }
        serde_json::from_slice(&self.line).map_err(|error| self.not_json(&error))
    }

    fn not_json(&self, error: &serde_json::Error) -> Problem {
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
        self.damaged(format_args!("cannot be read ({})", cut_to(200, cause.into())))
    }

    fn damaged(&self, what: impl std::fmt::Display) -> Problem {
        Problem::Damaged(format!("line {} {what}", self.number))
    }
}
