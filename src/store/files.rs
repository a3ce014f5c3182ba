//! File operations that are durable when they return, and reads for which "absent" is an answer.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::error::{During, Result};

fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    optional(fs::read(path)).during("read", path)
}

/// What a folder holds, by name. A folder that is not there holds nothing.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = optional(fs::read_dir(folder)).during("list", folder)?.into_iter().flatten();
    let mut paths: Vec<_> =
        entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>().during("list", folder)?;
    paths.sort();
    Ok(paths)
}

pub fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Syncs a file or a folder.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).during("sync", path)
}

/// For a file that someone else may remove at any moment.
pub fn sync_if_present(path: &Path) -> Result<()> {
    optional(File::open(path).and_then(|file| file.sync_all())).map(drop).during("sync", path)
}

/// A name that was made, changed or removed is durable only once its folder is synced.
fn sync_name(path: &Path) -> Result<()> {
    sync(path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

/// Makes the folder and any missing parents, for their owner alone.
pub fn make_folder(path: &Path) -> Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(path).during("make the folder", path)?;
    missing.into_iter().try_for_each(sync_name)
}

/// Replaces a file that only the lock's holder writes. The draft's name is fixed, so crashes leave no heap.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_through(&path.with_added_extension("tmp"), path, bytes)
}

/// Readers see the old contents or the new, never a mixture.
pub fn replace_through(draft: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = File::create(draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(draft))).during("write", path)?;
    sync_name(path)
}

/// The file must exist: making it afresh would hide the loss of what it held.
pub fn append(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = File::options().append(true).open(path)?;
        file.write_all(bytes)?;
        file.sync_data()
    };
    write().during("append to", path)
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).during("move", from)?;
    sync_name(to)?;
    sync_name(from)
}

pub fn remove(path: &Path) -> Result<()> {
    match optional(fs::remove_file(path)).during("remove", path)? {
        Some(()) => sync_name(path),
        None => Ok(()),
    }
}

pub fn remove_tree(path: &Path) -> Result<()> {
    optional(fs::remove_dir_all(path)).map(drop).during("remove", path)
}

/// A scratch copy, so not synced.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    make_folder(to)?;
    list(from)?.iter().try_for_each(|path| {
        let copy = to.join(path.file_name().unwrap_or_default());
        if path.is_dir() {
            copy_tree(path, &copy)
        } else {
            fs::copy(path, copy).map(drop).during("copy", path)
        }
    })
}

pub fn tree_size(path: &Path) -> Result<u64> {
    if path.is_dir() {
        return list(path)?.iter().map(|path| tree_size(path)).sum();
    }
    Ok(optional(fs::metadata(path)).during("measure", path)?.map_or(0, |file| file.len()))
}
