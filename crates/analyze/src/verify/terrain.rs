//! The addresses of one IP version on one network, and what policy allows the node's pods with each.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use tenantflow_evaluate::{Evaluator, Service};
use tenantflow_model::{
    Action, Attachment, Cidr, Cluster, DEFAULT_NETWORK, Family, Mac, Pod, RuleOrigin, Side, Tier,
};

use super::scope::Scope;
use crate::reach::{Fan, Ladder, Lanes, Named, Regions};
use crate::services::{Catalog, Id};

/// A known address, or a range of others.
pub(super) struct Lane<'a> {
    pub address: IpAddr,
    /// The prefix and its holes, of which the address is an example.
    pub range: Option<(Cidr, Vec<Cidr>)>,
    /// The pod of this node that holds it.
    pub local: Option<&'a Pod>,
    /// Whether it is this node's own.
    pub is_node: bool,
    /// The port behind which it is in the standalone pipeline, and a local pod's MAC.
    pub port: Option<u16>,
    pub mac: Option<Mac>,
}

pub(super) struct Terrain<'e, 'a> {
    pub network: &'a str,
    pub family: Family,
    /// The local pods' addresses, the other known ones, and then the ranges.
    pub lanes: Vec<Lane<'a>>,
    /// For each local lane and side, what it allows with each lane.
    pub allowed: Vec<[Rc<[Id]>; 2]>,
    /// For each local lane and side, what it allows when a Service turns it back to itself.
    pub hairpins: Vec<[Id; 2]>,
    pub catalog: Catalog,
    evaluator: &'e Evaluator<'a>,
}

impl<'e, 'a> Terrain<'e, 'a> {
    /// Those on which the node has a pod.
    pub fn all(
        cluster: &'a Cluster,
        evaluator: &'e Evaluator<'a>,
        node: &str,
        scope: &Scope,
    ) -> Vec<Self> {
        let (mut named, held) = (Named::default(), evaluator.held());
        named.add(cluster);
        let own = cluster.nodes().filter(|it| it.name == node).flat_map(|it| &it.addresses);
        let own = BTreeSet::from_iter(
            own.chain(cluster.gateways().filter(|it| it.node == node).flat_map(|it| &it.addresses)),
        );
        let is_local = |pod: &Pod| pod.node.as_deref() == Some(node);
        let mut plugs = Plugs::new(cluster);
        plugs.claim(held.iter().copied().filter(|it| is_local(it.2)), scope);

        let planes = held.chunk_by(|a, b| (a.0, Family::of(a.1)) == (b.0, Family::of(b.1)));
        let terrain = |held: &[(&'a str, IpAddr, &'a Pod)]| {
            let (network, family) = (held[0].0, Family::of(held[0].1));
            let lane = |address, range| {
                let local = evaluator.pod_at(network, address).filter(|it| is_local(it));
                let (is_node, port) = (
                    network == DEFAULT_NETWORK && own.contains(&address),
                    plugs.ports.get(&(network, address)),
                );
                let beyond =
                    scope.standalone.filter(|_| network == DEFAULT_NETWORK && local.is_none());
                let mac = port.map(|it| it.mac);
                Lane {
                    address,
                    range,
                    local,
                    is_node,
                    port: port.map(|it| it.ofport).or(beyond.map(|it| it[usize::from(is_node)])),
                    mac,
                }
            };
            let mut known = BTreeSet::from_iter(held.iter().map(|it| it.1));
            known.extend(
                named.nodes.iter().chain(&named.answers).filter(|&&it| Family::of(it) == family),
            );
            let mut lanes = Vec::from_iter(known.iter().map(|&it| lane(it, None)));
            lanes.sort_by_key(|it| it.local.is_none());
            for region in Regions::new(family, named.cidrs.iter().copied()).0 {
                lanes.extend(
                    region.example(&known).map(|it| lane(it, Some((region.cidr, region.holes)))),
                );
            }
            let (mut policy, mut catalog) = (
                Lanes::new(evaluator, network, lanes.iter().map(|it| Some(it.address))),
                Catalog::default(),
            );
            let locals = lanes.partition_point(|it| it.local.is_some());
            let [egress, ingress] =
                Side::ALL.map(|side| policy.allowed(side, locals, &mut catalog, |_, _| ()));
            let allowed = egress.into_iter().zip(ingress).map(Into::into).collect();
            let mut own = Lanes::new(
                evaluator,
                network,
                lanes[..locals].iter().map(|lane| Some(lane.address)),
            );
            let mut hairpin = |lane, side| {
                let ladder = for_hairpin(own.ladder(lane, side, &mut catalog));
                let fan = Fan::new(&ladder, &own.those(|other| other == lane), &mut catalog);
                fan.allowed(&mut catalog)[lane]
            };
            let hairpins =
                (0..locals).map(|lane| Side::ALL.map(|side| hairpin(lane, side))).collect();
            Self { network, family, lanes, allowed, hairpins, catalog, evaluator }
        };
        planes.filter(|held| held.iter().any(|it| is_local(it.2))).map(terrain).collect()
    }

