//! Pods' attachments: the addresses of those that are permitted.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::ledger::{Fault, Supply};
use crate::offer::{Offer, pool_key};
use crate::permit::{Permit, annotated, check_grant, permit, target, tenant_of};
use crate::resolve::{Resolver, Want, pending};
use crate::selection::{self, Selection};
use crate::{AddressRange, AttachmentDefinition, PodPort, SubnetPool, Tenant};
use tenantflow_objects::{Diagnostic, Family, Kind, ObjectKey, Objects, Pod};

pub(crate) type Selections<'a> = Vec<(&'a Pod, Result<Vec<Selection>, String>)>;

pub(crate) fn selections(cluster: &Objects) -> Selections<'_> {
    let asking = cluster.pods().filter(|pod| pod.networks.is_some() && pod.is_live());
    asking.map(|pod| (pod, selection::parse(pod))).collect()
}

/// The address pairs that are in force, by definition.
type Pairs = HashMap<ObjectKey, (Tenant, Vec<IpAddr>)>;

impl<'a> Resolver<'a> {
    pub(crate) fn settle_ports(&mut self, pods: Selections<'_>) {
        let mut pairs = Pairs::new();
        for definition in self.cluster.attachment_definitions().filter(|it| !it.unreadable) {
            let key = ObjectKey::namespaced(
                Kind::NetworkAttachmentDefinition,
                &definition.namespace,
                &definition.name,
            );
            match self.settle_pairs(&key, definition) {
                Ok(found) => pairs.extend(found.map(|found| (key, found))),
                Err(fault) => self.report(*fault, key, &definition.source),
            }
        }
        for (pod, selections) in pods {
            let refuse = |this: &mut Self, interface: &str, fault: Diagnostic| {
                if fault.is_error() {
                    this.topology
                        .refusals
                        .insert((pod.key(), interface.to_owned()), fault.message.clone());
                }
                this.report(annotated(fault), pod.key(), &pod.source);
            };
            match selections {
                Err(cause) => refuse(self, "", Diagnostic::error("invalid-value", cause)),
                Ok(selections) => selections.iter().for_each(|selection| {
                    if let Err(fault) = self.settle_port(pod, selection, &pairs) {
                        refuse(self, &selection.interface, *fault);
                    }
                }),
            }
        }
    }

    /// They are allocated to the tenant of the definition's own namespace.
    fn settle_pairs(
        &mut self,
        key: &ObjectKey,
        definition: &AttachmentDefinition,
    ) -> Result<Option<(Tenant, Vec<IpAddr>)>, Fault> {
        let found = target(self.cluster, self.offers, definition)?;
        let Some((offer, pool)) = found.filter(|_| !definition.address_pairs.is_empty()) else {
            return Ok(None);
        };
        if pool.is_some() {
            return Err(Diagnostic::error(
                "invalid-value",
                "address pairs are only for a providerNetwork",
            )
            .into());
        }
        let tenant = tenant_of(self.cluster, &definition.namespace)?;
        check_grant(offer, &tenant, false)?;
        let wants = Vec::from_iter(
            definition
                .address_pairs
                .iter()
                .map(|&it| Want::on(offer, Family::of(it), false, Some(it))),
        );
        let holder = (key.clone(), String::new());
        match self.settle(offer, &holder, &tenant, &wants, offer.spec.port_quota) {
            Ok(allocation) => Ok(Some((tenant, allocation.addresses))),
            // A new pair that is not to be had, or not yet, must not cut the others off.
            Err(fault) => {
                self.report(*fault, key.clone(), &definition.source);
                let recorded = self.recorded(offer, &holder).filter(|it| it.tenant == tenant);
                let held = wants.iter().filter_map(|want| {
                    want.address.filter(|it| {
                        want.supply.has((*it).into())
                            && recorded.is_some_and(|old| old.addresses.contains(it))
                    })
                });
                Ok(Some((tenant, held.collect())))
            }
        }
    }

