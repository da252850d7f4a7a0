//! The catalog lists the provider networks and subnet pools that are in service.
//!
//! No two of its networks share a segment, and none of its pools overlaps anything else in the
//! cluster. Of two objects that clash, the one that the records show in use stays, so nothing that
//! the platform adds can displace a tenant.

use std::collections::BTreeMap;

use tenantflow_objects::{
    Allocation, AllocationRecord, Cidr, Code, DEFAULT_NETWORK, Diagnostic, Family, Grantee, Kind,
    ObjectKey, Objects, ProviderNetwork, RECORDS_ANNOTATION, Subnet, SubnetPool, Tenant,
};

use crate::fault::{Fault, fail, unavailable};
use crate::pool::{AddressPool, pool_key};
use crate::subnet::valid_subnets;

/// A provider network that is in service.
pub struct Network<'a> {
    pub key: ObjectKey,
    pub spec: &'a ProviderNetwork,
    /// The subnets that have no fault.
    pub subnets: Vec<&'a Subnet>,
}

impl Network<'_> {
    /// The addresses of one family that it gives out, in all subnets or only in those with a gateway.
    pub fn pool(&self, family: Family, needs_gateway: bool) -> AddressPool {
        let usable =
            self.subnets.iter().filter(|subnet| !needs_gateway || subnet.gateway.is_some());
        let ranges = usable.flat_map(|subnet| &subnet.allocation_pools).copied().collect();
        AddressPool::of_addresses(self.key.clone(), family, ranges)
    }

    /// Whether it gives out addresses of `family` in a subnet that has a gateway.
    pub fn has_gateway(&self, family: Family) -> bool {
        !self.pool(family, true).ranges.is_empty()
    }

    /// Checks that `tenant` may route over the network, or else that it may attach pods to it.
    pub fn check_grant(&self, tenant: &Tenant, is_routed: bool) -> Result<(), Fault> {
        let (is_granted, access) = match is_routed {
            true => (self.spec.is_external_for(tenant), "External"),
            false => (self.spec.is_shared_with(tenant), "Shared"),
        };
        if is_granted {
            return Ok(());
        }
        fail(Code::NoGrant, format!("{} has no {access} grant for {tenant}", self.key))
    }
}

