//! One pass over what tenants ask for. It finds what is in force, and what to record next.
//!
//! An allocation is freed only when its holder has gone or asks for something else. One that has a
//! fault is not in force, but stays, so that mending the fault brings the same address back.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

use crate::ledger::{Fault, Holder, Ledger, Supply, holder_of};
use crate::offer::{Offer, Offers};
use crate::{Allocation, AllocationRecord, Router, Segment, Tenant, Topology, port, selection};
use tenantflow_objects::{Cidr, Diagnostic, Family, Kind, Object, ObjectKey, Objects, Source};

/// What came of an allocation.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Allocated {
    /// All the records that the cluster is to have. Any other is no longer needed.
    pub records: Vec<AllocationRecord>,
    /// The router that [`auto_allocate`] adds, if the tenant had none.
    pub router: Option<Router>,
    /// What could not be given, and why. All else was.
    pub diagnostics: Vec<Diagnostic>,
}

/// Gives routers, floating addresses and attachments what they lack. It never moves what the
/// cluster's [`AllocationRecord`]s hold, but for a router whose node has gone.
pub fn allocate(cluster: &Objects) -> Allocated {
    Resolver::run(cluster, None, |resolver| resolver.allocated(None))
}

/// Also gives `tenant` a router, with its addresses and prefixes from the default network and pools.
pub fn auto_allocate(cluster: &Objects, tenant: &Tenant) -> Allocated {
    let is_free = |name: &String| cluster.get(&ObjectKey::new(Kind::Router, name)).is_none();
    let mut names =
        [tenant.slug()].into_iter().chain((2_u32..).map(|it| format!("{}-{it}", tenant.slug())));
    let lacks = cluster.routers().all(|router| router.tenant.as_ref() != Some(tenant));
    let router =
        names.find(is_free).filter(|_| lacks).map(|name| Router::new(name, tenant.clone()));
    Resolver::run(cluster, router.as_ref(), |resolver| resolver.allocated(router.clone()))
}

/// One address that a holder asks for.
pub(crate) struct Want {
    pub supply: Supply,
    pub family: Family,
    /// `None` for any.
    pub address: Option<IpAddr>,
}

impl Want {
    pub fn on(offer: &Offer<'_>, family: Family, routed: bool, address: Option<IpAddr>) -> Self {
        let supply = Supply {
            owner: offer.key(),
            ranges: offer.ranges(family, routed),
            length: family.bits(),
        };
        Self { supply, family, address }
    }
}

pub(crate) struct Resolver<'a> {
    pub cluster: &'a Objects,
    pub offers: &'a Offers<'a>,
    /// By network.
    pub ledgers: BTreeMap<&'a str, Ledger>,
    /// The allocations as they were recorded, less those that clash.
    recorded: BTreeMap<(&'a str, Holder), &'a Allocation>,
    ids: BTreeMap<&'a str, u16>,
    /// What someone asks for by name.
    pub wished: HashSet<Cidr>,
    /// The router of each tenant that has a valid one, and its network.
    pub routers: BTreeMap<Tenant, (ObjectKey, &'a Offer<'a>)>,
    pub topology: Topology,
}

