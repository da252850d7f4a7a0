//! Chooses the conntrack zones that the stage has for local pods. A pod's zone follows from its
//! address and the layout alone, and is never one that the layout has another use for.

use std::net::IpAddr;
use std::ops::Range;

use tenantflow_cluster::DEFAULT_NETWORK;

use super::{Conntrack, Layout, Networks, ProviderLayout};
use crate::flow::Zone;

/// Whether each local pod address on the default network has a conntrack zone of its own, by which
/// its tenant's connections are limited.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PodZones {
    /// It has, from zone 40960 on unless the layout has another use for those. The exceptions are
    /// hosts that depend on a packet's zone: those that run conntrack, set an answer mark, or give
    /// the zone in another field than the network.
    #[default]
    Auto,
    /// It has, among the [`PodZones::COUNT`] zones from this one on.
    From(u16),
    /// It has not.
    Off,
}

impl PodZones {
    /// How many zones there are, half of them for each IP family.
    pub const COUNT: u16 = 2 * Self::PER_FAMILY;
    pub(crate) const PER_FAMILY: u16 = 4096;

    /// No two addresses of an IPv4 /20, or of an IPv6 /116, have the same.
    pub(crate) fn index(address: IpAddr) -> u16 {
        let bits = match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        // The higher bits count too, for pools whose addresses differ only there.
        (0..128).step_by(12).fold(0, |index, shift| index ^ (bits >> shift) as u16)
            % Self::PER_FAMILY
    }

    fn range(first: u16) -> Range<u32> {
        first.into()..u32::from(first) + u32::from(Self::COUNT)
    }
}

impl Layout {
    pub(super) const DEFAULT_ZONE: u16 = 0x7400;

    /// The zone of an address while a local pod has it, if there are [`pod_zones`](Self::pod_zones).
    pub fn pod_zone(&self, address: IpAddr) -> Option<u16> {
        // Two stages that were given different zones keep one address apart.
        let offset = self.own_zone().map_or(0, |zone| zone.wrapping_sub(Self::DEFAULT_ZONE));
        let offset = offset.wrapping_add(offset / PodZones::PER_FAMILY);
        let index = PodZones::index(address).wrapping_add(offset) % PodZones::PER_FAMILY;
        let family = if address.is_ipv4() { 0 } else { PodZones::PER_FAMILY };
        self.first_pod_zone()?.checked_add(family + index)
    }

    /// The networks, if their ids are also their conntrack zones.
    pub(super) fn networks_as_zones(&self) -> Option<&Networks> {
        let networks = self.networks.as_ref()?;
        (self.conntrack == Conntrack::Stage(Zone::Field(networks.field))).then_some(networks)
    }

    /// The default network's zone, if the layout tells it.
    pub(crate) fn own_zone(&self) -> Option<u16> {
        match self.conntrack {
            Conntrack::Stage(Zone::Fixed(zone)) => Some(zone),
            Conntrack::Stage(Zone::Field(_)) | Conntrack::Host => {
                self.networks_as_zones()?.ids.get(DEFAULT_NETWORK).map(|&id| id as u16)
            }
        }
    }

    /// The first of the zones for pods, if there are any.
    pub fn first_pod_zone(&self) -> Option<u16> {
        match self.pod_zones {
            PodZones::From(first) => Some(first),
            PodZones::Off => None,
            PodZones::Auto => {
                let own = self.own_zone().filter(|_| self.answer_mark.is_none())?;
                let choices =
                    if own < 0x8000 { [0xa000, 0xc000, 0xe000] } else { [0x2000, 0x4000, 0x6000] };
                let is_free = |&first: &u16| {
                    !self.has_zone_among(first) && !has_standalone_network_among(first, own)
                };
                choices.into_iter().find(is_free)
            }
        }
    }

    /// Whether the layout has another use for one of the pods' zones from `first` on.
    fn has_zone_among(&self, first: u16) -> bool {
        let range = PodZones::range(first);
        let networks = self.networks_as_zones().into_iter();
        let ids = networks.flat_map(|networks| networks.ids.values().copied());
        let provider = self.provider.iter().flat_map(|provider| {
            [0, u32::from(ProviderLayout::ZONES) - 1].map(|end| u32::from(provider.zones) + end)
        });
        ids.chain(provider).chain(self.own_zone().map(u32::from)).any(|zone| range.contains(&zone))
    }

    pub(super) fn check_pod_zones(&self) -> Result<(), String> {
        let PodZones::From(first) = self.pod_zones else { return Ok(()) };
        let cause = if self.conntrack == Conntrack::Host {
            "they have no use when the host runs conntrack"
        } else if first == 0 || first.checked_add(PodZones::COUNT - 1).is_none() {
            "the 8192 zones must lie from 1 to 65535"
        } else if self.has_zone_among(first) {
            "the layout has another use for one of the 8192 zones"
        } else {
            return Ok(());
        };
        Err(format!("podZones: {cause}"))
    }
}

/// Whether the pods' zones from `first` on may meet a network's. The standalone pipeline puts other
/// networks in the same half of all zones as its own zone, `own`, and at `own ^ 0x8000`.
pub(crate) fn has_standalone_network_among(first: u16, own: u16) -> bool {
    let range = PodZones::range(first);
    [range.start, range.end - 1].iter().any(|end| end >> 15 == u32::from(own >> 15))
        || range.contains(&(own ^ 0x8000).into())
}
