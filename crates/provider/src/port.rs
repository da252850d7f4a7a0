//! Gives addresses to the further interfaces of pods, and to the address pairs of their definitions.
//!
//! A port gets all the addresses that it asks for or none. Address pairs belong to the tenant of
//! their definition's namespace, and only that tenant's pods may use them.

use std::collections::HashMap;
use std::net::IpAddr;

use tenantflow_objects::{
    AddressRange, AttachmentDefinition, Code, Diagnostic, Family, Kind, ObjectKey, Objects, Pod,
    PoolPrefix, SubnetPool, Tenant,
};

use crate::access::{Target, authorize, in_annotation, target_of, tenant_of};
use crate::catalog::Network;
use crate::fault::{Fault, error, fail, pending};
use crate::ipam::Holder;
use crate::pool::{AddressPool, first_of, pool_key};
use crate::resolver::{AddressRequest, Resolver};
use crate::selection::{self, Selection};
use crate::topology::PodPort;

/// A pod, and the entries of its annotation or why that cannot be read.
pub type PodSelections<'a> = (&'a Pod, Result<Vec<Selection>, String>);

/// The address pairs that are in force, by definition and by the tenant that may use them.
pub type AddressPairs = HashMap<(ObjectKey, Tenant), Vec<IpAddr>>;

pub fn pod_selections(cluster: &Objects) -> Vec<PodSelections<'_>> {
    // Without provider networks, the annotation is only other plugins' business.
    if cluster.provider_networks().next().is_none() {
        return Vec::new();
    }
    let asking = cluster.pods_with_networks().filter(|pod| pod.is_live());
    asking.map(|pod| (pod, selection::parse(pod))).collect()
}

impl<'a> Resolver<'a> {
    pub fn allocate_address_pairs(&mut self) -> AddressPairs {
        let mut pairs = AddressPairs::new();
        for definition in self.cluster.attachment_definitions().filter(|spec| !spec.unreadable) {
            let AttachmentDefinition { namespace, name, source, .. } = definition;
            let key = ObjectKey::namespaced(Kind::NetworkAttachmentDefinition, namespace, name);
            if let Err(fault) = self.allocate_pairs_of(definition, &key, &mut pairs) {
                self.report(*fault, &key, source);
            }
        }
        pairs
    }

    fn allocate_pairs_of(
        &mut self,
        definition: &AttachmentDefinition,
        key: &ObjectKey,
        pairs: &mut AddressPairs,
    ) -> Result<(), Fault> {
        let mut addresses = definition.address_pairs.clone();
        let target = target_of(self.catalog, definition)?.filter(|_| !addresses.is_empty());
        let Some(Target { network, pool }) = target else { return Ok(()) };
        if pool.is_some() {
            return fail(Code::InvalidValue, "address pairs are only for a providerNetwork");
        }
        let tenant = tenant_of(self.cluster, &definition.namespace)?;
        network.check_grant(&tenant, false)?;
        let pool_of = |address| network.pool(Family::of(address), false);
        let request =
            |&address: &IpAddr| AddressRequest { pool: pool_of(address), address: Some(address) };
        let requests = Vec::from_iter(addresses.iter().map(request));
        let holder = Holder::new(key.clone());

        // A new pair that cannot be had, or not yet, must not cut off those that are recorded.
        let recorded = self.recorded(network, &holder, &tenant);
        addresses.retain(|address| recorded.is_some_and(|held| held.addresses.contains(address)));
        addresses.retain(|&address| pool_of(address).check_contains(address.into()).is_ok());
        let in_force = pairs.entry((key.clone(), tenant.clone())).or_insert(addresses);

        let quota = network.spec.port_quota;
        let (allocation, _) = self.allocate(network, &holder, &tenant, &requests, quota)?;
        *in_force = allocation.addresses;
        Ok(())
    }

    pub fn allocate_ports(&mut self, pods: Vec<PodSelections<'_>>, pairs: &AddressPairs) {
        for (pod, selections) in pods {
            if let Err(cause) = &selections {
                self.refuse(pod, "", *error(Code::InvalidValue, cause));
            }
            for selection in selections.iter().flatten() {
                if let Err(fault) = self.allocate_port(pod, selection, pairs) {
                    self.refuse(pod, &selection.interface, *fault);
                }
            }
        }
    }

