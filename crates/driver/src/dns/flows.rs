//! The flows that show the resolver's answers to the relay, and that mark the connections which answers allow.
//!
//! A pod with a `domainNames` rule gets its answers from the relay, once policy has their addresses. Any other pod gets
//! them at once, and the relay a copy, in case a rule comes while they last.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow_cluster::{Family, Protocol};
use tenantflow_compile::PodZone;
use tenantflow_compile::flow::{
    Action, CtState, Field, Flow, FlowKey, FlowTable, Match, Meter, Register, Term, Zone,
};

/// The controller id for DNS.
pub(super) const RESOLVER: u16 = 53;

/// The id of the first meter. Each tenant has two, for answers and for copies.
const FIRST_METER: u32 = 0x1_0000;
const IS_COPY: u32 = 1 << 31;

/// What a host pipeline gives the flows for domain names. They also take the controller id 53, and meters from 65,536 on.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// The cookie of the stage's layout.
    pub cookie: u64,
    /// The tables that mark connections. Send each packet to the first, straight from the policy stage.
    pub marking: [u8; 3],
    /// Your table in which they go on.
    pub after_marking: u8,
    /// The tables that intercept answers. Send each packet for a pod to the first, with a `ct_state` that tells replies.
    pub intercepting: [u8; 2],
    /// Your table in which they go on. An answer that was held comes with its registers, but untracked.
    pub after_intercepting: u8,
    /// A register that may be overwritten there.
    pub register: Register,
    /// The `answer_mark` of the stage's layout.
    pub answer_mark: u8,
}

/// One address of a local pod.
#[derive(PartialEq)]
pub(super) struct Client {
    pub zone: PodZone,
    pub tenant: String,
    pub has_domain_rules: bool,
}

/// What the flows tell the relay of a packet.
pub(super) struct Interception {
    /// A number for the pod's tenant, which lasts while other tenants come and go.
    pub tenant: u32,
    /// Whether the pod has the packet already.
    pub is_copy: bool,
    /// Its registers and metadata.
    pub fields: Match,
}

impl Layout {
    pub(super) fn interception(&self, fields: Match) -> Interception {
        let tag = fields.reported(self.register.into()) as u32;
        Interception { tenant: tag & !IS_COPY, is_copy: tag & IS_COPY != 0, fields }
    }

    /// The actions that send a held packet on from where it was taken.
    pub(super) fn resume(&self, fields: &Match) -> Vec<Action> {
        let is_kept = |term: &&Term| {
            matches!(term.field, Field::Reg(_) | Field::Metadata | Field::PktMark)
                && term.field != self.register.into()
        };
        let restored = fields.terms().iter().filter(is_kept).map(|&term| Action::SetField(term));
        restored.chain([Action::Resubmit(self.after_intercepting)]).collect()
    }

    fn flow(
        &self,
        table: u8,
        priority: u16,
        matches: Match,
        actions: impl Into<Box<[Action]>>,
    ) -> Flow {
        Flow::trusted(FlowKey::trusted(table, priority, matches), self.cookie, actions)
    }

    fn goto(&self, table: u8, priority: u16, matches: Match, next: u8) -> Flow {
        self.flow(table, priority, matches, [Action::Resubmit(next)])
    }

    /// Picks out the connections to an answer's address. They get a mark, by which policy lets them outlast the answer.
    pub(super) fn for_address(&self, address: IpAddr) -> Flow {
        self.goto(self.marking[0], 100, Match::destination(address), self.marking[1])
    }

    /// All other flows.
    pub(super) fn for_clients(
        &self,
        clients: &[Client],
        resolvers: &[IpAddr],
        rate: u32,
    ) -> FlowTable {
        let mut table = FlowTable::default();
        for flow in self.mark(clients).into_iter().chain(self.intercept(clients, resolvers, rate)) {
            table.replace(flow);
        }
        table
    }

