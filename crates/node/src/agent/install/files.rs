//! Changes to the node's files that are safe to interrupt and to repeat.
//!
//! A file is replaced whole or not at all, and it is no error to remove one that is gone already.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

/// Writes by a rename, so that the runtime never reads or runs half a file.
pub fn replace(file: &Path, content: &[u8], mode: u32) -> Result<()> {
    if fs::read(file).is_ok_and(|present| present == content) {
        return Ok(());
    }
    let write = || {
        let new = file.with_added_extension("new");
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&new, content)?;
        fs::set_permissions(&new, Permissions::from_mode(mode))?;
        // A crash of the node must not leave an empty file under the real name.
        fs::File::open(&new)?.sync_all()?;
        fs::rename(&new, file)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

/// Removes a file, or a folder with all in it. It is no error if that is gone already.
pub fn remove(path: &Path) -> Result<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let removed = if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    unless_absent(removed).with_context(|| format!("cannot remove {}", path.display()))
}

/// The names in a folder, in order. One that is absent has none.
pub fn names(folder: &Path) -> Result<BTreeSet<String>> {
    let list = || {
        let entries = fs::read_dir(folder)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    };
    unless_absent(list()).with_context(|| format!("cannot list {}", folder.display()))
}

pub fn unless_absent<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        outcome => outcome,
    }
}
