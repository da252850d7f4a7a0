//! The values that policy and flows have in common: prefixes, MAC addresses, protocols and ports.
//!
//! Each is valid once it exists. A [`Cidr`] has no host bits, and a [`PortRange`] is never empty.

mod address;
mod icmp;
mod protocol;
mod service;

pub use address::{Cidr, Family, Mac, address_bits, aggregate, outermost};
pub use icmp::{Icmp, IcmpMatch};
pub use protocol::{PortRange, Protocol};
pub use service::Service;

/// Text or a number that is not a value of the type asked for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ValueError(pub String);
