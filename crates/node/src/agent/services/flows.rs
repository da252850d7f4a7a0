//! The flows of Services and host ports.
//!
//! ```text
//! Service ─▶ Lookup ─▶ (conntrack) ─▶ Balance ─▶ Frontend ─▶ Pick ─▶ Endpoint ─▶ (conntrack) ─▶ Route
//! ```
//!
//! Only a connection's first packet goes past `Balance`. The flows of a Service's endpoints match a
//! key in registers, so that its ClusterIP, node ports and external addresses all share them.

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;

use tenantflow::compile::flow::{
    Action, CtState, Field, Learn, LearnSource, LearnSpec, Match, Nat, Register, Term, Zone,
};
use tenantflow::model::{Cidr, Family, Protocol, address_bits};
use xxhash_rust::xxh3::xxh3_64;

use super::claims::{Balancer, BalancerId, Claim, Frontend, Listener, Target};
use super::pick::{self, pick};
use crate::agent::pipeline::{
    FLAGS, Flows, Origin, PORT, Pipeline, Punt, SCRATCH, TO_NODE, TO_SERVICE, Table,
};
use crate::agent::pipeline::{bits, each_family, next, port_key, sender_zone, translate};
use crate::agent::tunnels::Nodes;

/// Hold the ClusterIP of a balancer's key, whose port is in [`PORT`].
const CLUSTER_IP: [Register; 4] =
    [Register::ALL[4], Register::ALL[5], Register::ALL[6], Register::ALL[7]];
/// Holds the key's affinity timeout, since a learnt flow keeps the one that it was first given.
const TIMEOUT: Register = Register::ALL[8];
/// In [`PORT`], tells a balancer with only this node's endpoints from the other.
const LOCAL: u128 = 1 << 24;
/// In [`SCRATCH`], tells the lasting name of an endpoint from its place in the list.
const NAMED: u128 = 1 << 31;
/// The most clients whose endpoints a node remembers for one namespace's Services.
const SESSIONS: u32 = 16_384;

/// The flows that depend on the ranges of ClusterIPs.
pub fn ranges(flows: &mut Flows, ranges: &[Cidr]) {
    for &range in ranges {
        flows.add(Table::Guard, 240, Match::source(range), []);
        flows.add(Table::Service, 200, Match::destination(range), look_up(TO_SERVICE));
        flows.add(Table::Frontend, 10, Match::destination(range), []);
        flows.add(Table::Route, 240, Match::destination(range), []);
    }
}

/// Picks out what pods send to any node's address, which may be for a node port.
pub fn node_addresses(flows: &mut Flows, nodes: &Nodes) {
    for address in BTreeSet::from_iter(nodes.named().flat_map(|(_, node)| node.all_addresses())) {
        let from_pod = Match::destination(address).with(Origin::Pod.term());
        flows.add(Table::Service, 150, from_pod, look_up(TO_SERVICE | TO_NODE));
    }
}

/// The flows of one listener's claims, the strongest first.
pub fn listener(flows: &mut Flows, listener: Listener, claims: &[(&str, &Claim)]) {
    let (priority, packets) = match listener {
        Listener::Address(address) => (200, Match::destination(address)),
        Listener::Nodes(family) => {
            (100, Match::ip(family).with(Term::masked(FLAGS, TO_NODE, TO_NODE)))
        }
    };
    // What the host sends or forwards to any other address than a ClusterIP is kube-proxy's.
    if let (Listener::Address(_), [(_, Claim { balancers: None, .. }), ..]) = (listener, claims) {
        let from_pods = packets.clone().with(Origin::Pod.term());
        flows.add(Table::Service, 100, from_pods, look_up(TO_SERVICE));
    }
    let mut taken = HashSet::new();
    for &(namespace, claim) in claims {
        for frontend in &claim.frontends {
            let priority = if frontend.is_external_ip { 50 } else { priority };
            if taken.insert((frontend.protocol, frontend.port, priority)) {
                add_frontend(flows, priority, &packets, frontend);
            }
        }
        for balancer in claim.balancers.iter().flatten() {
            add_balancer(flows, namespace, balancer);
        }
    }
}

/// Has conntrack say whether a packet's connection is known, and translate it if so.
fn look_up(flags: u128) -> [Action; 2] {
    [Action::SetField(Term::masked(FLAGS, flags, flags)), next(Table::Lookup)]
}

/// The flows of these tables that do not depend on any Service.
pub fn tables(flows: &mut Flows, pipeline: &Pipeline) {
    let zone = Zone::Field(sender_zone());
    let commit = || [pipeline.commit_for_sender()];
    pick::tables(flows);
    flows.on_miss(Table::Service, Table::Route);
    flows.on_miss(Table::Balance, Table::Route);
    for (family, ip) in each_family() {
        for origin in [Origin::Pod, Origin::Host] {
            flows.add(Table::Service, 10, ip.clone().with(origin.term()), commit());
        }
        // The kernel translates a client's ICMP error only if the action may commit.
        flows.add(Table::Lookup, 100, Match::icmp(family), commit());
        flows.add(Table::Lookup, 0, ip.clone(), [translate(zone, Nat::Known, Table::Balance)]);
        flows.add(Table::Frontend, 0, ip.clone(), commit());

        let is_new = CtState::TRACKED | CtState::NEW;
        let untranslated = is_new | CtState::INVALID | CtState::DST_NAT;
        let new = ip.with(Term::masked(Field::CtState, is_new, untranslated));
        for protocol in Protocol::ALL {
            let load = [
                Action::set(PORT, port_key(protocol.number(), 0)),
                Action::Move { from: Field::ports(protocol)[1].into(), to: bits(PORT, 0, 16) },
                next(Table::Frontend),
            ];
            let packets = new.clone().exact(Field::IpProto, protocol.number().into());
            flows.add(Table::Balance, 100, packets, load);
        }
        // The userspace datapath splits a datagram again after conntrack. All its fragments must
        // be translated alike, and only the first has a port, so the agent gives it to the rest.
        let fragments = new.with(Term::masked(Field::IpFrag, Field::FRAGMENT, Field::FRAGMENT));
        flows.add(Table::Balance, 200, fragments, Punt::Fragment.actions());
    }
}

