//! The file that `--out` names. It is written atomically, and replaces only an earlier output of the same kind.

use std::fmt::Display;
use std::fs::{File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{CliError, Exit};

/// How much of an existing file is read to tell whether ekslift wrote it.
const OPENING_BYTES: u64 = 512;

/// A kind of output file, such as a report or a saved plan, and how to recognise one.
#[derive(Clone, Copy)]
pub struct Kind {
    /// With its article: `a report`.
    pub name: &'static str,
    /// Whether a file that opens with these bytes is an earlier output.
    pub opens: fn(&[u8]) -> bool,
}

/// The path of an output file that has been checked as safe to create or replace.
pub struct Outfile {
    path: PathBuf,
    /// The permissions of the file being replaced. `None` for a new file.
    permissions: Option<Permissions>,
}

impl Outfile {
    /// Checks that `path` can take an output of this kind, so that a command fails before it does any work.
    pub fn claim(path: &Path, kind: Kind) -> Result<Self, CliError> {
        if path == Path::new("-") {
            let message = format!("{} is not written to stdout", kind.name);
            return Err(CliError::new(Exit::BadInput, message, "give `--out` a file's name"));
        }
        let refuse = |why: &dyn Display| cannot_write(path, why);
        if fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            return match parent_dir(path) {
                dir if dir.is_dir() => Ok(Self { path: path.into(), permissions: None }),
                dir => Err(refuse(&format_args!("there is no folder {}", dir.display()))),
            };
        }
        // Write to a symlink's target, so that the link stays a link.
        let real = fs::canonicalize(path).map_err(|error| refuse(&error))?;
        let metadata = fs::metadata(&real).map_err(|error| refuse(&error))?;
        if !metadata.is_file() {
            return Err(refuse(&if metadata.is_dir() { "it is a folder" } else { "it is not a plain file" }));
        }
        let mut opening = Vec::new();
        File::open(&real)
            .and_then(|file| file.take(OPENING_BYTES).read_to_end(&mut opening))
            .map_err(|error| refuse(&error))?;
        // An empty file may be replaced too, since that is what `mktemp` leaves.
        if !opening.is_empty() && !(kind.opens)(&opening) {
            let message = format!("{} exists, and is not {} from ekslift", path.display(), kind.name);
            return Err(CliError::new(
                Exit::BadInput,
                message,
                "give `--out` another name, or remove that file",
            ));
        }
        Ok(Self { path: real, permissions: Some(metadata.permissions()) })
    }

    /// A file of the user's that they have asked us to edit.
    pub fn over(path: &Path) -> io::Result<Self> {
        let real = fs::canonicalize(path)?;
        Ok(Self { permissions: Some(fs::metadata(&real)?.permissions()), path: real })
    }

    pub fn write(&self, content: &[u8]) -> Result<(), CliError> {
        let write = || -> io::Result<File> {
            let mut draft = tempfile::Builder::new()
                .prefix(".ekslift-")
                .permissions(self.permissions.clone().unwrap_or(Permissions::from_mode(0o666)))
                .tempfile_in(parent_dir(&self.path))?;
            draft.write_all(content)?;
            draft.as_file().sync_all()?;
            Ok(match self.permissions {
                Some(_) => draft.persist(&self.path)?,
                None => draft.persist_noclobber(&self.path)?,
            })
        };
        write().map(drop).map_err(|error| cannot_write(&self.path, &error.kind()))
    }
}

fn parent_dir(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn cannot_write(path: &Path, why: &dyn Display) -> CliError {
    let hint = "give `--out` the name of a file, in a folder that you can write to";
    CliError::new(Exit::BadInput, format_args!("cannot write {}: {why}", path.display()), hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Kind = Kind { name: "a note", opens: |opening| opening.starts_with(b"note") };

    fn write(path: &Path, content: &str) -> Result<(), String> {
        Outfile::claim(path, NOTE)
            .and_then(|out| out.write(content.as_bytes()))
            .map_err(|error| error.message)
    }

    #[test]
    fn only_an_earlier_output_or_an_empty_file_is_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let [ours, theirs, empty, link] =
            ["ours", "theirs", "empty", "link"].map(|name| dir.path().join(name));
        fs::write(&theirs, "precious").unwrap();
        fs::write(&empty, "").unwrap();
        std::os::unix::fs::symlink(&theirs, &link).unwrap();

        for (path, content) in [(&ours, "note 1"), (&ours, "note 2"), (&empty, "note 3")] {
            write(path, content).unwrap();
            assert_eq!(fs::read_to_string(path).unwrap(), content);
        }
        for path in [&theirs, &link] {
            assert!(write(path, "note").unwrap_err().contains("is not a note"));
        }
        assert!(write(Path::new("-"), "note").unwrap_err().contains("a note is not written to stdout"));
        assert!(write(dir.path(), "note").unwrap_err().contains("it is a folder"));
        assert!(write(&dir.path().join("absent/note"), "note").unwrap_err().contains("there is no folder"));
        assert_eq!(fs::read_to_string(&theirs).unwrap(), "precious");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 4, "a draft was left");
    }

    #[test]
    fn a_file_that_appears_meanwhile_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("out");
        let out = Outfile::claim(&path, NOTE).unwrap();
        fs::write(&path, "precious").unwrap();
        assert!(out.write(b"note").is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    }
}