    /// The rule that decides one side for a local pod, and whether that denies.
    pub fn rule(
        &self,
        subject: IpAddr,
        side: Side,
        peer: IpAddr,
        service: Service,
    ) -> Option<(RuleOrigin, bool)> {
        let (mut lanes, mut catalog) = (
            Lanes::new(self.evaluator, self.network, [subject, peer].map(Some).into_iter()),
            Catalog::default(),
        );
        let ladder = lanes.ladder(0, side, &mut catalog);
        let ladder = if subject == peer { for_hairpin(ladder) } else { ladder };
        let fan = Fan::new(&ladder, &lanes.all(), &mut catalog);
        let hits = fan
            .hits(1)
            .filter(|it| catalog.get(it.1).contains(service))
            .map(|it| &ladder.rungs[it.0]);
        hits.filter(|it| it.action != Action::Pass)
            .map(|it| (it.origin.clone(), it.action == Action::Deny))
            .next()
    }
}

/// A Namespace tier that isolates a pod accepts its hairpins.
fn for_hairpin(mut ladder: Ladder) -> Ladder {
    for rung in ladder.rungs.iter_mut().filter(|rung| rung.origin.tier == Tier::Namespace) {
        rung.action = Action::Accept;
    }
    ladder
}

/// The switch ports of local pods' addresses.
struct Plugs<'a> {
    attachments: BTreeMap<(&'a str, &'a str, &'a str), Vec<&'a Attachment>>,
    ports: BTreeMap<(&'a str, IpAddr), tenantflow_model::SwitchPort>,
}

impl<'a> Plugs<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let mut attachments = BTreeMap::<_, Vec<_>>::new();
        cluster.attachments().for_each(|it| {
            attachments.entry((&*it.namespace, &*it.pod, &*it.network)).or_default().push(it)
        });
        Self { attachments, ports: BTreeMap::new() }
    }

    /// A port that is the uplink, the host's or two pods' is no one's.
    fn claim(&mut self, local: impl Iterator<Item = (&'a str, IpAddr, &'a Pod)>, scope: &Scope) {
        let Some(reserved) = scope.standalone else { return };
        let mut users = BTreeMap::<u16, BTreeSet<_>>::new();
        for (network, address, pod) in local {
            let key = (&*pod.namespace, &*pod.name, network);
            let own = self.attachments.get(&key).map_or(&[][..], Vec::as_slice);
            let plugged = || own.iter().filter(|it| it.port.is_some());
            let listing = own
                .iter()
                .filter(|it| it.addresses.contains(&address))
                .max_by_key(|it| it.port.is_some());
            let Some(port) =
                listing.and_then(|it| it.port).or(plugged().next().and_then(|it| it.port))
            else {
                continue;
            };
            users.entry(port.ofport).or_default().insert((key, port.mac));
            self.ports.insert((network, address), port);
        }
        self.ports.retain(|_, it| users[&it.ofport].len() == 1 && !reserved.contains(&it.ofport));
    }
}
