//! This module gives port numbers and MAC addresses to pods that have none. It never gives out a
//! number that is in use, and a MAC address depends only on the pod and its network.

use std::net::IpAddr;

use xxhash_rust::xxh3::xxh3_64;

use foldhash::HashMap;

use crate::{Mac, Pod, SwitchPort};

/// How many users each port number has.
#[derive(Debug, Default)]
pub(super) struct PortNumbers {
    users: HashMap<u16, usize>,
    /// Every number from 1 to this one is in use.
    full: u16,
}

impl PortNumbers {
    pub fn hold(&mut self, ofports: impl IntoIterator<Item = u16>) {
        for ofport in ofports {
            *self.users.entry(ofport).or_default() += 1;
        }
    }

    pub fn release(&mut self, ofports: impl IntoIterator<Item = u16>) {
        for ofport in ofports {
            self.users.entry(ofport).and_modify(|users| *users -= 1);
            self.full = self.full.min(ofport.saturating_sub(1));
        }
    }

    /// Holds the lowest free number, if there is one.
    pub fn take(&mut self) -> Option<u16> {
        let is_free = |ofport: &u16| self.users.get(ofport).is_none_or(|&users| users == 0);
        let free = (self.full + 1..=SwitchPort::MAX_OFPORT).find(is_free);
        self.full = free.unwrap_or(SwitchPort::MAX_OFPORT);
        free.inspect(|&ofport| self.hold([ofport]))
    }
}

/// `0a:58` and the IPv4 address, as in ovn-kubernetes. Without one, `0a:59` and a hash of the names.
pub(super) fn mac(pod: &Pod, network: &str, addresses: &[IpAddr]) -> Mac {
    let ipv4 = addresses.iter().find_map(|address| match address {
        IpAddr::V4(address) => Some((0x58, address.octets())),
        IpAddr::V6(_) => None,
    });
    let (prefix, [a, b, c, d]) = ipv4.unwrap_or_else(|| {
        let names = format!("{}/{}/{network}", pod.namespace, pod.name);
        (0x59, (xxh3_64(names.as_bytes()) as u32).to_be_bytes())
    });
    Mac([0x0a, prefix, a, b, c, d])
}
