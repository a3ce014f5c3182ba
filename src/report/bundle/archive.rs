//! Writes and reads a bundle's `.tar.gz`. Reading stays in memory, within size limits, and writes nothing to disk.

use std::io;
use std::io::Read;

use ekslift_model::text::size;
use flate2::read::MultiGzDecoder;
use flate2::{Compression, GzBuilder};
use jiff::Timestamp;
use tar::{Entry, EntryType, Header};

use super::{BundleError, Files};

const MIB: u64 = 1 << 20;
const MOST_PACKED: u64 = 128 * MIB;
const MOST_UNPACKED: u64 = 512 * MIB;
const MOST_ENTRIES: usize = 20_000;
/// The highest compression ratio accepted. Evidence compresses about 15 to 1, and zeros 1,000 to 1. A bundle may unpack
/// to `ALWAYS_ALLOWED` bytes whatever its ratio.
const MOST_RATIO: u64 = 200;
const ALWAYS_ALLOWED: u64 = 64 * MIB;

const GZIP: [u8; 2] = [0x1f, 0x8b];
/// Marks a file as an ekslift bundle. The comment follows the ten fixed bytes of gzip's header.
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

/// `length` is the size of the file in bytes, or 0 for a pipe.
pub fn read(source: impl Read, length: u64) -> Result<Files, BundleError> {
    let too_large = || {
        BundleError::whole(format_args!("it is larger than {}, the limit for a bundle", size(MOST_PACKED)))
    };
    if length > MOST_PACKED {
        return Err(too_large());
    }
    let mut packed = Vec::new();
    source.take(MOST_PACKED + 1).read_to_end(&mut packed).map_err(damaged)?;
    if packed.len() as u64 > MOST_PACKED {
        return Err(too_large());
    }
    if !packed.starts_with(&GZIP) {
        return Err(BundleError::whole("it is not a .tar.gz, so it is no evidence bundle"));
    }
    let allowed = (packed.len() as u64 * MOST_RATIO).clamp(ALWAYS_ALLOWED, MOST_UNPACKED);
    let mut stream = MultiGzDecoder::new(&packed[..]).take(allowed + 1);
    let files = entries(&mut stream, allowed).and_then(|files| rest_is_blank(&mut stream).map(|()| files));
    if stream.limit() == 0 { Err(overflows(allowed)) } else { files }
}

fn entries(stream: impl Read, allowed: u64) -> Result<Files, BundleError> {
    let mut files = Files::new();
    for (index, entry) in tar::Archive::new(stream).entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        if index >= MOST_ENTRIES {
            return Err(BundleError::whole(format_args!(
                "it has more than {MOST_ENTRIES} entries, the limit for a bundle"
            )));
        }
        // Check the size that the header declares, so that a decompression bomb is refused before it is read.
        if entry.raw_file_position().saturating_add(entry.size()) > allowed {
            return Err(overflows(allowed));
        }
        let Some(path) = file_path(&mut entry)? else { continue };
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(damaged)?;
        if files.insert(path.clone(), content).is_some() {
            return Err(BundleError::of(&path, "it is in the archive twice"));
        }
    }
    Ok(files)
}

/// `None` for a directory, which `tar` lists when someone repacks a bundle.
fn file_path(entry: &mut Entry<impl Read>) -> Result<Option<String>, BundleError> {
    let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if path.starts_with('/') || path.contains('\\') || parts.contains(&"..") {
        return Err(BundleError::of(&path, "this path leads outside the bundle"));
    }
    // GNU tar can unpack a sparse entry under a different name from the one that is checked here.
    let mut extensions = entry.pax_extensions().map_err(damaged)?.into_iter().flatten();
    let is_sparse = extensions.any(|it| it.is_ok_and(|it| it.key_bytes().starts_with(b"GNU.sparse")));
    match entry.header().entry_type() {
        EntryType::Regular if !is_sparse && !path.ends_with('/') => Ok(Some(parts.join("/"))),
        EntryType::Directory if !is_sparse && entry.size() == 0 => Ok(None),
        EntryType::Symlink | EntryType::Link => {
            Err(BundleError::of(&path, "it is a link, and a bundle holds none"))
        }
        _ => Err(BundleError::of(&path, "it is not a plain file")),
    }
}

/// Reading to the end also checks gzip's own checksum.
fn rest_is_blank(stream: &mut impl Read) -> Result<(), BundleError> {
    let mut block = [0; 1 << 16];
    loop {
        match stream.read(&mut block).map_err(damaged)? {
            0 => return Ok(()),
            read if block[..read].iter().all(|&byte| byte == 0) => {}
            _ => return Err(BundleError::whole("something has been added after the end of the archive")),
        }
    }
}

fn overflows(allowed: u64) -> BundleError {
    let whose = if allowed == MOST_UNPACKED { "a bundle" } else { "a bundle of its size" };
    BundleError::whole(format_args!("it unpacks to more than {}, the limit for {whose}", size(allowed)))
}

fn damaged(error: io::Error) -> BundleError {
    let cause: String = error.to_string().chars().take(120).collect();
    BundleError::whole(format_args!("the archive is damaged or cut short ({cause})"))
}
