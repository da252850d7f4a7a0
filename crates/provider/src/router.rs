//! Routers: their networks, gateway addresses, prefixes and nodes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::ledger::{Fault, Holder, Supply, holder_of};
use crate::offer::{Offer, pool_key};
use crate::permit::check_grant;
use crate::resolve::{Resolver, Want, pending};
use crate::{Allocation, PoolPrefix, PrefixRequest, Router, RouterPort, Tenant};
use tenantflow_objects::{Cidr, Diagnostic, Family, Kind, Node, Object, ObjectKey};

fn holder(router: &Router) -> Holder {
    (ObjectKey::new(Kind::Router, &router.name), String::new())
}

impl<'a> Resolver<'a> {
    /// Of a tenant's two routers, the one that is in use stays.
    pub(crate) fn settle_routers(&mut self, mut routers: Vec<&Router>) {
        routers.sort_by_cached_key(|router| {
            let mut held = self.ledgers.values().filter_map(|it| it.get(&holder(router)));
            !held.any(|it| Some(&it.tenant) == router.tenant.as_ref())
        });
        for router in routers.into_iter().filter(|it| !it.unreadable) {
            let Some(tenant) = &router.tenant else { continue };
            let mut faults = Vec::new();
            let outcome = self.network_of(router, tenant).and_then(|offer| {
                self.routers.insert(tenant.clone(), (holder(router).0, offer));
                self.settle_router(router, tenant, offer, &mut faults)
            });
            for fault in faults.into_iter().chain(outcome.err()) {
                self.report(*fault, holder(router).0, &router.source);
            }
        }
    }

    /// Frees the addresses that pods still hold in a prefix which is another tenant's by now.
    pub(crate) fn evict_strangers(&mut self) {
        for ledger in self.ledgers.values_mut() {
            let prefixes = ledger
                .allocations()
                .flat_map(|it| it.prefixes.iter().map(move |prefix| (prefix.cidr, &it.tenant)));
            let prefixes = BTreeMap::from_iter(prefixes);
            let owner = |&address: &IpAddr| {
                prefixes
                    .range(..=Cidr::from(address))
                    .next_back()
                    .filter(|it| it.0.contains(address))
                    .map(|it| *it.1)
            };
            let is_stranger = |it: &&Allocation| {
                let own = || Tenant::of(self.cluster, it.holder.namespace.as_ref()?);
                it.addresses
                    .iter()
                    .filter_map(owner)
                    .any(|owner| *owner != it.tenant && own().is_some_and(|own| own != *owner))
            };
            for holder in Vec::from_iter(ledger.allocations().filter(is_stranger).map(holder_of)) {
                ledger.remove(&holder);
            }
        }
    }

    fn network_of(&self, router: &Router, tenant: &Tenant) -> Result<&'a Offer<'a>, Fault> {
        if !self.cluster.readable_tenant_definition().is_some_and(|it| tenant.fits(it)) {
            let message = format!(
                "{tenant} is no tenant of the TenantDefinition named `default`, or the only one"
            );
            return Err(Diagnostic::error("undefined-tenancy", message).into());
        }
        if let Some((other, _)) = self.routers.get(tenant) {
            return Err(
                Diagnostic::error("conflict", format!("{tenant} already has {other}")).into()
            );
        }
        let held =
            self.ledgers.iter().find(|(_, it)| it.get(&holder(router)).is_some()).map(|it| *it.0);
        if let Some(name) = router.network.as_deref().or(held) {
            let offer = self.offers.network(name, self.cluster)?;
            return check_grant(offer, tenant, true).map(|()| offer);
        }
        let defaults = || self.offers.networks.values().filter(|it| it.spec.is_default);
        let mut granted = defaults().filter(|it| it.spec.is_external_for(tenant));
        let (code, message) = match (granted.next(), granted.next(), defaults().next()) {
            (Some(only), None, _) => return Ok(only),
            (Some(one), Some(other), _) => {
                ("conflict", format!("{} and {} are both the default", one.key(), other.key()))
            }
            (None, _, Some(offer)) => {
                ("no-grant", format!("{} has no External grant for {tenant}", offer.key()))
            }
            (None, _, None) => {
                ("undefined-reference", "no ProviderNetwork is the default".to_owned())
            }
        };
        Err(Diagnostic::error(code, message).into())
    }

