//! Reads and changes the folder in which `host-local` keeps one network's addresses.
//!
//! Each address is a file with that name, whose two lines are a container and an interface. We use the folder
//! directly because the plugin cannot list its addresses, and the versions that distributions ship have no GC.

use std::fs::{self, File};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A container and its interface.
pub type Owner = [String; 2];

pub fn folder(data_dir: Option<&str>, network: &str) -> PathBuf {
    let data_dir = data_dir.filter(|path| !path.is_empty());
    Path::new(data_dir.unwrap_or("/var/lib/cni/networks")).join(network)
}

/// Each address's file and owner.
pub fn allocations(folder: &Path) -> impl Iterator<Item = (PathBuf, Owner)> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        entry.file_name().to_str()?.parse::<IpAddr>().ok()?;
        let text = fs::read_to_string(entry.path()).ok()?;
        let (container, ifname) = text.trim().split_once("\r\n")?;
        Some((entry.path(), [container, ifname].map(str::to_owned)))
    })
}

/// Frees an owner's addresses as the plugin's DEL does. Fails if the plugin's lock is taken.
pub fn release(folder: &Path, owner: &Owner) -> Result<()> {
    let release = || {
        // A folder that is out of sight, as from a container, must not pass for an empty one.
        let lock = File::open(folder.join("lock"))?;
        lock.try_lock()?;
        let mut owned = allocations(folder).filter(|(_, holder)| holder == owner);
        anyhow::Ok(owned.try_for_each(|(file, _)| fs::remove_file(file))?)
    };
    release().with_context(|| format!("cannot release addresses in {}", folder.display()))
}
