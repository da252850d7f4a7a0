//! The flows that show the resolver's answers to the agent.
//!
//! A pod with a `domainNames` rule gets its answers from the agent, once policy has their addresses.
//! Any other pod gets them at once, and the agent a copy, in case a rule comes while they last.

use std::collections::{BTreeMap, BTreeSet};

use tenantflow::model::Protocol;

use super::*;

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
        let value = |register: Register| fields.term(register.into()).map_or(0, |term| term.value);
        let (tag, port) = (value(SCRATCH) as u32, value(OUTPUT) as u16);
        Self { tenant: tag & !IS_COPY, port, is_copy: tag & IS_COPY != 0 }
    }
}

impl Pipeline {
    pub(super) fn dns(&self, flows: &mut Flows, pods: &[LocalPod]) {
        let tenants = number_tenants(pods);
        // The switch has one short queue for all that it sends to the agent.
        let tags = tenants.values().flat_map(|&tenant| [tenant, tenant | IS_COPY]);
        for (tag, id) in tags.zip(FIRST_METER..) {
            let send = [Action::Meter(Meter::new(id, self.dns_rate)), Action::Controller(RESOLVER)];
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
            for &resolver in &self.resolvers {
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
}

impl Flows {
    /// Marking commits, and a packet in mid-stream may not be the client's. It is if conntrack knows
    /// the connection, which then may be older than the rule that now allows it.
    pub(super) fn markable_table(&mut self) {
        let flags = CtState::TRACKED | CtState::ESTABLISHED;
        let from_client =
            Term::masked(Field::CtState, flags, flags | CtState::REPLY | CtState::INVALID);
        let unmarked = Term::masked(Field::CtMark, 0, 1 << ANSWER_MARK);
        for family in Family::ALL {
            let tcp = Match::protocol(family, Protocol::Tcp.number());
            self.add(
                Table::Markable,
                200,
                tcp.clone().with(from_client).with(unmarked),
                [next(Table::Mark)],
            );
            let later = tcp.with(Term::masked(Field::TcpFlags, Field::ACK, Field::ACK));
            self.add(Table::Markable, 100, later, [next(Table::UndoDnat)]);
        }
        self.add(Table::Markable, 0, Match::any(), [next(Table::Mark)]);
    }
}

fn number_tenants(pods: &[LocalPod]) -> BTreeMap<&str, u32> {
    let (names, mut taken) =
        (BTreeSet::from_iter(pods.iter().map(|pod| pod.tenant.as_str())), BTreeSet::new());
    BTreeMap::from_iter(names.into_iter().map(|name| {
        let mut number = xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32 & !IS_COPY;
        while !taken.insert(number) {
            number = (number + 1) & !IS_COPY;
        }
        (name, number)
    }))
}
