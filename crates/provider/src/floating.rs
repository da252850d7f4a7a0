//! Floating addresses, and the pods that they lead to.

use std::collections::{BTreeSet, HashMap};

use crate::ledger::Fault;
use crate::permit::tenant_of;
use crate::resolve::{Resolver, Want};
use crate::{FloatingIp, FloatingPort, Mapping, Publication};
use tenantflow_objects::{
    Attachment, DEFAULT_NETWORK, Diagnostic, Family, Kind, Object, ObjectKey,
};

fn key(floating: &FloatingIp) -> ObjectKey {
    ObjectKey::namespaced(Kind::FloatingIp, &floating.namespace, &floating.name)
}

/// The first floating address that leads to each pod in each family, and whether it forwards ports.
type Published = HashMap<(ObjectKey, Family), (ObjectKey, bool)>;

/// The attachments to the pod network, by namespace and pod.
type Supplied<'a> = HashMap<(&'a str, &'a str), Vec<&'a Attachment>>;

impl Resolver<'_> {
    pub(crate) fn settle_floating_ips(&mut self) {
        let mut all = Vec::from_iter(self.cluster.floating_ips().filter(|it| !it.unreadable));
        all.sort_by_cached_key(|it| {
            self.ledgers.values().all(|ledger| ledger.get(&(key(it), String::new())).is_none())
        });
        let (mut published, mut supplied) = (Published::new(), Supplied::new());
        for attachment in self.cluster.attachments().take_while(|_| !all.is_empty()) {
            if attachment.network == DEFAULT_NETWORK && !self.topology.governs(attachment) {
                supplied
                    .entry((&attachment.namespace, &attachment.pod))
                    .or_default()
                    .push(attachment);
            }
        }
        for floating in all {
            if let Err(fault) = self.settle_floating_ip(floating, &mut published, &supplied) {
                self.report(*fault, key(floating), &floating.source);
            }
        }
    }

    fn settle_floating_ip(
        &mut self,
        floating: &FloatingIp,
        published: &mut Published,
        supplied: &Supplied<'_>,
    ) -> Result<(), Fault> {
        let tenant = tenant_of(self.cluster, &floating.namespace)?;
        let Some(&(_, offer)) = self.routers.get(&tenant) else {
            let own = self.cluster.routers().find(|it| it.tenant.as_ref() == Some(&tenant));
            return Err(Box::new(match own {
                Some(router) => {
                    crate::offer::lacking(self.cluster, &ObjectKey::new(Kind::Router, &router.name))
                }
                None => Diagnostic::error("undefined-reference", format!("{tenant} has no Router")),
            }));
        };
        let holder = (key(floating), String::new());
        let held = self.ledger(offer).get(&holder).and_then(|it| it.addresses.first().copied());
        let family = floating.address.or(held).map_or(Family::V4, Family::of);
        let targets = targets(floating)?;
        let forwards = matches!(floating.publication, Publication::Forwardings(_));
        // A pod's replies take one way out: by its own floating address, or by the router.
        for (pod, _) in &targets {
            if let Some((other, _)) =
                published.get(&(pod.clone(), family)).filter(|it| !(forwards && it.1))
            {
                return Err(Diagnostic::error(
                    "conflict",
                    format!("{other} already leads to {pod}"),
                )
                .into());
            }
        }
        for (pod, _) in &targets {
            published.entry((pod.clone(), family)).or_insert((key(floating), forwards));
        }

        let want = Want::on(offer, family, true, floating.address);
        let allocation =
            self.settle(offer, &holder, &tenant, &[want], offer.spec.floating_ip_quota)?;
        let mut mappings = Vec::new();
        for (pod, ports) in targets {
            let Some(Object::Pod(found)) = self.cluster.get(&pod) else {
                self.report(
                    Diagnostic::warning("undefined-pod", format!("there is no {pod}")),
                    key(floating),
                    &floating.source,
                );
                continue;
            };
            let attachments = supplied
                .get(&(found.namespace.as_str(), found.name.as_str()))
                .into_iter()
                .flatten();
            let mut addresses =
                attachments.flat_map(|it| &it.addresses).chain(&found.addresses).copied();
            let address =
                addresses.find(|&it| Family::of(it) == family).filter(|_| found.is_live());
            mappings.extend(address.zip(found.node.clone()).map(|(address, node)| Mapping {
                ports,
                pod,
                node,
                address,
            }));
        }
        if let Some((segment, &address)) = self.segment(offer).zip(allocation.addresses.first()) {
            segment.floating.push(FloatingPort {
                key: key(floating),
                tenant,
                mac: allocation.mac,
                address,
                forwards,
                mappings,
            });
        }
        Ok(())
    }
}

type Target = (ObjectKey, Option<(tenantflow_objects::Protocol, u16, u16)>);

fn targets(floating: &FloatingIp) -> Result<Vec<Target>, Fault> {
    let pod = |name: &str| ObjectKey::namespaced(Kind::Pod, &floating.namespace, name);
    let forwardings = match &floating.publication {
        Publication::Pod(name) => return Ok(vec![(pod(name), None)]),
        Publication::Forwardings(forwardings) => forwardings,
    };
    let mut seen = BTreeSet::new();
    let target = |it: &crate::Forwarding| {
        if it.external_port == 0
            || it.internal_port == 0
            || !seen.insert((it.protocol, it.external_port))
        {
            let message = format!(
                "{}/{} is forwarded twice, or to or from port 0",
                it.protocol, it.external_port
            );
            return Err(Diagnostic::error("invalid-value", message)
                .in_field("spec.portForwardings")
                .into());
        }
        Ok((pod(&it.pod), Some((it.protocol, it.external_port, it.internal_port))))
    };
    forwardings.iter().map(target).collect()
}
