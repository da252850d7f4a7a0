//! Who holds each address, and the flows that follow from that.

mod book;
mod lookup;
mod ports;

use std::net::IpAddr;

use tenantflow_model::Cidr;

pub(crate) use book::Book;
pub(crate) use lookup::Lookups;
pub(crate) use ports::Ports;

use crate::symbol::Symbol;

/// An address is known by its network too.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub network: Symbol,
    pub ip: IpAddr,
    /// As it is for connections with the layout's answer mark, for which it may have another word.
    pub marked: bool,
}

impl Address {
    pub fn new(network: &Symbol, ip: IpAddr) -> Self {
        Self { network: network.clone(), ip, marked: false }
    }

    fn with_mark(&self, marked: bool) -> Self {
        Self { marked, ..self.clone() }
    }
}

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
