//! Checks the subnets of one provider network. A subnet with a fault is left out, and the network's
//! others stay in service. Those that stay overlap nowhere, and each of their allocation pools lies
//! inside its subnet and spares the gateway.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use tenantflow_objects::{
    AddressRange, Allocation, Code, Diagnostic, Family, ProviderNetwork, Subnet,
};

use crate::fault::{Fault, fail};

/// The subnets that have no fault, in their order. Of two that overlap, the one that holds more of
/// the `recorded` addresses stays, or else the first.
pub fn valid_subnets<'a>(
    network: &'a ProviderNetwork,
    recorded: impl Iterator<Item = &'a Allocation> + Clone,
    faults: &mut Vec<Diagnostic>,
) -> Vec<&'a Subnet> {
    let mut subnets = Vec::from_iter(network.subnets.iter().enumerate());
    subnets.sort_by_cached_key(|(_, subnet)| {
        let addresses = recorded.clone().flat_map(|allocation| &allocation.addresses);
        Reverse(addresses.filter(|&&address| subnet.gives_out(address)).count())
    });
    let mut valid = Vec::new();
    for (index, subnet) in subnets {
        match check_subnet(subnet, &valid) {
            Ok(()) => valid.push((index, subnet)),
            Err(fault) => faults.push(fault.in_field(format!("spec.subnets[{index}]"))),
        }
    }
    BTreeMap::from_iter(valid).into_values().collect()
}

fn check_subnet(subnet: &Subnet, valid: &[(usize, &Subnet)]) -> Result<(), Fault> {
    let Subnet { cidr, gateway, allocation_pools: pools, .. } = subnet;
    if let Some((index, other)) = valid.iter().find(|(_, other)| other.cidr.overlaps(*cidr)) {
        return fail(
            Code::Overlap,
            format!("{cidr} overlaps {} of spec.subnets[{index}]", other.cidr),
        );
    }
    let is_ipv6 = cidr.family() == Family::V6;
    let is_link_local = matches!(gateway, Some(IpAddr::V6(ip)) if ip.is_unicast_link_local());
    if let Some(gateway) = gateway.filter(|&ip| !(cidr.contains(ip) || is_ipv6 && is_link_local)) {
        return fail(Code::OutOfRange, format!("the gateway {gateway} is not in {cidr}"));
    }
    // A point-to-point subnet has no network or broadcast address (RFC 3021 and RFC 6164).
    let has_own = cidr.length() + 1 < cidr.family().bits();
    let broadcast = (has_own && !is_ipv6).then(|| cidr.last());
    let reserved = [has_own.then(|| cidr.first()), broadcast, *gateway];
    for (index, pool) in pools.iter().enumerate() {
        if !cidr.contains(pool.first()) || !cidr.contains(pool.last()) {
            return fail(Code::OutOfRange, format!("the pool {pool} is not in {cidr}"));
        }
        let overlaps =
            |other: &&AddressRange| other.contains(pool.first()) || pool.contains(other.first());
        if let Some(other) = pools[..index].iter().find(overlaps) {
            return fail(Code::OutOfRange, format!("the pool {pool} overlaps {other}"));
        }
        if let Some(address) = reserved.into_iter().flatten().find(|&ip| pool.contains(ip)) {
            let why = "which is the gateway's or the subnet's own";
            return fail(Code::OutOfRange, format!("the pool {pool} holds {address}, {why}"));
        }
    }
    Ok(())
}
