//! Who holds what on one network, as allocations are made.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{AddressRange, Allocation, Tenant};
use tenantflow_objects::candidates;
use tenantflow_objects::{Cidr, Diagnostic, Kind, Mac, ObjectKey};

/// How full a record may be for an allocation of this kind to grow. An API server stores 1.5 MB in one
/// object, and pods must leave room for routers to come and move.
fn most_bytes(kind: Kind) -> usize {
    match kind {
        Kind::Router => 1_300_000,
        Kind::FloatingIp => 1_100_000,
        _ => 900_000,
    }
}

/// No less than it takes in JSON.
fn bytes(allocation: &Allocation) -> usize {
    let Allocation { holder, interface, tenant, addresses, prefixes, .. } = allocation;
    let prefixes: usize = prefixes.iter().map(|it| 70 + it.pool.len()).sum();
    let node = if holder.kind == Kind::Router { 280 } else { 0 };
    110 + format!("{holder}{interface}{tenant}").len() + 42 * addresses.len() + prefixes + node
}

/// An object, and for a pod its interface.
pub(crate) type Holder = (ObjectKey, String);

pub(crate) type Fault = Box<Diagnostic>;

/// Where addresses or prefixes come from.
pub(crate) struct Supply {
    pub owner: ObjectKey,
    pub ranges: Vec<AddressRange>,
    /// Of what it gives out.
    pub length: u8,
}

impl Supply {
    pub fn has(&self, cidr: Cidr) -> bool {
        self.ranges.iter().any(|it| it.contains(cidr.first()) && it.contains(cidr.last()))
    }

    pub fn check(&self, cidr: Cidr) -> Result<(), Fault> {
        let message = || format!("{} is not in what {} gives out", show(cidr), self.owner);
        self.has(cidr)
            .then_some(())
            .ok_or_else(|| Diagnostic::error("out-of-range", message()).into())
    }
}

fn show(cidr: Cidr) -> String {
    if cidr.first() == cidr.last() { cidr.first().to_string() } else { cidr.to_string() }
}

#[derive(Default)]
pub(crate) struct Ledger {
    allocations: BTreeMap<Holder, Allocation>,
    /// Addresses, and apart from them prefixes, which hold the addresses of routed pods.
    taken: [BTreeMap<Cidr, Holder>; 2],
    macs: HashSet<Mac>,
    /// By whether they are floating addresses.
    used: HashMap<(Tenant, bool), usize>,
    bytes: usize,
    /// The supplies in which a search has failed. What is freed there is for the next pass.
    exhausted: HashSet<Vec<AddressRange>>,
}

/// Which quota an allocation counts against, and for how much.
fn weight(allocation: &Allocation) -> ((Tenant, bool), usize) {
    let weight = match allocation.holder.kind {
        Kind::Router => 0,
        Kind::NetworkAttachmentDefinition => allocation.addresses.len(),
        _ => {
            let ipv4 = allocation.addresses.iter().filter(|it| it.is_ipv4()).count();
            ipv4.max(allocation.addresses.len() - ipv4)
        }
    };
    ((allocation.tenant.clone(), allocation.holder.kind == Kind::FloatingIp), weight)
}

fn holdings(allocation: &Allocation) -> impl Iterator<Item = Cidr> {
    let addresses = allocation.addresses.iter().map(|&it| it.into());
    addresses.chain(allocation.prefixes.iter().map(|it| it.cidr))
}

fn is_prefix(cidr: Cidr) -> usize {
    (cidr.first() != cidr.last()).into()
}

pub(crate) fn holder_of(allocation: &Allocation) -> Holder {
    (allocation.holder.clone(), allocation.interface.clone())
}

impl Ledger {
    pub fn get(&self, holder: &Holder) -> Option<&Allocation> {
        self.allocations.get(holder)
    }

    pub fn allocations(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.values()
    }

    /// Enters one that was recorded, unless it clashes with an earlier one.
    pub fn restore(&mut self, allocation: &Allocation) -> Result<(), Fault> {
        let holder = holder_of(allocation);
        holdings(allocation).try_for_each(|cidr| self.check_free(cidr, &holder))?;
        let twin = |it: &&Allocation| it.mac == allocation.mac || holder_of(it) == holder;
        let is_twin = self.macs.contains(&allocation.mac) || self.allocations.contains_key(&holder);
        if let Some(other) = is_twin.then(|| self.allocations().find(twin)).flatten() {
            let message = format!("the record has its MAC or itself already, as {}", other.holder);
            return Err(Diagnostic::error("address-conflict", message).into());
        }
        self.put(allocation.clone());
        Ok(())
    }

    /// Replaces what the holder has.
    pub fn put(&mut self, allocation: Allocation) {
        let holder = holder_of(&allocation);
        self.remove(&holder);
        holdings(&allocation)
            .for_each(|cidr| drop(self.taken[is_prefix(cidr)].insert(cidr, holder.clone())));
        self.macs.insert(allocation.mac);
        self.bytes += bytes(&allocation);
        let (quota, weight) = weight(&allocation);
        *self.used.entry(quota).or_default() += weight;
        self.allocations.insert(holder, allocation);
    }

