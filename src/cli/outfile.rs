//! The file that `--out` names. It appears whole, and replaces nothing but an earlier output of its kind.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::exit::{Exit, Fault};

/// How much of a file is enough to know it for ours.
const OPENING_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub struct Kind {
    /// With its article: `a report`.
    pub name: &'static str,
    /// Whether a file that opens with these bytes is an earlier output.
    pub opens: fn(&[u8]) -> bool,
}

pub struct Outfile {
    path: PathBuf,
    /// Those of the file that it replaces.
    permissions: Option<Permissions>,
}

impl Outfile {
    /// Fails before any work is done, if the file could not be written after it.
    pub fn claim(path: &Path, kind: Kind) -> Result<Self, Fault> {
        if path == Path::new("-") {
            let message = format!("{} is not written to stdout", kind.name);
            return Err(Fault::new(Exit::BadInput, message, "give `--out` a file's name"));
        }
        let refuse = |why: &dyn Display| cannot_write(path, why);
        if fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            return match folder_of(path) {
                folder if folder.is_dir() => Ok(Self { path: path.into(), permissions: None }),
                folder => Err(refuse(&format_args!("there is no folder {}", folder.display()))),
            };
        }
        // A link is written through, and stays a link.
        let real = fs::canonicalize(path).map_err(|error| refuse(&error))?;
        let metadata = fs::metadata(&real).map_err(|error| refuse(&error))?;
        if !metadata.is_file() {
            return Err(refuse(&if metadata.is_dir() { "it is a folder" } else { "it is not a plain file" }));
        }
        let mut opening = Vec::new();
        File::open(&real)
            .and_then(|file| file.take(OPENING_BYTES).read_to_end(&mut opening))
            .map_err(|error| refuse(&error))?;
        // An empty file is what `mktemp` leaves.
        if !opening.is_empty() && !(kind.opens)(&opening) {
            let message = format!("{} exists, and is not {} from ekslift", path.display(), kind.name);
            return Err(Fault::new(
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

    pub fn write(&self, content: &[u8]) -> Result<(), Fault> {
        let write = || -> io::Result<File> {
            let mut draft = tempfile::Builder::new()
                .prefix(".ekslift-")
                .permissions(self.permissions.clone().unwrap_or(Permissions::from_mode(0o666)))
                .tempfile_in(folder_of(&self.path))?;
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

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn cannot_write(path: &Path, why: &dyn Display) -> Fault {
    let hint = "give `--out` the name of a file, in a folder that you can write to";
    Fault::new(Exit::BadInput, format_args!("cannot write {}: {why}", path.display()), hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Kind = Kind { name: "a note", opens: |opening| opening.starts_with(b"note") };

    fn write(path: &Path, content: &str) -> Result<(), String> {
        Outfile::claim(path, NOTE)
            .and_then(|out| out.write(content.as_bytes()))
            .map_err(|fault| fault.message)
    }

    #[test]
    fn only_an_earlier_output_or_an_empty_file_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs, empty, link] =
            ["ours", "theirs", "empty", "link"].map(|name| folder.path().join(name));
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
        assert!(write(folder.path(), "note").unwrap_err().contains("it is a folder"));
        assert!(
            write(&folder.path().join("absent/note"), "note").unwrap_err().contains("there is no folder")
        );
        assert_eq!(fs::read_to_string(&theirs).unwrap(), "precious");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4, "a draft was left");
    }

    #[test]
    fn a_file_that_appears_meanwhile_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let out = Outfile::claim(&path, NOTE).unwrap();
        fs::write(&path, "precious").unwrap();
        assert!(out.write(b"note").is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    }
}
