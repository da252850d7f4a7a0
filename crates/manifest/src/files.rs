//! This module finds and loads the files of manifests. It refuses what is too large or is not text
//! before that fills memory, and it never waits on a pipe that it finds in a folder.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::{Code, Diagnostic};

/// The `.yaml`, `.yml` and `.json` files under a folder, in name order, and what cannot be read there.
///
/// Hidden entries are skipped. Symbolic links are followed, and each folder is read once.
pub fn under(folder: &Path) -> impl Iterator<Item = Result<PathBuf, Diagnostic>> {
    let mut folders = HashSet::new();
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let wanted = walk.filter_entry(move |entry| {
        let is_new = |path| fs::canonicalize(path).ok().is_none_or(|real| folders.insert(real));
        (entry.depth() == 0 || !is_hidden(entry.path()))
            && (!entry.file_type().is_dir() || Some(entry.path()).is_some_and(is_new))
    });
    wanted.filter_map(move |entry| match entry {
        Ok(entry) if entry.file_type().is_dir() || !is_manifest(entry.path()) => None,
        Ok(entry) if entry.file_type().is_file() => Some(Ok(entry.into_path())),
        // Opening a pipe would wait for a writer.
        Ok(entry) => Some(Err(cannot_read(entry.path().display(), "it is not a regular file"))),
        Err(error) => {
            let path = error.path().unwrap_or(folder);
            let dangling = path.is_symlink() && !path.exists();
            let needed = path == folder || !is_hidden(path) && (is_manifest(path) || !dangling);
            // An error without a cause is a loop, whose folder is being read.
            let cause = error.io_error().filter(|_| needed)?;
            Some(Err(cannot_read(path.display(), cause)))
        }
    })
}

/// The bytes of a file that has at most `limit`.
pub fn load_file(path: &Path, limit: u64) -> Result<Vec<u8>, Box<Diagnostic>> {
    let failed = |error| cannot_read(path.display(), error);
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    check_size(&path.to_string_lossy(), size, limit)?;
    Ok(load(file.take(limit.saturating_add(1)), size).map_err(failed)?)
}

/// The bytes of a stream, up to one more than `limit`. Diagnostics call it `name`.
pub fn load_stream(name: &str, stream: impl Read, limit: u64) -> Result<Vec<u8>, Box<Diagnostic>> {
    load(stream.take(limit.saturating_add(1)), 0).map_err(|error| cannot_read(name, error).into())
}

/// Refuses input that is larger than `limit`.
pub fn check_size(name: &str, size: u64, limit: u64) -> Result<(), Box<Diagnostic>> {
    let message = || format!("{name} is larger than the limit of {limit} bytes");
    if size > limit { Err(Diagnostic::error(Code::Limit, message()).into()) } else { Ok(()) }
}

fn cannot_read(name: impl Display, cause: impl Display) -> Diagnostic {
    Diagnostic::error(Code::Io, format!("cannot read {name}: {cause}"))
}

fn load(mut stream: impl Read, expected: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.by_ref().take(4096).read_to_end(&mut bytes)?;
    // No text has four zero bytes in a row, even in UTF-16: do not fill memory with a disk image.
    if bytes.windows(4).any(|window| window == [0; 4]) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is not text"));
    }
    let expected = usize::try_from(expected).unwrap_or(usize::MAX);
    bytes.try_reserve_exact(expected.saturating_sub(bytes.len()))?;
    stream.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}