    /// Marking commits, which makes the sender the connection's client. So a TCP packet in mid-stream is marked only if
    /// conntrack knows it to be the client's. Its connection may be older than the rule that allows it.
    fn mark(&self, clients: &[Client]) -> Vec<Flow> {
        let [_, markable, mark] = self.marking;
        let mut flows = Vec::from(self.marking.map(|table| {
            self.goto(
                table,
                0,
                Match::any(),
                if table == markable { mark } else { self.after_marking },
            )
        }));
        let unmarked = Term::masked(Field::CtMark, 0, 1 << self.answer_mark);
        for family in Family::ALL {
            let tcp = Match::protocol(family, Protocol::Tcp.number());
            let from_client = tcp.clone().with(state(CtState::ESTABLISHED, CtState::REPLY));
            flows.push(self.goto(markable, 200, from_client.with(unmarked), mark));
            let later = tcp.with(Term::masked(Field::TcpFlags, Field::ACK, Field::ACK));
            flows.push(self.goto(markable, 100, later, self.after_marking));
        }
        if clients.iter().any(|client| client.has_domain_rules) {
            // The mark goes in the zone in which policy tracks the connection.
            for Client { zone: pod, .. } in clients {
                let marking = [
                    Action::Mark { zone: Zone::Fixed(pod.zone), bit: self.answer_mark },
                    Action::Resubmit(self.after_marking),
                ];
                flows.push(self.flow(
                    mark,
                    pod.priority + 1,
                    Match::source(pod.address),
                    marking.clone(),
                ));
                flows.push(self.flow(mark, pod.priority, Match::destination(pod.address), marking));
            }
        }
        flows
    }

    fn intercept(&self, clients: &[Client], resolvers: &[IpAddr], rate: u32) -> Vec<Flow> {
        let [intercept, meter] = self.intercepting;
        let mut flows = vec![self.goto(intercept, 0, Match::any(), self.after_intercepting)];
        let tenants = number_tenants(clients);
        // The switch has one short queue for all that it sends to controllers.
        let tags = tenants.values().flat_map(|&tenant| [tenant, tenant | IS_COPY]);
        for (tag, id) in tags.zip(FIRST_METER..) {
            let send = [Action::Meter(Meter::new(id, rate)), Action::Controller(RESOLVER)];
            flows.push(self.flow(meter, 100, Match::any().exact(self.register, tag.into()), send));
        }
        for Client { zone: PodZone { address, .. }, tenant, has_domain_rules } in clients {
            let tag = tenants[tenant.as_str()] | if *has_domain_rules { 0 } else { IS_COPY };
            // A meter drops the packet for all later actions, so the pod's turn is first.
            let mut actions = Vec::from_iter(
                (!has_domain_rules).then_some(Action::Resubmit(self.after_intercepting)),
            );
            actions.extend([Action::set(self.register, tag.into()), Action::Resubmit(meter)]);
            for &resolver in
                resolvers.iter().filter(|resolver| resolver.is_ipv4() == address.is_ipv4())
            {
                let replies = Match::source(resolver)
                    .and(&Match::destination(*address))
                    .with(state(CtState::REPLY, 0));
                for protocol in [Protocol::Udp, Protocol::Tcp] {
                    let answers = replies.clone().exact(Field::IpProto, protocol.number().into());
                    flows.push(self.flow(
                        intercept,
                        100,
                        answers.exact(Field::ports(protocol)[0], 53),
                        actions.clone(),
                    ));
                }
                // The userspace datapath splits a datagram again after conntrack, and hides its ports.
                let fragment = Term::masked(Field::IpFrag, Field::FRAGMENT, Field::FRAGMENT);
                flows.push(self.flow(intercept, 110, replies.with(fragment), actions.clone()));
            }
        }
        flows
    }
}

/// Matches a valid, tracked packet that has these flags and lacks those.
fn state(has: u128, lacks: u128) -> Term {
    let has = has | CtState::TRACKED;
    Term::masked(Field::CtState, has, has | lacks | CtState::INVALID)
}

/// Numbers each tenant by a hash of its name, and settles collisions in sorted order.
fn number_tenants(clients: &[Client]) -> BTreeMap<&str, u32> {
    let names = BTreeSet::from_iter(clients.iter().map(|client| client.tenant.as_str()));
    let mut taken = BTreeSet::new();
    BTreeMap::from_iter(names.into_iter().map(|name| {
        let mut number = xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32 & !IS_COPY;
        while !taken.insert(number) {
            number = (number + 1) & !IS_COPY;
        }
        (name, number)
    }))
}
