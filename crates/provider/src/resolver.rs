//! The state of one pass over the tenants' requests, and the steps that all kinds of request share.
//!
//! The pass keeps two accounts. The IPAMs hold what is to be recorded next, and the topology holds
//! what is in force. An allocation comes into force only once a record has it, so nodes that each run
//! this pass never use an address that the controller has not given out.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use tenantflow_objects::{Allocation, Cidr, Diagnostic, ObjectKey, Objects, Source, Tenant};

use crate::catalog::{Catalog, Network};
use crate::fault::{Fault, pending};
use crate::ipam::{Holder, Ipam};
use crate::packing::Packing;
use crate::pool::{AddressPool, first_of};
use crate::topology::{Segment, Topology};

/// A request for one address.
pub struct AddressRequest {
    pub pool: AddressPool,
    /// With `None`, any address of the pool will do.
    pub address: Option<IpAddr>,
}

pub struct Resolver<'a> {
    pub cluster: &'a Objects,
    pub catalog: &'a Catalog<'a>,
    /// By network.
    pub ipams: BTreeMap<&'a str, Ipam>,
    /// By network.
    pub packings: BTreeMap<&'a str, Packing<'a>>,
    /// The allocations as the records have them, less those that clash, by network and holder.
    pub recorded: BTreeMap<(&'a str, Holder), &'a Allocation>,
    /// The id of each network that has a usable record.
    pub ids: BTreeMap<&'a str, u16>,
    /// The addresses and prefixes that someone asks for by name.
    pub requested: HashSet<Cidr>,
    /// The router of each tenant that has a valid one, and its network.
    pub routers: BTreeMap<Tenant, (Holder, &'a Network<'a>)>,
    pub topology: Topology,
}

impl<'a> Resolver<'a> {
    pub fn new(catalog: &'a Catalog<'a>) -> Self {
        Self {
            cluster: catalog.cluster,
            catalog,
            ipams: BTreeMap::new(),
            packings: BTreeMap::new(),
            recorded: BTreeMap::new(),
            ids: BTreeMap::new(),
            requested: HashSet::new(),
            routers: BTreeMap::new(),
            topology: Topology { diagnostics: catalog.diagnostics.clone(), ..Topology::default() },
        }
    }

    pub fn report(&mut self, fault: Diagnostic, object: &ObjectKey, source: &Source) {
        self.topology.diagnostics.push(fault.about(object.clone(), source));
    }

    pub fn ipam(&mut self, network: &Network<'a>) -> &mut Ipam {
        self.ipams.entry(&network.spec.name).or_default()
    }

    /// What `holder` has on a network at this point of the pass.
    pub fn held(&self, network: &Network<'a>, holder: &Holder) -> Option<&Allocation> {
        self.ipams.get(network.spec.name.as_str())?.get(holder)
    }

    /// What the network's record has for `holder`, if that is for `tenant`.
    pub fn recorded(
        &self,
        network: &Network<'a>,
        holder: &Holder,
        tenant: &Tenant,
    ) -> Option<&'a Allocation> {
        let recorded = self.recorded.get(&(network.spec.name.as_str(), holder.clone()));
        recorded.copied().filter(|allocation| allocation.tenant == *tenant)
    }

    /// The network's part of the topology. It has none until it has a record.
    pub fn segment(&mut self, network: &Network<'_>) -> Option<&mut Segment> {
        self.topology.segments.iter_mut().find(|segment| segment.network == network.spec.name)
    }

    /// Picks the address that `request` names, or else the holder's `old` one, or else a free one.
    pub fn pick_address(
        &mut self,
        network: &Network<'a>,
        request: &AddressRequest,
        old: &[IpAddr],
        draft: &Allocation,
    ) -> Result<IpAddr, Fault> {
        let ipam = self.ipams.entry(&network.spec.name).or_default();
        let Some(address) = request.address.or(first_of(request.pool.family, old)) else {
            return ipam.find_free(&request.pool, draft, &self.requested).map(Cidr::first);
        };
        request.pool.check_contains(address.into())?;
        ipam.check_free(address.into(), &Holder::of(draft))?;
        Ok(address)
    }

    /// Stores an allocation if its record has room, and frees what its holder had on other networks.
    pub fn commit(&mut self, network: &Network<'a>, allocation: &Allocation) -> Result<(), Fault> {
        let (name, holder) = (network.spec.name.as_str(), Holder::of(allocation));
        if let Some(old) = self.recorded.get(&(name, holder.clone())) {
            self.packings.entry(name).or_default().grow(old, allocation)?;
        }
        for ipam in self.ipams.values_mut() {
            ipam.release(&holder);
        }
        self.ipam(network).insert(allocation.clone());
        Ok(())
    }

    /// Gives a holder an address for each request, or leaves it as it was. If the allocation is in
    /// force, this returns it with the segment to add it to.
    pub fn allocate(
        &mut self,
        network: &Network<'a>,
        holder: &Holder,
        tenant: &Tenant,
        requests: &[AddressRequest],
        quota: u16,
    ) -> Result<(Allocation, &mut Segment), Fault> {
        let mut draft = self.ipam(network).draft(holder, tenant);
        let old = std::mem::take(&mut draft.addresses);
        for request in requests {
            let address = self.pick_address(network, request, &old, &draft)?;
            draft.addresses.push(address);
        }
        draft.addresses.sort();
        draft.addresses.dedup();
        self.ipam(network).check_quota(&draft, quota, &network.key)?;
        self.commit(network, &draft)?;
        let is_recorded = self.recorded(network, holder, tenant) == Some(&draft);
        Ok((draft, self.segment(network).filter(|_| is_recorded).ok_or_else(pending)?))
    }
}
