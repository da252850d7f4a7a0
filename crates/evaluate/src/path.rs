//! A path follows a connection through the routers and floating addresses of provider networks.
//!
//! Policy judges the connection wherever a pod is at one end, with the addresses that it has there. A path
//! is allowed only if every hop lets it through.

use std::fmt;
use std::net::IpAddr;

use tenantflow_cluster::provider::{FloatingPort, PodPort, RouterPort, Segment, Topology};
use tenantflow_cluster::{DEFAULT_NETWORK, Family, ObjectKey, Pod, Tenant};

use crate::inventory::Holder;
use crate::{Connection, EndpointError, Evaluator, Service, Verdict};

/// What becomes of a connection, step by step.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// The connection, as its client opens it.
    pub connection: Connection,
    /// How many connections it stands for: itself, and those between other pods that policy treats alike.
    pub count: usize,
    /// The steps, from the client on. Away from provider networks there is one, the verdict.
    pub hops: Vec<Hop>,
}

/// One step of a [`Path`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hop {
    /// Policy judges the connection, with the addresses that it has here.
    Judged(Connection, Verdict),
    /// A Router or FloatingIP carries it to or from a provider network.
    #[non_exhaustive]
    Carried {
        /// That object.
        by: ObjectKey,
        /// The node that does so.
        node: String,
        /// What the connection is afterwards.
        into: Connection,
    },
    /// It goes no further, for this reason.
    Dropped(String),
}

impl Path {
    /// Whether it reaches its server.
    pub fn is_allowed(&self) -> bool {
        self.hops.iter().all(|hop| match hop {
            Hop::Judged(_, verdict) => verdict.is_allowed(),
            Hop::Carried { .. } => true,
            Hop::Dropped(_) => false,
        })
    }
}

fn dropped(reason: impl fmt::Display) -> Vec<Hop> {
    vec![Hop::Dropped(reason.to_string())]
}

fn unheld(address: IpAddr) -> Vec<Hop> {
    dropped(format_args!("nothing in force has {address}"))
}

