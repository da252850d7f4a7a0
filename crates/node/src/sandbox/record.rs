//! Keeps a file for each sandbox's interface, named after its port.
//!
//! The files last as long as the veths do, which is until a reboot. Each is also the lock that the
//! plugin and the agent hold while they change that interface's veth, port or addresses.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Sandbox;

#[derive(Clone)]
pub struct Records(PathBuf);

/// One file, locked. If it is empty when this is dropped, it is removed.
pub struct Record {
    file: File,
    path: PathBuf,
}

impl Records {
    pub fn new(state: &Path) -> Self {
        Self(crate::state_dir::SANDBOXES.path(state))
    }

    pub fn ports(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// Without the lock, this may be out of date at once.
    pub fn read(&self, port: &str) -> Option<Sandbox> {
        read(&self.0.join(port))
    }

    /// `None` if someone else has the lock.
    pub fn try_lock(&self, port: &str) -> Result<Option<Record>> {
        let locked = self.open(port, |file| match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        });
        locked.with_context(|| format!("cannot lock {}", self.0.join(port).display()))
    }

    /// Blocks the thread until it has the lock.
    pub fn lock(&self, port: &str) -> Result<Record> {
        let locked = self.open(port, |file| file.lock().map(|()| true));
        let locked = locked.and_then(|record| Ok(record.ok_or(io::ErrorKind::WouldBlock)?));
        locked.with_context(|| format!("cannot lock {}", self.0.join(port).display()))
    }

    fn open(
        &self,
        port: &str,
        lock: impl Fn(&File) -> io::Result<bool>,
    ) -> io::Result<Option<Record>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let path = self.0.join(port);
        loop {
            let file = File::options().write(true).create(true).truncate(false).open(&path)?;
            if !lock(&file)? {
                return Ok(None);
            }
            // The last holder may have removed it, and then the lock keeps nobody out.
            if file.metadata()?.nlink() > 0 {
                return Ok(Some(Record { file, path }));
            }
        }
    }
}

/// Reads only the first JSON value. Between a write and its truncation, the tail of a longer one follows.
fn read(path: &Path) -> Option<Sandbox> {
    let bytes = fs::read(path).ok()?;
    let ids = serde_json::Deserializer::from_slice(&bytes).into_iter().next()?.ok()?;
    Sandbox::from_external_ids(&ids)
}

impl Record {
    pub fn read(&self) -> Option<Sandbox> {
        read(&self.path)
    }

    pub fn write(&self, sandbox: &Sandbox) -> Result<()> {
        self.replace(&serde_json::to_vec(&sandbox.external_ids())?)
    }

    /// Says that the sandbox is to have no port, and may still hold addresses.
    pub fn unplug(&self) -> Result<()> {
        self.read()
            .map_or(Ok(()), |sandbox| self.write(&Sandbox { addresses: Vec::new(), ..sandbox }))
    }

    pub fn clear(&self) -> Result<()> {
        self.replace(&[])
    }

    fn replace(&self, bytes: &[u8]) -> Result<()> {
        let written =
            self.file.write_all_at(bytes, 0).and_then(|()| self.file.set_len(bytes.len() as u64));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|metadata| metadata.len() == 0) {
            // One that stays means nothing, and the agent removes it.
            let _ = fs::remove_file(&self.path);
        }
    }
}
