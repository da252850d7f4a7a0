//! Emits the flows that follow from who holds each address: the lookups of identities, and the
//! standalone pipeline's ports. A remote pod's address appears in its lookup and in no rule, so a
//! pod's coming or going is about one flow.

mod lookup;
mod ports;

use std::net::IpAddr;

use tenantflow_cluster::Cidr;

use crate::rules::symbol::Symbol;
pub(crate) use lookup::Lookups;
pub(crate) use ports::Ports;

/// The id of each network that this node's stage sees. The default network is always there.
pub(crate) type NetworkIds = foldhash::HashMap<Symbol, u32>;

/// A range around `ip` that is wide enough to be shared, and narrow enough to leave out most of the
/// outside world, each of whose addresses in it costs a megaflow.
fn coarse_range(ip: IpAddr, of_pod: bool) -> Cidr {
    let length = match ip {
        IpAddr::V4(_) if of_pod => 16,
        IpAddr::V4(_) => 24,
        IpAddr::V6(_) => 48,
    };
    Cidr::new(ip, length).unwrap_or(ip.into())
}
