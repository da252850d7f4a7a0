//! The flows that show the resolver's answers to the agent.
//!
//! A pod with a `domainNames` rule gets its answers from the agent, once policy has their addresses.
//! Any other pod gets them at once, and the agent a copy, in case a rule comes while they last.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow::compile::PodZone;
use tenantflow::compile::flow::{Action, CtState, Field, Match, Meter, Term, Zone};
use tenantflow::model::{Family, Protocol};

use crate::agent::pipeline::{ANSWER_MARK, Flows, OUTPUT, Pipeline, SCRATCH, Table, next, tracked};
use crate::agent::pods::LocalPod;

/// The controller id for DNS.
pub const RESOLVER: u16 = 53;

/// The id of the first meter. Each tenant has two, for answers and for copies.
const FIRST_METER: u32 = 0x1_0000;
const IS_COPY: u32 = 1 << 31;

/// What the flows tell the agent of a packet.
#[derive(Clone, Copy)]
pub struct Interception {
    /// A number for the pod's tenant, which lasts while other tenants come and go.
    pub tenant: u32,
    pub port: u16,
    /// Whether the pod has the packet already.
    pub is_copy: bool,
}

impl Interception {
    pub fn of(fields: &Match) -> Self {
        let tag = fields.reported(SCRATCH.into()) as u32;
        let port = fields.reported(OUTPUT.into()) as u16;
        Self { tenant: tag & !IS_COPY, port, is_copy: tag & IS_COPY != 0 }
    }
}

/// Sends the resolver's answers for each pod to the agent.
pub fn intercept(flows: &mut Flows, pipeline: &Pipeline, pods: &[LocalPod]) {
    let tenants = number_tenants(pods);
    // The switch has one short queue for all that it sends to the agent.
    let tags = tenants.values().flat_map(|&tenant| [tenant, tenant | IS_COPY]);
    for (tag, id) in tags.zip(FIRST_METER..) {
        let send = [Action::Meter(Meter::new(id, pipeline.dns_rate)), Action::Controller(RESOLVER)];
        flows.add(Table::DnsMeter, 100, Match::any().exact(SCRATCH, tag.into()), send);
    }
    for pod in pods {
        let tenant = tenants[pod.tenant.as_str()];
        let send = |tag: u32| [Action::set(SCRATCH, tag.into()), next(Table::DnsMeter)];
        let actions = if pod.has_domain_rules {
            send(tenant).to_vec()
        } else {
            // A meter drops the packet for all later actions, so the pod's turn is first.
            [&[next(Table::Provider)][..], &send(tenant | IS_COPY)].concat()
        };
        for &resolver in &pipeline.resolvers {
            let replies = Match::source(resolver).with(tracked(CtState::REPLY));
            let replies = replies.exact(OUTPUT, pod.port.ofport.into());
            for protocol in [Protocol::Udp, Protocol::Tcp] {
                let answers = replies.clone().exact(Field::IpProto, protocol.number().into());
                let answers = answers.exact(Field::ports(protocol)[0], 53);
                flows.add(Table::Dns, 100, answers, actions.clone());
            }
            // The userspace datapath splits a datagram again after conntrack, and hides its ports.
            let fragment = Term::masked(Field::IpFrag, Field::FRAGMENT, Field::FRAGMENT);
            flows.add(Table::Dns, 110, replies.with(fragment), actions.clone());
        }
    }
}

/// Picks out the connections to an answer's address. They get a mark, by which policy lets them
/// outlast the answer. See [`Layout::answer_mark`](tenantflow::compile::Layout::answer_mark).
pub fn answer(flows: &mut Flows, address: IpAddr, is_current: bool) {
    if is_current {
        flows.goto(Table::Answer, 100, Match::destination(address), Table::Markable);
    }
}

/// Sets that mark, in the zone in which policy tracks the connection.
pub fn mark(flows: &mut Flows, pods: &[LocalPod], zones: &[PodZone]) {
    for pod in zones.iter().filter(|_| pods.iter().any(|pod| pod.has_domain_rules)) {
        let mark = Action::Mark { zone: Zone::Fixed(pod.zone), bit: ANSWER_MARK };
        let mark = [mark, next(Table::UndoDnat)];
        flows.add(Table::Mark, pod.priority + 1, Match::source(pod.address), mark.clone());
        flows.add(Table::Mark, pod.priority, Match::destination(pod.address), mark);
    }
}

/// The fixed flows on the way to the mark.
///
/// Marking commits, which makes the sender the connection's client. So a TCP packet in mid-stream is marked
/// only if conntrack knows it to be the client's. Its connection may be older than the rule that allows it.
pub fn tables(flows: &mut Flows) {
    let flags = CtState::TRACKED | CtState::ESTABLISHED;
    let from_client =
        Term::masked(Field::CtState, flags, flags | CtState::REPLY | CtState::INVALID);
    let unmarked = Term::masked(Field::CtMark, 0, 1 << ANSWER_MARK);
    for family in Family::ALL {
        let tcp = Match::protocol(family, Protocol::Tcp.number());
        flows.goto(Table::Markable, 200, tcp.clone().with(from_client).with(unmarked), Table::Mark);
        let later = tcp.with(Term::masked(Field::TcpFlags, Field::ACK, Field::ACK));
        flows.goto(Table::Markable, 100, later, Table::UndoDnat);
    }
    flows.on_miss(Table::Markable, Table::Mark);
    flows.on_miss(Table::Mark, Table::UndoDnat);
}

/// Numbers each tenant by a hash of its name, and settles collisions in sorted order.
fn number_tenants(pods: &[LocalPod]) -> BTreeMap<&str, u32> {
    let names = BTreeSet::from_iter(pods.iter().map(|pod| pod.tenant.as_str()));
    let mut taken = BTreeSet::new();
    BTreeMap::from_iter(names.into_iter().map(|name| {
        let mut number = xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32 & !IS_COPY;
        while !taken.insert(number) {
            number = (number + 1) & !IS_COPY;
        }
        (name, number)
    }))
}