fn add_frontend(flows: &mut Flows, priority: u16, packets: &Match, frontend: &Frontend) {
    let packets = packets.clone().exact(PORT, port_key(frontend.protocol.number(), frontend.port));
    let actions = match frontend.target {
        Target::Balancer { id, choices } => {
            let key = key(id).into_iter().map(Action::SetField);
            let choose = if id.affinity.is_some() {
                vec![Action::set(SCRATCH, NAMED), next(Table::Affinity), next(Table::Endpoint)]
            } else {
                pick(choices).into()
            };
            key.chain(choose).collect()
        }
        Target::Pod(pod) => vec![to_endpoint(pod)],
        Target::Reject => Punt::Reject.actions().into(),
        Target::Drop => Vec::new(),
    };
    let Some(sources) = &frontend.sources else {
        return flows.add(Table::Frontend, priority, packets, actions);
    };
    let is_of_family = |range: &Cidr| {
        Match::ip(range.family()).term(Field::EthType) == packets.term(Field::EthType)
    };
    for range in tenantflow::model::outermost(sources.iter().copied().filter(is_of_family)) {
        let admitted = packets.clone().and(&Match::source(range));
        flows.add(Table::Frontend, priority + 1, admitted, actions.clone());
    }
    flows.add(Table::Frontend, priority, packets, []);
}

/// With affinity, a learnt flow gives a client the name of its last endpoint. If it has none, or
/// one that has gone, it gets any. Either way its connection learns that flow anew.
fn add_balancer(flows: &mut Flows, namespace: &str, Balancer { id, endpoints }: &Balancer) {
    let family = Family::of(id.cluster_ip);
    let key = key(*id);
    let packets = key.iter().fold(Match::ip(family), |packets, &term| packets.with(term));
    let chosen = |choice| packets.clone().exact(SCRATCH, choice);
    let Some(seconds) = id.affinity.filter(|_| !endpoints.is_empty()) else {
        for (index, &endpoint) in (0..).zip(endpoints) {
            flows.add(Table::Endpoint, 100, chosen(index), [to_endpoint(endpoint)]);
        }
        return;
    };

    let fields = key.iter().map(|term| term.field).chain([Field::source(family)]);
    let mut specs =
        vec![LearnSpec::Match(Field::EthType.into(), LearnSource::Value(Field::eth_type(family)))];
    specs.extend(
        fields.map(|field| LearnSpec::Match(field.into(), LearnSource::Field(field.into()))),
    );
    specs.push(LearnSpec::Load(SCRATCH.into(), LearnSource::Field(SCRATCH.into())));
    let mut learn = Learn::new(Table::Affinity as u8, specs);
    // The high bits are 0, so the backend does not take these flows for its own.
    learn.cookie = xxh3_64(namespace.as_bytes()) >> 16;
    learn.limit = SESSIONS;
    learn.hard_timeout = seconds.max(1).try_into().unwrap_or(u16::MAX);
    for (index, &endpoint) in (0..).zip(endpoints) {
        let name = NAMED | u128::from(xxh3_64(endpoint.to_string().as_bytes()) as u32);
        let named = [Action::set(SCRATCH, name), learn.clone().into(), to_endpoint(endpoint)];
        flows.add(Table::Endpoint, 100, chosen(index), &named[..]);
        flows.add(Table::Endpoint, 100, chosen(name), &named[1..]);
    }
    let unknown = packets.with(Term::masked(SCRATCH, NAMED, NAMED));
    flows.add(Table::Endpoint, 50, unknown, pick(endpoints.len() as u16));
}

/// The register values by which a frontend names its balancer.
fn key(BalancerId { cluster_ip, protocol, port, is_local, affinity }: BalancerId) -> Vec<Term> {
    let words = (0..Family::of(cluster_ip).bits()).step_by(32).zip(CLUSTER_IP);
    let words = words.map(|(shift, register)| {
        Term::new(register, address_bits(cluster_ip) >> shift & u128::from(u32::MAX))
    });
    let port = port_key(protocol.number(), port) | if is_local { LOCAL } else { 0 };
    let timeout = affinity.map(|seconds| Term::new(TIMEOUT, seconds.into()));
    words.chain([Term::new(PORT, port)]).chain(timeout).collect()
}

fn to_endpoint(endpoint: SocketAddr) -> Action {
    let nat = Nat::Destination(endpoint.ip(), endpoint.port());
    translate(Zone::Field(sender_zone()), nat, Table::Route)
}