    pub fn remove(&mut self, holder: &Holder) {
        let Some(old) = self.allocations.remove(holder) else { return };
        holdings(&old).for_each(|cidr| drop(self.taken[is_prefix(cidr)].remove(&cidr)));
        self.macs.remove(&old.mac);
        self.bytes -= bytes(&old);
        let (quota, weight) = weight(&old);
        self.used.entry(quota).and_modify(|used| *used -= weight);
    }

    /// What the holder has, for `tenant`, or else an allocation with nothing but a MAC.
    pub fn draft(&self, holder: &Holder, tenant: &Tenant) -> Allocation {
        if let Some(old) = self.get(holder) {
            return Allocation { tenant: tenant.clone(), ..old.clone() };
        }
        // No tenant chooses a MAC, as it might choose the gateway's.
        let mut mac;
        let mut attempts = 0..;
        loop {
            let hash = xxh3_64_with_seed(&seed(holder).to_be_bytes(), attempts.next().unwrap_or(0));
            let [.., a, b, c, d] = hash.to_be_bytes();
            mac = Mac([0x0a, 0x75, a, b, c, d]);
            if !self.macs.contains(&mac) {
                break;
            }
        }
        let ((holder, interface), (addresses, prefixes, node)) =
            (holder.clone(), Default::default());
        Allocation { holder, interface, tenant: tenant.clone(), mac, addresses, prefixes, node }
    }

    pub fn check_room(&self, new: &Allocation, network: &ObjectKey) -> Result<(), Fault> {
        let growth = bytes(new).saturating_sub(self.get(&holder_of(new)).map_or(0, bytes));
        let most = most_bytes(new.holder.kind);
        let message = || {
            format!(
                "the record of {network} has {most} bytes, which is the limit for a {}",
                new.holder.kind
            )
        };
        (growth == 0 || self.bytes + growth <= most)
            .then_some(())
            .ok_or_else(|| Diagnostic::error("limit", message()).into())
    }

    /// A quota that is lowered takes nothing away.
    pub fn check_quota(
        &self,
        new: &Allocation,
        most: u16,
        network: &ObjectKey,
    ) -> Result<(), Fault> {
        let (quota, weight) = weight(new);
        let old = self
            .get(&holder_of(new))
            .map(self::weight)
            .filter(|old| old.0 == quota)
            .map_or(0, |old| old.1);
        if weight <= old || self.used.get(&quota).unwrap_or(&0) - old + weight <= most.into() {
            return Ok(());
        }
        let what = if quota.1 { "floatingIPQuota" } else { "portQuota" };
        let message =
            format!("{} would be over the {what} of {network}, which is {most}", new.tenant);
        Err(Diagnostic::error("over-quota", message).into())
    }

    pub fn check_free(&self, cidr: Cidr, holder: &Holder) -> Result<(), Fault> {
        self.rival(cidr, holder).map_or(Ok(()), |other| {
            Err(Diagnostic::error(
                "address-conflict",
                format!("{other} already has {}", show(cidr)),
            )
            .into())
        })
    }

    /// What is taken is disjoint, so only the last that sorts before `cidr` can hold it.
    fn rival(&self, cidr: Cidr, holder: &Holder) -> Option<&ObjectKey> {
        let taken = &self.taken[is_prefix(cidr)];
        let inside = taken.range(cidr..).take_while(|(other, _)| cidr.contains(**other));
        let mut near = taken.range(..cidr).next_back().into_iter().chain(inside);
        near.find(|(other, by)| other.overlaps(cidr) && *by != holder).map(|(_, by)| &by.0)
    }

    /// Something free that `draft` does not have. What others have asked for by name goes last.
    pub fn find(
        &mut self,
        supply: &Supply,
        draft: &Allocation,
        wished: &HashSet<Cidr>,
    ) -> Result<Cidr, Fault> {
        let holder = holder_of(draft);
        let free = || {
            let all = candidates(&supply.ranges, supply.length, seed(&holder));
            all.take_while(|_| !self.exhausted.contains(&supply.ranges)).filter(|&cidr| {
                self.rival(cidr, &holder).is_none()
                    && holdings(draft).all(|own| !own.overlaps(cidr))
            })
        };
        let found = free().find(|cidr| !wished.contains(cidr)).or_else(|| free().next());
        found.ok_or_else(|| {
            self.exhausted.insert(supply.ranges.clone());
            let family =
                supply.ranges.first().map(|it| it.first()).as_ref().is_some_and(IpAddr::is_ipv6);
            let message =
                format!("{} has nothing left in IPv{}", supply.owner, if family { 6 } else { 4 });
            Diagnostic::error("exhausted", message).into()
        })
    }
}

fn seed((key, interface): &Holder) -> u64 {
    xxh3_64(format!("{key} {interface}").as_bytes())
}