impl<'a> Resolver<'a> {
    pub fn run<T>(
        cluster: &Objects,
        extra: Option<&Router>,
        finish: impl FnOnce(Resolver<'_>) -> T,
    ) -> T {
        let mut topology = Topology::default();
        let offers = &Offers::new(cluster, &mut topology.diagnostics);
        let (ledgers, recorded, ids, wished, routers) = Default::default();
        let mut resolver =
            Resolver { cluster, offers, ledgers, recorded, ids, wished, routers, topology };
        resolver.restore();
        // Without provider networks, the annotation is only other plugins' business.
        let pods = cluster
            .provider_networks()
            .next()
            .map(|_| port::selections(cluster))
            .unwrap_or_default();
        let addresses = (cluster.floating_ips().filter_map(|it| it.address))
            .chain(cluster.routers().flat_map(|it| it.gateway_addresses.iter().copied()))
            .chain(cluster.attachment_definitions().flat_map(|it| it.address_pairs.iter().copied()))
            .chain(
                pods.iter()
                    .flat_map(|it| it.1.iter().flatten())
                    .flat_map(|it| it.addresses.iter().copied()),
            );
        let prefixes =
            cluster.routers().flat_map(|it| it.subnets.iter().flatten()).filter_map(|it| it.cidr);
        resolver.wished = addresses.map(Cidr::from).chain(prefixes).collect();

        resolver.settle_routers(cluster.routers().chain(extra).collect());
        resolver.evict_strangers();
        resolver.settle_floating_ips();
        resolver.settle_ports(pods);
        resolver.topology.conclude(cluster);
        finish(resolver)
    }

    fn restore(&mut self) {
        for record in self.cluster.allocation_records().filter(|it| !it.unreadable) {
            let (network, key) =
                (record.network.as_str(), ObjectKey::new(Kind::AllocationRecord, &record.network));
            if let Some((other, _)) = self.ids.iter().find(|(_, id)| **id == record.id) {
                let other = ObjectKey::new(Kind::AllocationRecord, *other);
                let error = Diagnostic::error(
                    "segment-conflict",
                    format!("{other} also has the id {}", record.id),
                );
                self.report(error, key, &record.source);
            } else {
                self.ids.insert(network, record.id);
            }
            for allocation in record.allocations.iter().filter(|it| still_asks(self.cluster, it)) {
                match self.ledgers.entry(network).or_default().restore(allocation) {
                    Ok(()) => {
                        _ = self.recorded.insert((network, holder_of(allocation)), allocation)
                    }
                    Err(error) => self.report(*error, allocation.holder.clone(), &record.source),
                }
            }
        }
        for (name, offer) in &self.offers.networks {
            self.topology.segments.extend(self.ids.get(name).map(|&id| Segment::new(offer, id)));
        }
        self.topology.networks =
            self.cluster.provider_networks().map(|it| it.name.clone()).collect();
        self.topology.pools =
            self.offers.pools.values().flat_map(|it| it.prefixes.iter().copied()).collect();
    }

    pub fn report(&mut self, diagnostic: Diagnostic, key: ObjectKey, source: &Source) {
        self.topology.diagnostics.push(diagnostic.about(key, source));
    }

    /// What the holder has on a network, as it was recorded.
    pub fn recorded(&self, offer: &Offer<'a>, holder: &Holder) -> Option<&'a Allocation> {
        self.recorded.get(&(offer.spec.name.as_str(), holder.clone())).copied()
    }

    pub fn ledger(&mut self, offer: &Offer<'a>) -> &mut Ledger {
        self.ledgers.entry(&offer.spec.name).or_default()
    }

    /// The network's part of the topology, once it has a record.
    pub fn segment(&mut self, offer: &Offer<'_>) -> Option<&mut Segment> {
        self.topology.segments.iter_mut().find(|it| it.network == offer.spec.name)
    }

    /// The address for `want`: one of `old` if that has one, and otherwise one that is free.
    pub fn address(
        &mut self,
        offer: &Offer<'a>,
        want: &Want,
        old: &[IpAddr],
        draft: &Allocation,
    ) -> Result<IpAddr, Fault> {
        let ledger = self.ledgers.entry(&offer.spec.name).or_default();
        let held = old.iter().copied().find(|&it| Family::of(it) == want.family);
        let Some(address) = want.address.or(held) else {
            return ledger.find(&want.supply, draft, &self.wished).map(Cidr::first);
        };
        want.supply.check(address.into())?;
        ledger.check_free(address.into(), &holder_of(draft)).map(|()| address)
    }

    /// Records an allocation, and frees what its holder had on other networks.
    pub fn commit(&mut self, offer: &Offer<'a>, allocation: Allocation) {
        let holder = holder_of(&allocation);
        self.ledgers.values_mut().for_each(|ledger| ledger.remove(&holder));
        self.ledger(offer).put(allocation);
    }

    /// Gives a holder all that it wants, or nothing. Returns its allocation if that is in force.
    pub fn settle(
        &mut self,
        offer: &Offer<'a>,
        holder: &Holder,
        tenant: &Tenant,
        wants: &[Want],
        quota: u16,
    ) -> Result<Allocation, Fault> {
        let mut draft = self.ledger(offer).draft(holder, tenant);
        let old = std::mem::take(&mut draft.addresses);
        for want in wants {
            let address = self.address(offer, want, &old, &draft)?;
            draft.addresses.push(address);
        }
        draft.addresses.sort();
        draft.addresses.dedup();
        self.ledger(offer).check_quota(&draft, quota, &offer.key())?;
        self.ledger(offer).check_room(&draft, &offer.key())?;
        self.commit(offer, draft.clone());
        let is_recorded =
            self.recorded(offer, holder) == Some(&draft) && self.segment(offer).is_some();
        is_recorded.then_some(draft).ok_or_else(|| pending().into())
    }

    fn allocated(mut self, router: Option<Router>) -> Allocated {
        let mut records =
            Vec::from_iter(self.cluster.allocation_records().filter(|it| it.unreadable).cloned());
        let earlier = BTreeMap::from_iter(
            self.cluster.allocation_records().map(|it| (it.network.as_str(), it)),
        );
        let taken = BTreeSet::from_iter(earlier.values().map(|it| it.id));
        let mut free = (1..=AllocationRecord::MAX_ID).filter(|id| !taken.contains(id));
        let in_use = self
            .ledgers
            .iter()
            .filter(|(_, it)| it.allocations().next().is_some())
            .map(|(name, _)| *name);
        let defined = earlier
            .iter()
            .filter(|(name, it)| self.topology.networks.contains(**name) && !it.unreadable);
        for network in BTreeSet::from_iter(
            in_use.chain(self.offers.networks.keys().copied()).chain(defined.map(|it| *it.0)),
        ) {
            let (offer, old) = (self.offers.networks.get(network), earlier.get(network));
            let Some(id) = self.ids.get(network).copied().or_else(|| free.next()) else {
                let message = format!(
                    "there are {} provider networks, which is the limit",
                    AllocationRecord::MAX_ID
                );
                self.report(
                    Diagnostic::error("limit", message),
                    crate::offer::network_key(network),
                    &Source::default(),
                );
                continue;
            };
            records.push(AllocationRecord {
                network: network.to_owned(),
                id,
                segment: offer
                    .map(Offer::segment)
                    .or(old.map(|it| it.segment.clone()))
                    .unwrap_or_default(),
                allocations: self
                    .ledgers
                    .get(network)
                    .into_iter()
                    .flat_map(Ledger::allocations)
                    .cloned()
                    .collect(),
                unreadable: false,
                source: old.map(|it| it.source.clone()).unwrap_or_default(),
            });
        }
        self.topology.diagnostics.retain(|it| it.code != pending().code);
        Allocated { records, router, diagnostics: self.topology.diagnostics }
    }
}

pub(crate) fn pending() -> Diagnostic {
    Diagnostic::warning("unallocated", "what it asks for is not allocated yet")
        .with_help("tenantflow-controller or `tenantflow allocate` does that")
}

fn still_asks(cluster: &Objects, allocation: &Allocation) -> bool {
    match cluster.get(&allocation.holder) {
        Some(Object::Pod(pod)) => {
            let is_foreign = |key: &ObjectKey| matches!(cluster.get(key), Some(Object::AttachmentDefinition(it)) if it.is_foreign());
            let lists = |all: Vec<selection::Selection>| {
                all.iter()
                    .any(|it| it.interface == allocation.interface && !is_foreign(&it.definition))
            };
            !pod.finished && selection::parse(pod).map_or(true, lists)
        }
        Some(Object::AttachmentDefinition(it)) => it.unreadable || !it.address_pairs.is_empty(),
        other => other.is_some(),
    }
}
