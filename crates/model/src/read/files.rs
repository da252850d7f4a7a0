//! Files, folders and streams.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use walkdir::WalkDir;

use super::{Empty, Reader};
use crate::Diagnostic;

impl Reader {
    /// Reads a file, or the `.yaml`, `.yml` and `.json` files under a folder, in name order.
    ///
    /// Hidden entries are skipped. Symbolic links are followed, and each folder is read once. A file
    /// that holds no document is an error if `path` names it, and is skipped in a folder.
    pub fn read_path(&mut self, path: &Path) {
        if !path.is_dir() {
            return self.read_file(path, Empty::Refused);
        }
        let mut folders = HashSet::new();
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        let wanted = walk.filter_entry(|entry| {
            let is_new = |folder| fs::canonicalize(folder).ok().is_none_or(|f| folders.insert(f));
            (entry.depth() == 0 || !is_hidden(entry.path()))
                && (!entry.file_type().is_dir() || Some(entry.path()).is_some_and(is_new))
        });
        for entry in wanted {
            match entry {
                Ok(entry) if entry.file_type().is_dir() || !is_manifest(entry.path()) => {}
                Ok(entry) if entry.file_type().is_file() => {
                    self.read_file(entry.path(), Empty::Skipped)
                }
                // Opening a pipe would wait for a writer.
                Ok(entry) => self.cannot_read(entry.path().display(), "it is not a regular file"),
                Err(error) => {
                    let at = error.path().unwrap_or(path);
                    let dangling = at.is_symlink() && !at.exists();
                    let needed = at == path || !is_hidden(at) && (is_manifest(at) || !dangling);
                    // An error without a cause is a loop, whose folder is being read.
                    if let Some(cause) = error.io_error().filter(|_| needed) {
                        self.cannot_read(at.display(), cause);
                    }
                }
            }
        }
    }

    /// Reads `stream` to its end, or to the size limit. Diagnostics call it `name`.
    pub fn read_stream(&mut self, name: &str, stream: impl Read) {
        self.read_sized(name, stream, 0, Empty::Refused);
    }

    fn read_file(&mut self, path: &Path, empty: Empty) {
        let name = path.to_string_lossy();
        match File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
            Ok((size, file)) if self.admits(&name, size) => {
                self.read_sized(&name, file, size, empty)
            }
            Ok(_) => {}
            Err(error) => self.cannot_read(name, error),
        }
    }

    fn read_sized(&mut self, name: &str, stream: impl Read, expected: u64, empty: Empty) {
        match load(stream.take(self.size_limit.saturating_add(1)), expected) {
            Ok(bytes) => self.read_text(name, &bytes, empty),
            Err(error) => self.cannot_read(name, error),
        }
    }

    /// Whether `size` is within the limit. If not, reports it.
    pub(super) fn admits(&mut self, name: &str, size: u64) -> bool {
        if size > self.size_limit {
            let message = format!("{name} is larger than the limit of {} bytes", self.size_limit);
            self.diagnostics.push(Diagnostic::error("limit", message));
        }
        size <= self.size_limit
    }

    fn cannot_read(&mut self, name: impl Display, cause: impl Display) {
        self.diagnostics.push(Diagnostic::error("io", format!("cannot read {name}: {cause}")));
    }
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
