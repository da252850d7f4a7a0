//! Prefixes divide the addresses of one IP version into regions.
//!
//! Every address is in exactly one region, and all the addresses of a region are in the same prefixes. So
//! one example stands for the whole region in any rule that goes by those prefixes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tenantflow_cluster::{Cidr, Family, address_bits};

/// A prefix, less the prefixes inside it.
pub(crate) struct Region {
    pub cidr: Cidr,
    pub holes: Vec<Cidr>,
}

/// In the order of their prefixes.
pub(crate) struct Regions(pub Vec<Region>);

impl Regions {
    pub fn new(family: Family, cidrs: impl IntoIterator<Item = Cidr>) -> Self {
        let cidrs = cidrs.into_iter().filter(|cidr| cidr.family() == family);
        let mut regions = Vec::<Region>::new();
        // The regions whose prefixes contain the current one, from the widest.
        let mut around = Vec::<usize>::new();
        for cidr in BTreeSet::from_iter(cidrs.chain([Cidr::all(family)])) {
            while around.pop_if(|&mut outer| !regions[outer].cidr.contains(cidr)).is_some() {}
            if let Some(&parent) = around.last() {
                regions[parent].holes.push(cidr);
            }
            around.push(regions.len());
            regions.push(Region { cidr, holes: Vec::new() });
        }
        Self(regions)
    }

    /// The index of the region that has an address.
    pub fn of(&self, address: IpAddr) -> usize {
        let mut index = 0;
        while let Some(hole) = self.0[index].hole_with(address) {
            index = self.0.partition_point(|region| region.cidr < hole);
        }
        index
    }
}

impl Region {
    fn hole_with(&self, address: IpAddr) -> Option<Cidr> {
        let before = &self.holes[..self.holes.partition_point(|hole| hole.first() <= address)];
        before.last().copied().filter(|hole| hole.contains(address))
    }

    /// One of its addresses that is not taken, if it has any.
    pub fn example(&self, taken: &BTreeSet<IpAddr>) -> Option<IpAddr> {
        let family = self.cidr.family();
        let first = address_bits(self.cidr.first());
        let documentation = match family {
            Family::V4 => IpAddr::from([203, 0, 113, 7]),
            Family::V6 => IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, 7]),
        };
        let free_from = |mut next: u128| loop {
            let address = Some(family.address(next))
                .filter(|&address| address_bits(address) == next && self.cidr.contains(address))?;
            next = match self.hole_with(address) {
                Some(hole) => address_bits(hole.last()).checked_add(1)?,
                None if taken.contains(&address) => next.checked_add(1)?,
                None => return Some(address),
            };
        };
        let starts = [address_bits(documentation), first.saturating_add(1), first];
        starts.into_iter().find_map(free_from)
    }
}