pub struct Catalog<'a> {
    pub cluster: &'a Objects,
    pub networks: BTreeMap<&'a str, Network<'a>>,
    pub pools: BTreeMap<&'a str, &'a SubnetPool>,
    /// By network.
    records: BTreeMap<&'a str, Vec<&'a AllocationRecord>>,
    /// The faults of the cluster's networks and pools.
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a> Catalog<'a> {
    pub fn new(cluster: &'a Objects) -> Self {
        let (networks, pools, records, diagnostics) = Default::default();
        let mut catalog = Self { cluster, networks, pools, records, diagnostics };
        for record in cluster.allocation_records() {
            catalog.records.entry(&record.network).or_default().push(record);
        }
        catalog.add_networks();
        catalog.add_pools();
        catalog
    }

    pub fn network(&self, name: &str) -> Result<&Network<'a>, Fault> {
        self.networks.get(name).ok_or_else(|| unavailable(self.cluster, &network_key(name)))
    }

    pub fn pool(&self, name: &str) -> Result<&'a SubnetPool, Fault> {
        self.pools.get(name).copied().ok_or_else(|| unavailable(self.cluster, &pool_key(name)))
    }

    /// A network's records, by name.
    pub fn records(&self, network: &str) -> &[&'a AllocationRecord] {
        self.records.get(network).map_or(&[], Vec::as_slice)
    }

    fn recorded(&self, network: &str) -> impl Iterator<Item = &'a Allocation> + Clone {
        self.records(network).iter().flat_map(|record| &record.allocations)
    }

    fn add_networks(&mut self) {
        let mut specs = Vec::from_iter(self.cluster.provider_networks());
        specs.retain(|spec| !spec.unreadable);
        specs.sort_by_cached_key(|spec| {
            self.records(&spec.name).iter().all(|record| record.segment != segment_name(spec))
        });
        let mut segments = BTreeMap::new();
        for spec in specs {
            let key = network_key(&spec.name);
            let mut faults = grant_faults(spec, self.cluster);
            if let Err(fault) = self.check_network(spec, &segments) {
                faults.push(*fault);
            } else {
                segments.insert(segment_name(spec), key.clone());
                let subnets = valid_subnets(spec, self.recorded(&spec.name), &mut faults);
                self.networks.insert(&spec.name, Network { key: key.clone(), spec, subnets });
            }
            let named = faults.into_iter().map(|fault| fault.about(key.clone(), &spec.source));
            self.diagnostics.extend(named);
        }
    }

    /// `segments` has the network in service on each segment so far.
    fn check_network(
        &self,
        spec: &ProviderNetwork,
        segments: &BTreeMap<String, ObjectKey>,
    ) -> Result<(), Fault> {
        if spec.name == DEFAULT_NETWORK {
            return fail(Code::InvalidValue, "`default` is the name of the pod network");
        }
        if spec.vlan.is_some_and(|vlan| !(1..=4094).contains(&vlan)) {
            return fail(Code::InvalidValue, "a VLAN is from 1 to 4094");
        }
        let records = self.records(&spec.name);
        if let Some(record) = records.iter().find(|record| record.unreadable) {
            return Err(unavailable(self.cluster, &record_key(&record.name)));
        }
        let is_missing = |name: &&String| records.iter().all(|record| record.name != **name);
        if let Some(name) = spec.records.iter().find(is_missing) {
            let message = format!("its allocations are in {}, which is missing", record_key(name));
            let help = format!(
                "restore that record, or remove the annotation {RECORDS_ANNOTATION} to give the addresses out afresh"
            );
            return Err(Diagnostic::error(Code::UndefinedReference, message)
                .with_help(help)
                .into());
        }
        let Some((segment, other)) = segments.get_key_value(&segment_name(spec)) else {
            return Ok(());
        };
        fail(Code::SegmentConflict, format!("{other} already has the segment {segment:?}"))
    }

    fn add_pools(&mut self) {
        let mut pools = Vec::from_iter(self.cluster.subnet_pools().filter(|pool| !pool.unreadable));
        pools.sort_by_cached_key(|pool| {
            let recorded = self.recorded(&pool.network);
            recorded.flat_map(|held| &held.prefixes).all(|prefix| prefix.pool != pool.name)
        });
        for pool in pools {
            match self.check_pool(pool) {
                Ok(()) => _ = self.pools.insert(&pool.name, pool),
                Err(fault) => {
                    self.diagnostics.push(fault.about(pool_key(&pool.name), &pool.source))
                }
            }
        }
    }

    fn check_pool(&self, pool: &SubnetPool) -> Result<(), Fault> {
        let network = self.network(&pool.network)?;
        let length = pool.length();
        if pool.prefixes.is_empty() || length >= pool.family().bits() {
            let message = format!("it has no prefixes of {length} bits with room for a pod");
            return fail(Code::InvalidValue, message);
        }
        if !network.has_gateway(pool.family()) {
            let message = format!("{} has no subnet of this family with a gateway", network.key);
            return fail(Code::InvalidValue, message);
        }
        let mut taken = self.ranges_in_use(network, pool);
        for &prefix in &pool.prefixes {
            if prefix.family() != pool.family() || prefix.length() > length {
                let message =
                    format!("{prefix} holds no prefix of the pool's family and length, {length}");
                return fail(Code::InvalidValue, message);
            }
            if let Some((other, owner)) = taken.iter().find(|(other, _)| other.overlaps(prefix)) {
                return fail(Code::Overlap, format!("{prefix} overlaps {other} of {owner}"));
            }
            taken.push((prefix, pool_key(&pool.name).to_string()));
        }
        Ok(())
    }

    /// What a `new` pool must not overlap, with the name of each owner. Routed addresses are on the
    /// pod network, so that includes the pools of other provider networks.
    fn ranges_in_use(&self, network: &Network<'_>, new: &SubnetPool) -> Vec<(Cidr, String)> {
        let mut taken = Vec::new();
        taken.extend(network.subnets.iter().map(|subnet| (subnet.cidr, network.key.to_string())));
        for (name, pool) in &self.pools {
            taken.extend(pool.prefixes.iter().map(|&prefix| (prefix, pool_key(name).to_string())));
        }
        taken.extend(self.cluster.pod_cidrs().iter().map(|&cidr| (cidr, "the pod network".into())));
        let is_inside =
            |&address: &Cidr| new.prefixes.iter().any(|prefix| prefix.contains(address));
        for node in self.cluster.nodes() {
            for address in node.addresses.iter().copied().map(Cidr::from).filter(is_inside) {
                taken.push((address, ObjectKey::new(Kind::Node, &node.name).to_string()));
            }
        }
        let internal = self.cluster.fabrics().flat_map(|fabric| &fabric.internal);
        taken.extend(internal.map(|&cidr| (cidr, "the cluster's own ranges".into())));
        taken
    }
}

pub fn network_key(name: &str) -> ObjectKey {
    ObjectKey::new(Kind::ProviderNetwork, name)
}

pub fn record_key(name: &str) -> ObjectKey {
    ObjectKey::new(Kind::AllocationRecord, name)
}

/// A network's uplink and VLAN as its record has them, such as `physnet1/100`.
pub fn segment_name(network: &ProviderNetwork) -> String {
    let vlan = network.vlan.map_or("flat".to_owned(), |vlan| vlan.to_string());
    format!("{}/{vlan}", network.physical_network)
}

/// Finds the grants that can hold for no namespace. They leave the network in service.
fn grant_faults(network: &ProviderNetwork, cluster: &Objects) -> Vec<Diagnostic> {
    let Some(definition) = cluster.readable_tenant_definition() else {
        let error = Diagnostic::error(Code::UndefinedTenancy, "grants need a TenantDefinition");
        return vec![error.with_help("add one, or of several, name one `default`")];
    };
    let key = ObjectKey::new(Kind::TenantDefinition, &definition.name);
    let labels = &definition.labels;
    let faults = network.grants.iter().enumerate().filter_map(|(index, grant)| match &grant.to {
        Grantee::Tenant(tenant) if !tenant.fits(definition) => {
            let message = format!("{tenant} is no tenant of {key}, whose labels are {labels:?}");
            Some(
                Diagnostic::warning(Code::NoEffect, message)
                    .in_field(format!("spec.grants[{index}]")),
            )
        }
        Grantee::Tenant(_) | Grantee::Everyone => None,
    });
    faults.collect()
}
