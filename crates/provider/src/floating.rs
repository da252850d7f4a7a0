//! Gives each FloatingIP an address on the network of its tenant's router, and finds the pods that it
//! leads to.
//!
//! A pod's replies can take only one way out. So in each family a pod has either one floating address
//! to itself, or any number that forward ports to it by way of the router.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use tenantflow_objects::{
    Code, DEFAULT_NETWORK, Diagnostic, Family, FloatingIp, Forwarding, Kind, ObjectKey, Protocol,
    Publication, Tenant,
};

use crate::access::tenant_of;
use crate::catalog::Network;
use crate::fault::{Fault, error, fail, unavailable};
use crate::ipam::Holder;
use crate::pool::first_of;
use crate::resolver::{AddressRequest, Resolver};
use crate::topology::{FloatingPort, Mapping};

/// The first floating address that leads to each pod in each family.
type Published<'a> = HashMap<(ObjectKey, Family), &'a FloatingIp>;

/// The addresses on the pod network that PodAttachments give each pod.
type Attached = HashMap<ObjectKey, Vec<IpAddr>>;

/// A pod, and the ports that lead to it, as in [`Mapping::ports`].
type Backend = (ObjectKey, Option<(Protocol, u16, u16)>);

fn key_of(floating: &FloatingIp) -> ObjectKey {
    ObjectKey::namespaced(Kind::FloatingIp, &floating.namespace, &floating.name)
}

fn forwards(floating: &FloatingIp) -> bool {
    matches!(floating.publication, Publication::Forwardings(_))
}

impl<'a> Resolver<'a> {
    /// Of two floating addresses that clash, the one that has an allocation stays.
    pub fn allocate_floating_ips(&mut self) {
        let mut all = Vec::from_iter(self.cluster.floating_ips().filter(|ip| !ip.unreadable));
        all.sort_by_cached_key(|floating| {
            self.ipams.values().all(|ipam| ipam.get(&Holder::new(key_of(floating))).is_none())
        });
        let mut attached = Attached::new();
        for attachment in self.cluster.attachments().take_while(|_| !all.is_empty()) {
            if attachment.network == DEFAULT_NETWORK && !self.topology.governs(attachment) {
                attached.entry(attachment.pod_key()).or_default().extend(&attachment.addresses);
            }
        }
        let mut published = Published::new();
        for floating in all {
            if let Err(fault) = self.allocate_floating_ip(floating, &mut published, &attached) {
                self.report(*fault, &key_of(floating), &floating.source);
            }
        }
    }

    fn allocate_floating_ip(
        &mut self,
        floating: &'a FloatingIp,
        published: &mut Published<'a>,
        attached: &Attached,
    ) -> Result<(), Fault> {
        let cluster = self.cluster;
        let tenant = tenant_of(cluster, &floating.namespace)?;
        let network = self.network_of_router(&tenant)?;
        let holder = Holder::new(key_of(floating));
        let held = self.held(network, &holder).and_then(|held| held.addresses.first().copied());
        let family = floating.address.or(held).map_or(Family::V4, Family::of);

        let backends = backends(floating)?;
        for (pod, _) in &backends {
            let other = published.get(&(pod.clone(), family));
            if let Some(other) = other.filter(|other| !(forwards(floating) && forwards(other))) {
                return fail(Code::Conflict, format!("{} already leads to {pod}", key_of(other)));
            }
        }
        for (pod, _) in &backends {
            published.entry((pod.clone(), family)).or_insert(floating);
        }

        let request =
            AddressRequest { pool: network.pool(family, true), address: floating.address };
        let quota = network.spec.floating_ip_quota;
        let (allocation, segment) = self.allocate(network, &holder, &tenant, &[request], quota)?;
        let mapping = |(key, ports): &Backend| {
            let pod = cluster.pod(key).filter(|pod| pod.is_live())?;
            let supplied = attached.get(key).and_then(|addresses| first_of(family, addresses));
            let address = supplied.or(first_of(family, &pod.addresses))?;
            Some(Mapping { ports: *ports, pod: key.clone(), node: pod.node.clone()?, address })
        };
        segment.floating.push(FloatingPort {
            key: allocation.holder,
            tenant,
            mac: allocation.mac,
            // The one request has given it one address.
            address: allocation.addresses[0],
            forwards: forwards(floating),
            mappings: backends.iter().filter_map(mapping).collect(),
        });
        for (pod, _) in backends.iter().filter(|(pod, _)| cluster.pod(pod).is_none()) {
            let warning = Diagnostic::warning(Code::UndefinedPod, format!("there is no {pod}"));
            self.report(warning, &holder.object, &floating.source);
        }
        Ok(())
    }

    fn network_of_router(&self, tenant: &Tenant) -> Result<&'a Network<'a>, Fault> {
        if let Some(&(_, network)) = self.routers.get(tenant) {
            return Ok(network);
        }
        match self.cluster.routers().find(|router| router.tenant.as_ref() == Some(tenant)) {
            Some(own) => Err(unavailable(self.cluster, &ObjectKey::new(Kind::Router, &own.name))),
            None => fail(Code::UndefinedReference, format!("{tenant} has no Router")),
        }
    }
}

fn backends(floating: &FloatingIp) -> Result<Vec<Backend>, Fault> {
    let pod_key = |name: &str| ObjectKey::namespaced(Kind::Pod, &floating.namespace, name);
    let forwardings = match &floating.publication {
        Publication::Pod(name) => return Ok(vec![(pod_key(name), None)]),
        Publication::Forwardings(forwardings) => forwardings,
    };
    let mut seen = BTreeSet::new();
    let backend = |forwarding: &Forwarding| {
        let Forwarding { protocol, external_port, internal_port, .. } = *forwarding;
        if external_port == 0 || internal_port == 0 || !seen.insert((protocol, external_port)) {
            let message =
                format!("{protocol}/{external_port} is forwarded twice, or to or from port 0");
            return Err(error(Code::InvalidValue, message).in_field("spec.portForwardings").into());
        }
        Ok((pod_key(&forwarding.pod), Some((protocol, external_port, internal_port))))
    };
    forwardings.iter().map(backend).collect()
}