    /// A router works with what it can get. `faults` gains the rest.
    fn settle_router(
        &mut self,
        router: &Router,
        tenant: &Tenant,
        offer: &'a Offer<'a>,
        faults: &mut Vec<Fault>,
    ) -> Result<(), Fault> {
        let holder = holder(router);
        let old = self.ledger(offer).draft(&holder, tenant);
        let mut draft = Allocation { addresses: Vec::new(), prefixes: Vec::new(), ..old.clone() };
        for family in Family::ALL {
            let address =
                router.gateway_addresses.iter().copied().find(|&it| Family::of(it) == family);
            let want = Want::on(offer, family, true, address);
            if address.is_some() || !want.supply.ranges.is_empty() {
                let found = self.address(offer, &want, &old.addresses, &draft);
                draft.addresses.extend(found.map_err(|fault| faults.push(fault)));
            }
        }
        if draft.addresses.is_empty() {
            let lack = || {
                Diagnostic::error(
                    "exhausted",
                    format!("{} has no subnet with a gateway", offer.key()),
                )
                .into()
            };
            return Err(faults.pop().unwrap_or_else(lack));
        }
        let mut requests =
            router.subnets.clone().unwrap_or_else(|| self.default_requests(offer, &old, faults));
        requests.sort_by_key(|request| request.cidr.is_none());
        for request in requests {
            let found = self.prefix(offer, &request, &old, &draft);
            draft.prefixes.extend(found.map_err(|fault| faults.push(fault)));
        }
        draft.node = self.gateway_node(offer, old.node.clone(), faults);

        // What is not in force stays held, unless the router has all that it asks for instead.
        let (valid, is_whole) = (draft.clone(), !faults.iter().any(|it| it.is_error()));
        let is_replaced = |it| valid.addresses.iter().any(|&new| Family::of(new) == Family::of(it));
        draft.addresses.extend(old.addresses.iter().filter(|&&it| !is_replaced(it)));
        draft.prefixes.extend(
            old.prefixes.iter().filter(|it| !is_whole && !valid.prefixes.contains(it)).cloned(),
        );
        draft.addresses.sort();
        draft.prefixes.sort_by_key(|it| it.cidr);
        self.ledger(offer).check_room(&draft, &offer.key())?;
        let recorded = self.recorded(offer, &holder).filter(|it| it.tenant == *tenant);
        let outcome = if recorded == Some(&draft) { Ok(()) } else { Err(pending().into()) };
        self.commit(offer, draft);

        if let Some((recorded, segment)) = recorded.zip(self.segment(offer)) {
            let addresses = Vec::from_iter(
                valid.addresses.into_iter().filter(|it| recorded.addresses.contains(it)),
            );
            let has_next_hop = |prefix: &PoolPrefix| {
                addresses.iter().any(|&it| Family::of(it) == prefix.cidr.family())
            };
            let prefixes = valid
                .prefixes
                .into_iter()
                .filter(|it| recorded.prefixes.contains(it) && has_next_hop(it))
                .collect();
            let (name, node, mac) = (router.name.clone(), recorded.node.clone(), recorded.mac);
            segment.routers.push(RouterPort {
                name,
                tenant: tenant.clone(),
                node,
                mac,
                addresses,
                prefixes,
            });
        }
        outcome
    }

    /// For each family, what the router has, or else a prefix of the default pool.
    fn default_requests(
        &self,
        offer: &Offer<'_>,
        old: &Allocation,
        faults: &mut Vec<Fault>,
    ) -> Vec<PrefixRequest> {
        let mut requests =
            Vec::from_iter(old.prefixes.iter().map(|it| PrefixRequest::new(&it.pool)));
        for family in Family::ALL
            .into_iter()
            .filter(|&it| old.prefixes.iter().all(|old| old.cidr.family() != it))
        {
            let pools = self
                .offers
                .pools
                .values()
                .filter(|it| it.is_default && it.network == offer.spec.name);
            let mut names = pools.filter(|it| it.family() == family).map(|it| &it.name);
            match (names.next(), names.next()) {
                (Some(one), Some(other)) => {
                    let message =
                        format!("{} and {} are both the default", pool_key(one), pool_key(other));
                    faults.push(Diagnostic::error("conflict", message).into());
                }
                (only, _) => requests.extend(only.map(PrefixRequest::new)),
            }
        }
        requests
    }

