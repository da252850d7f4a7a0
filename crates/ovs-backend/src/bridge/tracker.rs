//! Runs commands on the connection tracker of a bridge's datapath.
//!
//! OpenFlow cannot configure conntrack, so these go through ovs-vswitchd's control socket. A
//! [`Tracker`] also carries the zones that our flows use.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use tenantflow_compile::ZoneOwner;

use super::{Control, Options};
use crate::ovsdb;

/// The size of the kernel's table, and what it is on most machines.
const KERNEL_CAPACITY: (&str, u32) = ("/proc/sys/net/netfilter/nf_conntrack_max", 262_144);

/// The zones in use. Two addresses may share one.
pub(super) type Zones = BTreeSet<(u16, ZoneOwner)>;

#[derive(Debug, Clone)]
pub(super) struct Tracker {
    control: Control,
    /// Commands name it, since the switch may have two.
    datapath: String,
    pub is_userspace: bool,
    /// How many entries its table holds.
    pub capacity: u32,
    pub zones: Arc<Zones>,
}

impl Tracker {
    /// Finds the bridge's tracker, and the size of its table.
    pub async fn find(bridge: &ovsdb::Bridge, zones: Zones, options: &Options) -> io::Result<Self> {
        let control = Control::find(options)
            .ok_or_else(|| io::Error::other("ovs-vswitchd's control socket is not known"))?;
        let kind = if bridge.is_userspace() { &bridge.datapath_type } else { "system" };
        let mut tracker = Self {
            control,
            datapath: format!("{kind}@ovs-{kind}"),
            is_userspace: true,
            capacity: 0,
            zones: Arc::new(zones),
        };
        // The type does not settle it, as a switch for tests has a dummy in the kernel's place.
        let (path, usual) = KERNEL_CAPACITY;
        let capacity = match tracker.call("ct-get-maxconns", &[]).await {
            Ok(capacity) => capacity,
            Err(error) if bridge.is_userspace() => return Err(error),
            Err(_) => {
                tracker.is_userspace = false;
                std::fs::read_to_string(path).unwrap_or_default()
            }
        };
        tracker.capacity = capacity.trim().parse().ok().filter(|&most| most > 0).unwrap_or(usual);
        Ok(tracker)
    }

    /// Runs a command of `dpctl` on this datapath.
    pub async fn call(&self, command: &str, arguments: &[&str]) -> io::Result<String> {
        // Options come before the datapath.
        let (flags, rest) = arguments.split_at(usize::from(arguments.first() == Some(&"-m")));
        let arguments = [flags, &[self.datapath.as_str()], rest].concat();
        self.control.call(&format!("dpctl/{command}"), &arguments).await
    }

    /// As [`call`](Self::call), for a command that Open vSwitch 3.1 takes only without a datapath, and so only if it
    /// has no other.
    pub async fn call_loosely(&self, command: &str, arguments: &[&str]) -> io::Result<String> {
        match self.call(command, arguments).await {
            Ok(output) => Ok(output),
            Err(_) => self.control.call(&format!("dpctl/{command}"), arguments).await,
        }
    }
}

/// The value of a key in a line such as `zone=1,limit=2` or `(src=A,dst=B)`.
pub(super) fn value<T: std::str::FromStr>(line: &str, key: &str) -> Option<T> {
    let mut pairs = line.split([',', '(', ')']).filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(name, _)| *name == key)?.1.parse().ok()
}
