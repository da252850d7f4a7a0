//! Who holds each address, and the flows that follow from that.

mod lookup;
mod ports;

use std::net::IpAddr;

use tenantflow_model::Cidr;

pub(crate) use lookup::Lookups;
pub(crate) use ports::Ports;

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