    fn settle_port(
        &mut self,
        pod: &Pod,
        selection: &Selection,
        pairs: &Pairs,
    ) -> Result<(), Fault> {
        let Some(Permit { offer, pool, tenant }) =
            permit(self.cluster, self.offers, pod, selection)?
        else {
            return Ok(());
        };
        let holder = (pod.key(), selection.interface.clone());
        let prefixes = pool.map(|pool| self.prefixes_of(offer, pool, &tenant)).transpose()?;
        let is_new = self.ledger(offer).get(&holder).is_none();
        let want = |family, address: Option<IpAddr>| match (pool, &prefixes) {
            (Some(pool), Some(prefixes)) => {
                let ranges = prefixes
                    .iter()
                    .copied()
                    .filter(|it: &AddressRange| Family::of(it.first()) == family)
                    .collect();
                Want {
                    supply: Supply {
                        owner: pool_key(&pool.name),
                        ranges,
                        length: Family::bits(family),
                    },
                    family,
                    address,
                }
            }
            // A new pod that takes any address gets one that has a gateway, if some do.
            _ => Want::on(
                offer,
                family,
                address.is_none() && is_new && !offer.ranges(family, true).is_empty(),
                address,
            ),
        };
        // A running pod cannot take an address of a family that the network has gained since.
        let held = self.ledger(offer).get(&holder).map(|it| it.addresses.clone());
        let has =
            |addresses: &[IpAddr], family| addresses.iter().any(|&it| Family::of(it) == family);
        let others = Family::ALL
            .into_iter()
            .filter(|&it| !has(&selection.addresses, it))
            .map(|it| want(it, None));
        let others = others.filter(|it| {
            held.as_ref().map_or(!it.supply.ranges.is_empty(), |held| has(held, it.family))
        });
        let wants = Vec::from_iter(
            selection.addresses.iter().map(|&it| want(Family::of(it), Some(it))).chain(others),
        );
        if wants.is_empty() || wants.len() > 16 {
            let message = format!(
                "a port on {} has from 1 to 16 addresses, not {}",
                offer.key(),
                wants.len()
            );
            return Err(Diagnostic::error("out-of-range", message).into());
        }
        let allocation = self.settle(offer, &holder, &tenant, &wants, offer.spec.port_quota)?;

        let pairs = pairs
            .get(&selection.definition)
            .filter(|it| it.0 == tenant)
            .into_iter()
            .flat_map(|it| &it.1);
        let pairs =
            pairs.copied().filter(|&it| has(&allocation.addresses, Family::of(it))).collect();
        let Some(segment) = self.segment(offer) else { return Ok(()) };
        let prefixes = segment.router_of(&tenant).into_iter().flat_map(|it| &it.prefixes);
        if pool.is_some()
            && !allocation
                .addresses
                .iter()
                .all(|&it| prefixes.clone().any(|prefix| prefix.cidr.contains(it)))
        {
            return Err(pending().into());
        }
        segment.ports.push(PodPort {
            pod: holder.0,
            interface: holder.1,
            node: pod.node.clone(),
            tenant,
            mac: allocation.mac,
            addresses: allocation.addresses,
            pairs,
            is_routed: pool.is_some(),
        });
        Ok(())
    }

    /// The addresses of the tenant's prefixes from a pool, but for each one's first.
    fn prefixes_of(
        &mut self,
        offer: &Offer<'a>,
        pool: &SubnetPool,
        tenant: &Tenant,
    ) -> Result<Vec<AddressRange>, Fault> {
        let router = self.routers.get(tenant).map(|it| (it.0.clone(), String::new()));
        let allocation = router.and_then(|router| self.ledger(offer).get(&router));
        let prefixes =
            allocation.into_iter().flat_map(|it| &it.prefixes).filter(|it| it.pool == pool.name);
        let ranges =
            Vec::from_iter(prefixes.filter_map(|it| AddressRange::from(it.cidr).without_first()));
        let message =
            || format!("{tenant} has no Router with a prefix of {}", pool_key(&pool.name));
        if ranges.is_empty() {
            Err(Diagnostic::error("undefined-reference", message()).into())
        } else {
            Ok(ranges)
        }
    }
}
