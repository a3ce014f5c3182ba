//! The `.tar.gz` itself. It is read into memory, within limits, and no name in it ever reaches the disk.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use flate2::{Compression, GzBuilder};
use jiff::Timestamp;
use tar::{Entry, EntryType, Header};

use super::{Files, Flaw};
use crate::model::size;

const MIB: u64 = 1 << 20;
const MOST_PACKED: u64 = 128 * MIB;
const MOST_UNPACKED: u64 = 512 * MIB;
const MOST_ENTRIES: usize = 20_000;
/// Evidence packs about 15 to 1, and zeros 1,000 to 1. Any bundle may hold `ALWAYS_ALLOWED`.
const MOST_RATIO: u64 = 200;
const ALWAYS_ALLOWED: u64 = 64 * MIB;

const GZIP: [u8; 2] = [0x1f, 0x8b];
/// In gzip's header, straight after its ten fixed bytes.
const COMMENT: &str = "ekslift evidence bundle";

pub fn is_ours(opening: &[u8]) -> bool {
    opening.starts_with(&GZIP) && opening.get(10..).is_some_and(|rest| rest.starts_with(COMMENT.as_bytes()))
}

/// The same files give the same bytes.
pub fn write<'a>(
    files: impl IntoIterator<Item = (String, &'a [u8])>,
    time: Timestamp,
) -> io::Result<Vec<u8>> {
    let mut archive =
        tar::Builder::new(GzBuilder::new().comment(COMMENT).write(Vec::new(), Compression::default()));
    for (path, content) in files {
        let mut header = Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(time.as_second().try_into().unwrap_or(0));
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content)?;
    }
    archive.into_inner()?.finish()
}

/// `length` is the file's, or 0 for a pipe.
pub fn read(source: impl Read, length: u64) -> Result<Files, Flaw> {
    let too_large =
        || Flaw::whole(format_args!("it is larger than {}, the limit for a bundle", size(MOST_PACKED)));
    if length > MOST_PACKED {
        return Err(too_large());
    }
    let mut packed = Vec::new();
    source.take(MOST_PACKED + 1).read_to_end(&mut packed).map_err(damaged)?;
    if packed.len() as u64 > MOST_PACKED {
        return Err(too_large());
    }
    if !packed.starts_with(&GZIP) {
        return Err(Flaw::whole("it is not a .tar.gz, so it is no evidence bundle"));
    }
    let allowed = (packed.len() as u64 * MOST_RATIO).clamp(ALWAYS_ALLOWED, MOST_UNPACKED);
    let mut stream = MultiGzDecoder::new(&packed[..]).take(allowed + 1);
    let files = entries(&mut stream, allowed).and_then(|files| rest_is_blank(&mut stream).map(|()| files));
    if stream.limit() == 0 { Err(overflows(allowed)) } else { files }
}

fn entries(stream: impl Read, allowed: u64) -> Result<Files, Flaw> {
    let mut files = Files::new();
    for (index, entry) in tar::Archive::new(stream).entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        if index >= MOST_ENTRIES {
            return Err(Flaw::whole(format_args!(
                "it has more than {MOST_ENTRIES} entries, the limit for a bundle"
            )));
        }
        // By its own word, so that a bomb is refused unread.
        if entry.raw_file_position().saturating_add(entry.size()) > allowed {
            return Err(overflows(allowed));
        }
        let Some(path) = file_path(&mut entry)? else { continue };
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(damaged)?;
        if files.insert(path.clone(), content).is_some() {
            return Err(Flaw::of(&path, "it is in the archive twice"));
        }
    }
    Ok(files)
}

/// `None` for a folder, which `tar` lists when someone packs a bundle again.
fn file_path(entry: &mut Entry<impl Read>) -> Result<Option<String>, Flaw> {
    let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if path.starts_with('/') || path.contains('\\') || parts.contains(&"..") {
        return Err(Flaw::of(&path, "this path leads outside the bundle"));
    }
    // GNU tar would unpack such an entry under another name than the one that is checked here.
    let mut extensions = entry.pax_extensions().map_err(damaged)?.into_iter().flatten();
    let is_sparse = extensions.any(|it| it.is_ok_and(|it| it.key_bytes().starts_with(b"GNU.sparse")));
    match entry.header().entry_type() {
        EntryType::Regular if !is_sparse && !path.ends_with('/') => Ok(Some(parts.join("/"))),
        EntryType::Directory if !is_sparse && entry.size() == 0 => Ok(None),
        EntryType::Symlink | EntryType::Link => Err(Flaw::of(&path, "it is a link, and a bundle holds none")),
        _ => Err(Flaw::of(&path, "it is not a plain file")),
    }
}

/// Reading to the end also checks gzip's own checksum.
fn rest_is_blank(stream: &mut impl Read) -> Result<(), Flaw> {
    let mut block = [0; 1 << 16];
    loop {
        match stream.read(&mut block).map_err(damaged)? {
            0 => return Ok(()),
            read if block[..read].iter().all(|&byte| byte == 0) => {}
            _ => return Err(Flaw::whole("something has been added after the end of the archive")),
        }
    }
}

fn overflows(allowed: u64) -> Flaw {
    let whose = if allowed == MOST_UNPACKED { "a bundle" } else { "a bundle of its size" };
    Flaw::whole(format_args!("it unpacks to more than {}, the limit for {whose}", size(allowed)))
}

fn damaged(error: io::Error) -> Flaw {
    let cause: String = error.to_string().chars().take(120).collect();
    Flaw::whole(format_args!("the archive is damaged or cut short ({cause})"))
}
