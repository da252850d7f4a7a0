//! A specification says what policy allows the node's pods, for one IP version on one network.
//!
//! Its endpoints cover every address exactly once: each known address is one, and each of the others
//! is in one range. It comes from the cluster and the evaluator, and knows nothing of the flows.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use tenantflow_cluster::{
    Attachment, Cidr, Cluster, DEFAULT_NETWORK, Family, Mac, Pod, RuleOrigin, Side, SwitchPort,
};
use tenantflow_evaluate::{Connection, Evaluator};

use super::scope::Scope;
use crate::reach::{Decisions, Endpoints, Referenced, Regions, SideRules};
use crate::services::{Id, ServiceSets};

/// A known address, or a range of others.
pub(super) struct Endpoint<'a> {
    pub address: IpAddr,
    /// The prefix and its holes, of which the address is an example.
    pub range: Option<(Cidr, Vec<Cidr>)>,
    /// The pod of this node that holds it.
    pub local: Option<&'a Pod>,
    /// Whether it is this node's own.
    pub is_node: bool,
    /// The port behind which it is in the standalone pipeline.
    pub port: Option<u16>,
    /// A local pod's MAC there.
    pub mac: Option<Mac>,
}

pub(super) struct Specification<'a> {
    pub network: &'a str,
    pub family: Family,
    /// The local pods' addresses, the other known ones, and then the ranges.
    pub endpoints: Vec<Endpoint<'a>>,
    /// For each local endpoint and side, what it allows with each endpoint.
    pub allowed: Vec<[Arc<[Id]>; 2]>,
    /// For each local endpoint and side, what it allows when a Service turns it back to itself.
    pub hairpins: Vec<[Id; 2]>,
    pub services: ServiceSets,
    evaluator: &'a Evaluator<'a>,
}

