//! File operations that are durable when they return, and reads for which a missing file is not an error.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ekslift_model::journal::{During, Result};

fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    optional(fs::read(path)).during("read", path)
}

/// A directory's entries, sorted by name. A missing directory has none.
pub fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = optional(fs::read_dir(dir)).during("list", dir)?.into_iter().flatten();
    let mut paths: Vec<_> =
        entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>().during("list", dir)?;
    paths.sort();
    Ok(paths)
}

pub fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Syncs a file or a directory.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).during("sync", path)
}

/// For a file that someone else may remove at any moment.
pub fn sync_if_present(path: &Path) -> Result<()> {
    optional(File::open(path).and_then(|file| file.sync_all())).map(drop).during("sync", path)
}

/// Syncs the parent directory, without which creating, renaming or removing `path` is not durable.
fn sync_parent(path: &Path) -> Result<()> {
    sync(path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

/// Creates the directory and any missing parents, with mode 0700.
pub fn make_dir(path: &Path) -> Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.is_dir()).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(path).during("make the folder", path)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// Replaces a file that only the lock's holder writes. The temporary name is fixed, so crashes do not pile up files.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_through(&path.with_added_extension("tmp"), path, bytes)
}

/// Writes `draft` and renames it to `path`, so that readers see the old contents or the new, never a mixture.
pub fn replace_through(draft: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = File::create(draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(draft))).during("write", path)?;
    sync_parent(path)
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
    sync_parent(to)?;
    sync_parent(from)
}

pub fn remove(path: &Path) -> Result<()> {
    match optional(fs::remove_file(path)).during("remove", path)? {
        Some(()) => sync_parent(path),
        None => Ok(()),
    }
}

pub fn remove_tree(path: &Path) -> Result<()> {
    optional(fs::remove_dir_all(path)).map(drop).during("remove", path)
}

/// Makes a scratch copy, which is not synced.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    make_dir(to)?;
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
