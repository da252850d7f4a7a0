//! The files in which the agent keeps what it has learnt from the network.

use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// What cannot be read is learnt again.
pub fn load<T: DeserializeOwned + Default>(file: &Path) -> T {
    fs::read(file).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            tracing::warn!(%error, "cannot read {}", file.display());
        }
        T::default()
    })
}

pub fn save(file: &Path, value: &impl Serialize) {
    let new = file.with_extension("new");
    let write =
        || fs::write(&new, serde_json::to_vec(value)?).and_then(|()| fs::rename(&new, file));
    if let Err(error) = write() {
        tracing::warn!(%error, "cannot write {}", file.display());
    }
}