    fn prefix(
        &mut self,
        offer: &Offer<'a>,
        request: &PrefixRequest,
        old: &Allocation,
        draft: &Allocation,
    ) -> Result<PoolPrefix, Fault> {
        let (pool, owner) =
            (self.offers.pool(&request.pool, self.cluster)?, pool_key(&request.pool));
        let error = |code, message| Err(Diagnostic::error(code, message).into());
        if pool.network != offer.spec.name {
            return error("conflict", format!("{owner} is not routed over {}", offer.key()));
        }
        let of_pool = |it: &&PoolPrefix| it.pool == pool.name;
        let mut held =
            old.prefixes.iter().filter(of_pool).filter(|it| !draft.prefixes.contains(it));
        let held = held.find(|it| request.cidr.is_none_or(|cidr| cidr == it.cidr));
        let supply = Supply {
            owner,
            ranges: pool.prefixes.iter().map(|&it| it.into()).collect(),
            length: pool.length(),
        };
        if let Some(held) = held {
            return supply.check(held.cidr).map(|()| held.clone());
        }
        if draft.prefixes.iter().filter(of_pool).count() >= pool.quota.into() {
            return error(
                "over-quota",
                format!(
                    "{} would be over the quota of {}, which is {}",
                    draft.tenant, supply.owner, pool.quota
                ),
            );
        }
        let ledger = self.ledgers.entry(&offer.spec.name).or_default();
        // What it holds but has not claimed yet must not come up as free.
        let all =
            Allocation { prefixes: [&old.prefixes[..], &draft.prefixes].concat(), ..draft.clone() };
        let cidr = match request.cidr {
            None => ledger.find(&supply, &all, &self.wished)?,
            Some(cidr)
                if cidr.length() != supply.length
                    || all.prefixes.iter().any(|it| it.cidr.overlaps(cidr)) =>
            {
                return error(
                    "out-of-range",
                    format!("{cidr} is not a further /{} of {}", supply.length, supply.owner),
                );
            }
            Some(cidr) => {
                supply.check(cidr).and(ledger.check_free(cidr, &holder_of(draft))).map(|()| cidr)?
            }
        };
        Ok(PoolPrefix { pool: pool.name.clone(), cidr })
    }

    /// A router stays where it is while that node serves, or no other does. Otherwise it goes to the
    /// one with the fewest.
    fn gateway_node(
        &mut self,
        offer: &Offer<'a>,
        old: Option<String>,
        faults: &mut Vec<Fault>,
    ) -> Option<String> {
        let cluster = self.cluster;
        let serves = |node: &Node| {
            node.ready && offer.spec.gateway_nodes.selects(|key| node.labels.get(key))
        };
        let present = old.as_ref().and_then(|name| cluster.get(&ObjectKey::new(Kind::Node, name)));
        if matches!(present, Some(Object::Node(node)) if serves(node)) {
            return old;
        }
        let mut load =
            BTreeMap::from_iter(cluster.nodes().filter(|it| serves(it)).map(|it| (&it.name, 0)));
        for node in self.ledger(offer).allocations().filter_map(|it| it.node.as_ref()) {
            load.get_mut(node).into_iter().for_each(|routers| *routers += 1);
        }
        let best =
            load.into_iter().min_by_key(|&(_, routers)| routers).map(|(name, _)| name.clone());
        if best.is_none() {
            let message = format!("none of the gatewayNodes of {} is ready", offer.key());
            faults.push(Diagnostic::warning("no-gateway-node", message).into());
        }
        best.or(old)
    }
}