    /// Reports a fault of one interface, or of all if its name is empty.
    fn refuse(&mut self, pod: &Pod, interface: &str, fault: Diagnostic) {
        if fault.is_error() {
            self.topology.refusals.insert((pod.key(), interface.to_owned()), fault.message.clone());
        }
        self.topology.diagnostics.push(in_annotation(fault, pod));
    }

    fn allocate_port(
        &mut self,
        pod: &Pod,
        selection: &Selection,
        pairs: &AddressPairs,
    ) -> Result<(), Fault> {
        let Some((target, tenant)) = authorize(self.catalog, pod, selection)? else {
            return Ok(());
        };
        let network = target.network;
        let holder = Holder { object: pod.key(), interface: selection.interface.clone() };
        let requests = self.port_requests(target, &holder, &tenant, &selection.addresses)?;
        let count = requests.len();
        if !(1..=16).contains(&count) {
            let message =
                format!("a port on {} has from 1 to 16 addresses, not {count}", network.key);
            return fail(Code::OutOfRange, message);
        }
        let quota = network.spec.port_quota;
        let (allocation, segment) = self.allocate(network, &holder, &tenant, &requests, quota)?;
        let addresses = allocation.addresses;

        // A routed address is in force only once its router's prefix is.
        let is_routed = target.pool.is_some();
        let router = segment.router_of(&tenant);
        if is_routed && !router.is_some_and(|router| addresses.iter().all(|&ip| router.routes(ip)))
        {
            return Err(pending());
        }
        let pairs =
            pairs.get(&(selection.definition.clone(), tenant.clone())).into_iter().flatten();
        let pairs = pairs.copied().filter(|&pair| first_of(Family::of(pair), &addresses).is_some());
        segment.ports.push(PodPort {
            pod: holder.object,
            interface: holder.interface,
            node: pod.node.clone(),
            tenant,
            mac: allocation.mac,
            pairs: pairs.collect(),
            addresses,
            is_routed,
        });
        Ok(())
    }

    /// A request for each `named` address, and one for any address in each other family.
    fn port_requests(
        &self,
        Target { network, pool }: Target<'a>,
        holder: &Holder,
        tenant: &Tenant,
        named: &[IpAddr],
    ) -> Result<Vec<AddressRequest>, Fault> {
        let routed = pool.map(|pool| self.routed_ranges(network, pool, tenant)).transpose()?;
        let held = self.held(network, holder);
        let request = |family, address: Option<IpAddr>| {
            // A new pod that takes any address gets one that has a gateway, if some do.
            let needs_gateway = address.is_none() && held.is_none() && network.has_gateway(family);
            let pool = match pool.zip(routed.clone()) {
                Some((pool, ranges)) => {
                    AddressPool::of_addresses(pool_key(&pool.name), family, ranges)
                }
                None => network.pool(family, needs_gateway),
            };
            AddressRequest { pool, address }
        };
        // A running pod cannot take an address of a family that the network has gained since.
        let is_wanted = |AddressRequest { pool, .. }: &AddressRequest| match held {
            Some(held) => first_of(pool.family, &held.addresses).is_some(),
            None => !pool.ranges.is_empty(),
        };
        let families = Family::ALL.into_iter().filter(|&family| first_of(family, named).is_none());
        let unnamed = families.map(|family| request(family, None)).filter(is_wanted);
        Ok(named.iter().map(|&ip| request(Family::of(ip), Some(ip))).chain(unnamed).collect())
    }

    /// The addresses in the prefixes that the tenant's router has from `pool`, but for the first of each.
    fn routed_ranges(
        &self,
        network: &Network<'a>,
        pool: &SubnetPool,
        tenant: &Tenant,
    ) -> Result<Vec<AddressRange>, Fault> {
        let router = self.routers.get(tenant).and_then(|(holder, _)| self.held(network, holder));
        let prefixes = router.into_iter().flat_map(|router| &router.prefixes);
        let hosts = |PoolPrefix { cidr, .. }: &PoolPrefix| {
            AddressRange::new(cidr.nth(1)?, cidr.last()).ok()
        };
        let ranges =
            Vec::from_iter(prefixes.filter(|held| held.pool == pool.name).filter_map(hosts));
        if ranges.is_empty() {
            let message =
                format!("{tenant} has no Router with a prefix of {}", pool_key(&pool.name));
            return fail(Code::UndefinedReference, message);
        }
        Ok(ranges)
    }
}
