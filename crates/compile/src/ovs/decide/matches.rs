//! Lists the matches that stand for a rule's subject, peers and services. A connection meets the
//! rule when it meets one match of each list. An empty list matches nothing, and "anyone" is a list
//! of one match that asks for nothing.

use tenantflow_cluster::{Cidr, Icmp, IcmpMatch, OneOf, PortMatch, Protocol, Side, Tier};

use super::active::{Active, List, Users};
use super::product::normalize;
use super::repeated::Repeated;
use crate::flow::{CtState, Field, Match, Register, Term};
use crate::ovs::encode::{Classes, Code, Codes, Tenants};
use crate::ovs::pipeline::{Plan, control};
use crate::rules::rule::Peer;
use crate::rules::select::{Selection, SelectorId};
use crate::util::prefix::{join_ranges, port_masks, subtract};

/// All that says what the identities and the control register mean.
pub(crate) struct Encoding<'a> {
    pub plan: &'a Plan,
    pub selection: &'a Selection,
    pub codes: &'a Codes,
    pub classes: &'a Classes,
    pub tenants: &'a Tenants,
}

/// What the active rules' lists hold.
pub(super) struct Lists<'a> {
    pub encoding: &'a Encoding<'a>,
    pub users: &'a Users,
}

impl Lists<'_> {
    /// Whether any list can have more than one match.
    pub fn may_be_long(&self) -> bool {
        self.encoding.codes.has_classes() || !self.users.ports.is_empty()
    }

    pub fn digest(&self, list: List) -> (u64, u8) {
        match list {
            List::Subject(id) => (self.encoding.selection.digest(id), 0),
            List::Peer(id) => (self.encoding.selection.digest(id), 1),
            List::Port(id) => (self.users.ports.digest(id), 2),
        }
    }

    pub fn len(&self, list: List) -> usize {
        let of_selector = |id| match self.encoding.codes.get(id) {
            Some(Code::Fields(_)) => 1,
            Some(Code::Classes) | None => self.encoding.classes.count(id),
        };
        match list {
            List::Subject(id) | List::Peer(id) => of_selector(id),
            List::Port(id) => self.users.ports.resolved(id).map(|(id, ..)| of_selector(id)).sum(),
        }
    }

    pub fn matches(&self, list: List, side: Side) -> Vec<Match> {
        let encoding = self.encoding;
        match list {
            List::Subject(id) => encoding.selector(id, encoding.plan.subject(side)),
            List::Peer(id) => encoding.selector(id, encoding.plan.peer(side)),
            List::Port(id) => {
                let on_servers = |(servers, protocol, port)| {
                    let port = encoding.ports(protocol, (port, u16::MAX));
                    let servers = encoding.selector(servers, &encoding.plan.server);
                    servers.into_iter().map(move |server| server.and(&port))
                };
                self.users.ports.resolved(id).flat_map(on_servers).collect()
            }
        }
    }

    /// The packets whose subject is in a namespace, if one match tells.
    pub fn own_pods(&self, namespace: SelectorId, side: Side) -> Option<Match> {
        match self.encoding.codes.get(namespace)? {
            Code::Fields(pattern) => Some(pattern.matching(self.encoding.plan.subject(side))),
            Code::Classes => None,
        }
    }

    /// A connection meets the rule when it meets one match of each dimension.
    pub fn dimensions(&self, active: &Active, repeated: &Repeated) -> [Vec<Match>; 3] {
        let encoding = self.encoding;
        let rule = active.rule();
        let matches = |list| match repeated.flag(active, list, self) {
            Some(flag) => vec![flag],
            None => self.matches(list, rule.side),
        };
        let mut subject = matches(List::Subject(active.subject));
        if active.policy.audits {
            let bits = if rule.tier == Tier::Admin { control::AUDIT } else { control::AUDITED };
            let undecided = Match::any().exact(encoding.plan.control(bits), 0);
            subject = subject.into_iter().map(|pods| pods.and(&undecided)).collect();
        }
        [subject, encoding.peers(active, matches), encoding.services(active, matches)]
            .map(normalize)
    }
}