impl<'a> Specification<'a> {
    /// One for each network and IP version in which the node has a pod.
    pub fn all(
        cluster: &'a Cluster,
        evaluator: &'a Evaluator<'a>,
        node: &str,
        scope: &Scope,
    ) -> Vec<Self> {
        let mut referenced = Referenced::default();
        referenced.add(cluster);
        let nodes = cluster.nodes().filter(|own| own.name == node);
        let gateways = cluster.gateways().filter(|gateway| gateway.node == node);
        let mut own_addresses = BTreeSet::from_iter(nodes.flat_map(|own| &own.addresses));
        own_addresses.extend(gateways.flat_map(|gateway| &gateway.addresses));
        let held = evaluator.held();
        let is_local = |pod: &&Pod| pod.node.as_deref() == Some(node);
        let local = Vec::from_iter(held.iter().copied().filter(|(.., pod)| is_local(pod)));
        let ports = switch_ports(cluster, &local, scope);

        let space =
            |&(network, address, _): &(&'a str, IpAddr, &Pod)| (network, Family::of(address));
        let specify = |(network, family): (&'a str, Family)| {
            let endpoint = |address, range| {
                let local = evaluator.pod_at(network, address).filter(is_local);
                let is_node = network == DEFAULT_NETWORK && own_addresses.contains(&address);
                let own = ports.get(&(network, address));
                let beyond =
                    scope.standalone.filter(|_| network == DEFAULT_NETWORK && local.is_none());
                let beyond = beyond.map(|[uplink, host]| if is_node { host } else { uplink });
                let port = own.map(|port| port.ofport).or(beyond);
                Endpoint { address, range, local, is_node, port, mac: own.map(|port| port.mac) }
            };
            let pods = held.iter().filter(|held| space(held) == (network, family));
            let mut known = BTreeSet::from_iter(pods.map(|&(_, address, _)| address));
            let others = referenced.nodes.iter().chain(&referenced.answers);
            known.extend(others.filter(|&&address| Family::of(address) == family));
            let mut endpoints =
                Vec::from_iter(known.iter().map(|&address| endpoint(address, None)));
            endpoints.sort_by_key(|endpoint| endpoint.local.is_none());
            for region in Regions::new(family, referenced.cidrs.iter().copied()).0 {
                let Some(address) = region.example(&known) else { continue };
                endpoints.push(endpoint(address, Some((region.cidr, region.holes))));
            }
            Self::new(evaluator, network, family, endpoints)
        };
        BTreeSet::from_iter(local.iter().map(space)).into_iter().map(specify).collect()
    }

    fn new(
        evaluator: &'a Evaluator<'a>,
        network: &'a str,
        family: Family,
        endpoints: Vec<Endpoint<'a>>,
    ) -> Self {
        let mut services = ServiceSets::default();
        let locals = endpoints.partition_point(|endpoint| endpoint.local.is_some());
        let addresses = || endpoints.iter().map(|endpoint| Some(endpoint.address));
        let judge = |side| {
            let mut sets = ServiceSets::default();
            let rows =
                Endpoints::new(evaluator, network, addresses()).allowed(side, locals, &mut sets);
            (rows, sets)
        };
        let sides: [_; 2] = rayon::join(|| judge(Side::Egress), || judge(Side::Ingress)).into();
        let [egress, ingress] = sides.map(|(rows, sets)| {
            let ids = services.adopt(&sets);
            Vec::from_iter(
                rows.iter().map(|row| Arc::from_iter(row.iter().map(|&id| ids[id as usize]))),
            )
        });
        let allowed = egress.into_iter().zip(ingress).map(Into::into).collect();

        let mut local = Endpoints::new(evaluator, network, addresses().take(locals));
        let mut hairpin = |own, side| {
            let rules = SideRules { is_hairpin: true, ..local.rules(own, side, &mut services) };
            let decisions =
                Decisions::new(&rules, &local.filter(|peer| peer == own), &mut services);
            decisions.allowed(&mut services)[own]
        };
        let hairpins = (0..locals).map(|own| Side::ALL.map(|side| hairpin(own, side))).collect();
        Self { network, family, endpoints, allowed, hairpins, services, evaluator }
    }

    /// The rule that decides a local pod's side of a connection, exemptions aside, and whether it denies.
    pub fn deciding_rule(&self, connection: &Connection, side: Side) -> Option<(RuleOrigin, bool)> {
        let Connection { client, server, service, .. } = *connection;
        let (subject, peer) = match side {
            Side::Egress => (0, 1),
            Side::Ingress => (1, 0),
        };
        let mut ends = Endpoints::new(self.evaluator, self.network, [Some(client), Some(server)]);
        let sets = &mut ServiceSets::default();
        let rules = SideRules { is_hairpin: client == server, ..ends.rules(subject, side, sets) };
        let decisions = Decisions::new(&rules, &ends.all(), sets);
        let mut hits = decisions.hits(peer).filter(|&(rule, _)| rules.is_final(rule));
        let (rule, _) = hits.find(|&(_, services)| sets.get(services).contains(service))?;
        Some((rules.rules[rule].origin.clone(), rules.denies(rule)))
    }
}

/// The switch port of each local address in the standalone pipeline. A port that is the uplink, the
/// host's or two pods' is no one's.
fn switch_ports<'a>(
    cluster: &Cluster,
    local: &[(&'a str, IpAddr, &Pod)],
    scope: &Scope,
) -> BTreeMap<(&'a str, IpAddr), SwitchPort> {
    let mut ports = BTreeMap::new();
    let Some(reserved) = scope.standalone else { return ports };
    let mut attachments = BTreeMap::<_, Vec<_>>::new();
    for Attachment { namespace, pod, network, addresses, port, .. } in cluster.attachments() {
        let own = attachments.entry((&**namespace, &**pod, &**network)).or_default();
        own.extend(port.map(|port| (port, addresses)));
    }
    let mut users = BTreeMap::<u16, BTreeSet<_>>::new();
    for &(network, address, pod) in local {
        let key = (&*pod.namespace, &*pod.name, network);
        let Some(own) = attachments.get(&key) else { continue };
        let listing = own.iter().rfind(|(_, addresses)| addresses.contains(&address));
        let Some(&(port, _)) = listing.or(own.first()) else { continue };
        users.entry(port.ofport).or_default().insert((key, port.mac));
        ports.insert((network, address), port);
    }
    ports.retain(|_, port| users[&port.ofport].len() == 1 && !reserved.contains(&port.ofport));
    ports
}
