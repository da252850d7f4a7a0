//! The files in which a node keeps what it has learnt from the network.
//!
//! It works from memory, so a folder that is full costs only what a restart would have kept.

use std::path::PathBuf;
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The default one has no path, and keeps nothing.
#[derive(Default)]
pub struct StateFile {
    path: PathBuf,
    is_stale: bool,
    /// Whether the last write failed, which is said only once.
    is_failing: bool,
}

impl StateFile {
    /// The file at this path, which need not be there.
    pub fn new(path: PathBuf) -> Self {
        Self { path, is_stale: false, is_failing: false }
    }

    /// Returns the default if the file cannot be read. Its content is then learnt again.
    pub fn load<T: DeserializeOwned + Default>(&self) -> T {
        let read = fs::read(&self.path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        read.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(%error, "cannot read {}", self.path.display());
            }
            T::default()
        })
    }

    /// Loads the file and removes it, for content that is out of date as soon as the program runs.
    pub fn take<T: DeserializeOwned + Default>(&self) -> T {
        let value = self.load();
        let _ = fs::remove_file(&self.path);
        value
    }

    /// Takes note that the file no longer has what it should.
    pub fn touch(&mut self) {
        self.is_stale = true;
    }

    /// Whether it was touched since it was last written. A write that failed does not count.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Replaces the file whole. A failure is logged.
    pub fn save(&mut self, value: &impl Serialize) {
        if self.path.as_os_str().is_empty() {
            return;
        }
        let new = self.path.with_extension("new");
        let write = || {
            fs::write(&new, serde_json::to_vec(value)?)?;
            fs::rename(&new, &self.path)
        };
        let outcome = write();
        if let Err(error) = &outcome {
            let _ = fs::remove_file(&new);
            if !self.is_failing {
                tracing::warn!(%error, "cannot write {}", self.path.display());
            }
        }
        self.is_stale = outcome.is_err();
        self.is_failing = outcome.is_err();
    }
}