impl Encoding<'_> {
    fn selector(&self, id: SelectorId, identity: &[Register]) -> Vec<Match> {
        match self.codes.get(id) {
            Some(Code::Fields(pattern)) => vec![pattern.matching(identity)],
            Some(Code::Classes) | None => {
                self.classes.patterns(id).map(|pattern| pattern.matching(identity)).collect()
            }
        }
    }

    fn peers(&self, active: &Active, listed: impl Fn(List) -> Vec<Match>) -> Vec<Match> {
        let side = active.rule().side;
        let OneOf::Only(peers) = &active.rule().peers else { return vec![Match::any()] };
        let mut matches = Vec::new();
        for (peer, selector) in peers.iter().zip(&active.peers) {
            let selected = || match *selector {
                Some(id) => listed(List::Peer(id)),
                None => vec![Match::any()],
            };
            match peer {
                Peer::Pods(_) | Peer::Listed(_) => matches.extend(selected()),
                Peer::Tenant { comparison, same, .. } => {
                    if let Some(tenant) = self.tenants.matching(comparison, *same, side, self.plan)
                    {
                        matches.extend(selected().into_iter().map(|pods| pods.and(&tenant)));
                    }
                }
                Peer::Block(block) => {
                    let prefixes = subtract([block.cidr], block.except.iter().copied());
                    matches.extend(prefixes.into_iter().flat_map(|cidr| prefix(cidr, side)));
                }
            }
        }
        matches
    }

    fn services(&self, active: &Active, listed: impl Fn(List) -> Vec<Match>) -> Vec<Match> {
        let OneOf::Only(services) = &active.rule().services else { return vec![Match::any()] };
        let (mut ranges, mut matches) = (Vec::new(), Vec::new());
        for service in services {
            match *service {
                PortMatch::Range(protocol, ports) => ranges.push((protocol, ports)),
                PortMatch::Icmp(messages) => matches.extend(self.icmp(messages)),
                // These are resolved in `active.named`.
                PortMatch::Named(..) => {}
            }
        }
        for (protocol, ports) in join_ranges(ranges) {
            matches.extend(port_masks(ports).map(|ports| self.ports(protocol, ports)));
        }
        matches.extend(active.named.iter().flat_map(|&id| listed(List::Port(id))));
        matches
    }

    /// `None` for a type that opens no exchange.
    fn icmp(&self, messages: IcmpMatch) -> Option<Match> {
        let (family, [r#type, code]) = (messages.family(), messages.type_and_code());
        let parts = [
            (control::PROTOCOL, Some(0)),
            (control::IS_ICMP, Some(1)),
            (control::ICMP_TYPE, r#type.map(control::icmp_type)),
            (control::ICMP_CODE, code.map(u128::from)),
        ];
        let terms = parts
            .into_iter()
            .filter_map(|(bits, value)| Some(Term::new(self.plan.control(bits), value?)));
        let opens = r#type.is_none_or(|r#type| Icmp::request_types(family).contains(&r#type));
        opens.then(|| terms.fold(Match::ip(family), Match::with))
    }

    fn ports(&self, protocol: Protocol, (value, mask): (u16, u16)) -> Match {
        let [value, mask] = [value, mask].map(|bits| u128::from(bits) << control::PORT.0);
        Match::from(Term::masked(self.plan.control, value, mask))
            .exact(self.plan.control(control::PROTOCOL), control::protocol(protocol))
    }
}

/// A peer's prefix is matched in the header, where it unwildcards no more bits than it must.
fn prefix(cidr: Cidr, side: Side) -> Vec<Match> {
    if cidr.length() == 0 {
        return vec![Match::ip(cidr.family())];
    }
    let in_direction = |reply: bool| {
        let peer_sends = reply == (side == Side::Egress);
        let peer = if peer_sends { Match::source(cidr) } else { Match::destination(cidr) };
        peer.with(Term::masked(Field::CtState, u128::from(reply) * CtState::REPLY, CtState::REPLY))
    };
    vec![in_direction(false), in_direction(true)]
}