impl Evaluator<'_> {
    /// The paths of [`connections`](Self::connections), with one for all that are alike. An address
    /// that provider networks have stands for it on each of them, unless the client's router or attachment is on one.
    pub fn paths(
        &self,
        client: &str,
        server: &str,
        service: Service,
    ) -> Result<Vec<Path>, EndpointError> {
        let mut paths = Vec::new();
        let pairs = self.pairs(client, server, service)?;
        for (connection, count) in pairs.iter().flat_map(|pairs| self.distinct_connections(pairs)) {
            let ways = self.follow(&connection).into_iter();
            paths.extend(ways.map(|hops| Path { connection: connection.clone(), count, hops }));
        }
        Ok(paths)
    }

    fn judged(&self, connection: &Connection) -> Vec<Hop> {
        vec![Hop::Judged(connection.clone(), self.evaluate(connection))]
    }

    fn follow(&self, connection: &Connection) -> Vec<Vec<Hop>> {
        let segments = &self.topology.segments;
        let judged = self.judged(connection);
        let client = self.pod_at(&connection.network, connection.client);
        if connection.network != DEFAULT_NETWORK {
            let segment = segments.iter().find(|segment| segment.network == connection.network);
            let onward =
                segment.filter(|_| self.pod_at(&connection.network, connection.server).is_none());
            let own =
                if client.is_none() && onward.is_some() { Vec::new() } else { judged.clone() };
            let rest = onward.and_then(|segment| self.arrive(segment, connection));
            return vec![rest.map_or(judged, |rest| [own, rest].concat())];
        }
        let mut subnets = self.cluster.provider_networks().flat_map(|network| &network.subnets);
        let is_allocatable = subnets.any(|subnet| subnet.gives_out(connection.server));
        let Some(pod) = client else {
            if self.is_internal(connection.client) && self.is_internal(connection.server) {
                return vec![judged];
            }
            let mut arrivals = Vec::from_iter(
                segments.iter().filter_map(|segment| self.arrive(segment, connection)),
            );
            if arrivals.is_empty() {
                arrivals.push(if is_allocatable { unheld(connection.server) } else { judged });
            }
            return arrivals;
        };
        if self.is_internal(connection.server) {
            return vec![judged];
        }
        let tenant = Tenant::of(self.cluster, &pod.namespace);
        let mut in_use = segments.iter().flat_map(|segment| &segment.subnets);
        let rest = match (
            tenant.as_ref().and_then(|tenant| self.leave(pod, tenant, connection)),
            tenant,
        ) {
            (Some(rest), _) => rest,
            (None, Some(tenant)) if self.topology.cut_off_tenants.contains(&tenant) => {
                dropped(format_args!("the Router of {tenant} is out of service"))
            }
            (None, _) if in_use.any(|subnet| subnet.gives_out(connection.server)) => {
                dropped("its tenant has no Router for this family")
            }
            (None, _) => Vec::new(),
        };
        vec![[judged, rest].concat()]
    }

    /// The end of a way between a tenant's router and this address, if another tenant's pod has that.
    fn separated(&self, segment: &Segment, tenant: &Tenant, address: IpAddr) -> Option<Vec<Hop>> {
        let holds = |port: &&PodPort| {
            !port.is_routed && (port.addresses.contains(&address) || port.pairs.contains(&address))
        };
        let holder = segment.ports.iter().find(holds);
        let other = holder.filter(|port| self.topology.is_separated && port.tenant != *tenant)?;
        Some(dropped(format_args!(
            "tenancy keeps the router of {tenant} from the pods of {}",
            other.tenant
        )))
    }

    /// Whether an address is the cluster's own, which no router carries.
    fn is_internal(&self, address: IpAddr) -> bool {
        let listed =
            self.cluster.fabrics().flat_map(|fabric| &fabric.internal).chain(&self.topology.pools);
        !matches!(self.inventory.holder(DEFAULT_NETWORK, address), Holder::Other)
            || self.inventory.is_node(address)
            || listed.copied().chain(Topology::unroutable()).any(|range| range.contains(address))
    }

    /// The way of a pod's connection to the outside, if its tenant has a router for that.
    fn leave(&self, pod: &Pod, tenant: &Tenant, connection: &Connection) -> Option<Vec<Hop>> {
        let (segment, router) = self.topology.router_of(tenant)?;
        let leads_here = |floating: &&FloatingPort| {
            !floating.forwards
                && floating.mappings.iter().any(|mapping| mapping.address == connection.client)
        };
        let (by, node, source) = match segment.floating.iter().find(leads_here) {
            Some(floating) => (floating.key.clone(), &pod.node, floating.address),
            None => {
                let gateway = router.address(Family::of(connection.client))?;
                let mut floating =
                    self.topology.segments.iter().flat_map(|segment| &segment.floating);
                let is_routed = router.routes(connection.client)
                    && floating.all(|floating| floating.address != connection.server);
                let source = if is_routed { connection.client } else { gateway };
                (router.key(), &router.node, source)
            }
        };
        let Some(node) = node.clone() else {
            return Some(dropped(format_args!("{by} has no gateway node")));
        };
        let into = Connection { client: source, ..connection.clone() }.on(&segment.network);
        let elsewhere =
            || self.topology.segments.iter().filter(|_| segment.subnet_of(into.server).is_none());
        let rest =
            self.separated(segment, tenant, into.server).or_else(|| self.arrive(segment, &into));
        let is_ours = segment.subnets.iter().any(|subnet| subnet.gives_out(into.server));
        let rest = rest
            .or_else(|| elsewhere().find_map(|other| self.arrive(other, &into)))
            .or(is_ours.then(|| unheld(into.server)));
        Some([vec![Hop::Carried { by, node, into }], rest.unwrap_or_default()].concat())
    }

    /// The way from a provider network on, if the server's address is ours there.
    fn arrive(&self, segment: &Segment, connection: &Connection) -> Option<Vec<Hop>> {
        let Connection { client, server, service, .. } = *connection;
        if self.pod_at(&segment.network, server).is_some() {
            return Some(self.judged(&connection.clone().on(&segment.network)));
        }
        let routes = |router: &&RouterPort| router.routes(server);
        let (by, node, into) = if let Some(floating) =
            segment.floating.iter().find(|floating| floating.address == server)
        {
            let way = floating.mappings.iter().find_map(|mapping| match mapping.ports {
                None => Some((mapping, service)),
                Some((protocol, external, internal)) => (service
                    == Service::Port(protocol, external))
                .then_some((mapping, Service::Port(protocol, internal))),
            });
            let Some((mapping, service)) = way else {
                let by = &floating.key;
                return Some(dropped(format_args!("{by} leads to no running pod for {service}")));
            };
            let gateway =
                segment.router_of(&floating.tenant).and_then(|router| router.node.clone());
            let node = if floating.forwards { gateway } else { Some(mapping.node.clone()) };
            (floating.key.clone(), node, Connection::new(client, mapping.address, service))
        } else if let Some(router) = segment.routers.iter().find(routes) {
            if let Some(end) = self.separated(segment, &router.tenant, client) {
                return Some(end);
            }
            if self.pod_at(DEFAULT_NETWORK, server).is_none() {
                return Some(dropped(format_args!("no pod of {} has {server}", router.tenant)));
            }
            (router.key(), router.node.clone(), Connection::new(client, server, service))
        } else {
            let router =
                segment.routers.iter().find(|router| router.addresses.contains(&server))?;
            let by = router.key();
            return Some(dropped(format_args!("{by} takes only replies at {server}")));
        };
        Some(match node {
            None => dropped(format_args!("{by} has no gateway node")),
            Some(_) if self.is_internal(client) => {
                dropped(format_args!("{by} takes nothing from the cluster's own addresses"))
            }
            Some(node) => {
                [vec![Hop::Carried { by, node, into: into.clone() }], self.judged(&into)].concat()
            }
        })
    }
}
