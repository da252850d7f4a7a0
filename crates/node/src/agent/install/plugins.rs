//! Installs the programs in the runtime's folder of CNI plugins.
//!
//! A standard plugin is added only if the node lacks it, and the node's own are never changed or removed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::files::{remove, replace};

pub const OURS: &str = "tenantflow-cni";

/// No pod starts without these. The runtime calls `loopback` itself.
const REQUIRED: [&str; 2] = ["host-local", "loopback"];

/// The plugins that follow ours, each with the capability by which the runtime gives it work.
pub const CHAINED: [Chained; 2] = [("portmap", "portMappings"), ("bandwidth", "bandwidth")];
pub type Chained = (&'static str, &'static str);

/// Where the image has those four.
const BUNDLED: &str = "/usr/lib/cni";

pub fn install_ours(folder: &Path) -> Result<()> {
    copy(&std::env::current_exe()?.with_file_name(OURS), &folder.join(OURS))
}

/// Copies each standard plugin that the node lacks. Returns those that can be chained.
pub fn install_standard(folder: &Path) -> Result<Vec<Chained>> {
    for name in REQUIRED {
        ensure!(provide(folder, name)?, "neither {} nor {BUNDLED} has {name}", folder.display());
    }
    let mut chained = Vec::new();
    for (name, capability) in CHAINED {
        if provide(folder, name)? {
            chained.push((name, capability));
        } else {
            tracing::warn!("there is no plugin {name}, so pods' {capability} will be ignored");
        }
    }
    Ok(chained)
}

/// The node's own plugins stay.
pub fn uninstall(folder: &Path) -> Result<()> {
    for name in REQUIRED.into_iter().chain(CHAINED.map(|(name, _)| name)) {
        if is_our_link(folder, name) {
            remove(&folder.join(name))?;
        }
        remove(&folder.join(our_copy(name)))?;
    }
    remove(&folder.join(OURS))
}

/// Returns whether the node has the plugin now. One that we bring is a link to our copy, which is how
/// an upgrade or an uninstall tells it from the node's own.
fn provide(folder: &Path, name: &str) -> Result<bool> {
    let link = folder.join(name);
    let bundled = Path::new(BUNDLED).join(name);
    // The node's own may be a link to a file that this container does not see.
    let is_absent = link.symlink_metadata().is_err();
    if !bundled.exists() {
        return Ok(!is_absent);
    }
    if is_absent || is_our_link(folder, name) {
        copy(&bundled, &folder.join(our_copy(name)))?;
    }
    if is_absent {
        symlink(our_copy(name), &link).with_context(|| format!("cannot add {}", link.display()))?;
    }
    Ok(true)
}

fn our_copy(name: &str) -> PathBuf {
    format!("tenantflow-{name}").into()
}

fn is_our_link(folder: &Path, name: &str) -> bool {
    fs::read_link(folder.join(name)).is_ok_and(|target| target == our_copy(name))
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let program = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
    replace(to, &program, 0o755)
}
