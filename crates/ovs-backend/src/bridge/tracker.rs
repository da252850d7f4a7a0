//! The datapath's connection tracker, which only ovs-vswitchd's control socket can configure.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tenantflow_compile::ZoneOwner;
use tokio::sync::watch;

use super::fragments::{self, Guard};
use super::keeper::Calls;
use super::{Control, Options, limits};
use crate::ovsdb;

/// A flood of fragments can crowd out others for about this long.
const INTERVAL: Duration = Duration::from_millis(250);
/// After how many of those the tenants' limits are divided anew.
const ROUNDS: u8 = 4;

/// The size of the kernel's table, and what it is on most machines.
const KERNEL_CAPACITY: (&str, u32) = ("/proc/sys/net/netfilter/nf_conntrack_max", 262_144);

/// The zones in use. Two addresses may share one.
pub(super) type Zones = BTreeSet<(u16, ZoneOwner)>;

#[derive(Debug, Clone)]
pub(super) struct Tracker {
    control: Control,
    /// Commands name it, since the switch may have two.
    datapath: String,
    is_userspace: bool,
    /// How many entries its table holds.
    pub capacity: u32,
    pub zones: Arc<Zones>,
}

impl Tracker {
    /// Gives the bridge's tracker its settings for fragments, and these zones their limits.
    pub async fn prepare(
        bridge: &ovsdb::Bridge,
        zones: Zones,
        options: &Options,
    ) -> io::Result<Self> {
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
        if tracker.is_userspace {
            fragments::prepare(&tracker, options).await?;
        }
        limits::enforce(&tracker, options).await?;
        Ok(tracker)
    }

    /// Runs a command of `dpctl` on this datapath.
    pub async fn call(&self, command: &str, arguments: &[&str]) -> io::Result<String> {
        // Options come before the datapath.
        let (flags, rest) = arguments.split_at(usize::from(arguments.first() == Some(&"-m")));
        let arguments = [flags, &[self.datapath.as_str()], rest].concat();
        self.control.call(&format!("dpctl/{command}"), &arguments).await
    }

    /// The same for a command that Open vSwitch 3.1 takes only without a datapath, and so only if it
    /// has no other.
    pub async fn call_loosely(&self, command: &str, arguments: &[&str]) -> io::Result<String> {
        match self.call(command, arguments).await {
            Ok(output) => Ok(output),
            Err(_) => self.control.call(&format!("dpctl/{command}"), arguments).await,
        }
    }

    /// Empties these pods' zones, and those that go with them.
    pub async fn flush(&self, zones: &BTreeSet<u16>, options: &Options) -> io::Result<()> {
        let offset = options.nat_zones.map(|nat| nat.pod_offset);
        let nat = zones.iter().filter_map(|zone| zone.checked_add(offset?));
        for zone in zones.iter().copied().chain(nat) {
            self.call_loosely("flush-conntrack", &[&format!("zone={zone}")]).await?;
        }
        if zones.is_empty() { Ok(()) } else { limits::enforce(self, options).await }
    }
}

/// Follows what tenants hold in the tracker, apart from the keeper so that it delays no update.
pub(super) async fn watch(
    options: Options,
    mut current: watch::Receiver<Option<Tracker>>,
    calls: Calls,
) {
    if !options.watch_conntrack {
        return;
    }
    let mut guard = Guard::default();
    for round in (0..ROUNDS).cycle() {
        if current.wait_for(Option::is_some).await.is_err() {
            return;
        }
        tokio::time::sleep(INTERVAL).await;
        let Some(tracker) = current.borrow().clone() else { continue };
        let mut outcome = Ok(());
        if tracker.is_userspace {
            outcome = guard.tend(&tracker, &options, &calls).await;
        }
        if round == ROUNDS - 1 {
            outcome = outcome.and(limits::enforce(&tracker, &options).await);
        }
        // The keeper reports a switch that is away.
        if let Err(error) = outcome {
            tracing::debug!(%error, "cannot follow conntrack");
        }
    }
}

/// The value of a key in a line such as `zone=1,limit=2` or `(src=A,dst=B)`.
pub(super) fn value<T: std::str::FromStr>(line: &str, key: &str) -> Option<T> {
    let mut pairs = line.split([',', '(', ')']).filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(name, _)| *name == key)?.1.parse().ok()
}
