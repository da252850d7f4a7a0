//! The matches that stand for a rule's subject, peers and services.

use tenantflow_model::{Cidr, IpBlock, OneOf, PortMatch, PortRange, Protocol, Side};

use super::active::Active;
use crate::encode::{Classes, Code, Codes, Tenants};
use crate::flow::{CtState, Field, Match, Register, Term};
use crate::pipeline::{AddressFields, Plan, control};
use crate::rule::Peer;
use crate::select::SelectorId;

/// All that says what the words and the control register mean.
pub(crate) struct Encoding<'a> {
    pub plan: &'a Plan,
    pub codes: &'a Codes,
    pub classes: &'a Classes,
    pub tenants: &'a Tenants,
}

impl Encoding<'_> {
    /// A connection meets the rule when it meets one match of each list.
    pub(super) fn dimensions(&self, active: &Active) -> [Vec<Match>; 3] {
        let subject = self.selector(active.subject, self.plan.subject(active.rule().side));
        [subject, self.peers(active), self.services(active)]
    }

    fn selector(&self, id: SelectorId, word: &[Register]) -> Vec<Match> {
        match self.codes.get(id) {
            Some(Code::Fields(pattern)) => vec![pattern.matching(word)],
            _ => self.classes.patterns(id).map(|pattern| pattern.matching(word)).collect(),
        }
    }

    fn peers(&self, active: &Active) -> Vec<Match> {
        let side = active.rule().side;
        let OneOf::Only(peers) = &active.rule().peers else { return vec![Match::any()] };
        let mut matches = Vec::new();
        for (peer, selector) in peers.iter().zip(&active.peers) {
            let selected = || match *selector {
                Some(id) => self.selector(id, self.plan.peer(side)),
                None => vec![Match::any()],
            };
            match peer {
                Peer::Pods(_) | Peer::Listed(_) => matches.extend(selected()),
                Peer::Tenant { comparison, same, .. } => {
                    let Some(tenant) = self.tenants.matching(comparison, *same, side, self.plan)
                    else {
                        continue;
                    };
                    matches.extend(selected().into_iter().map(|pods| pods.and(&tenant)));
                }
                Peer::Block(block) => {
                    matches.extend(subtract(block).into_iter().flat_map(|cidr| prefix(cidr, side)));
                }
            }
        }
        matches
    }

    fn services(&self, active: &Active) -> Vec<Match> {
        let OneOf::Only(services) = &active.rule().services else { return vec![Match::any()] };
        let mut matches = Vec::new();
        for service in services {
            if let PortMatch::Range(protocol, ports) = *service {
                matches.extend(port_masks(ports).map(|ports| self.ports(protocol, ports)));
            }
        }
        for (servers, protocol, port) in active.resolved_ports() {
            let port = self.ports(protocol, (port, u16::MAX));
            matches.extend(
                self.selector(servers, &self.plan.server).into_iter().map(|m| m.and(&port)),
            );
        }
        matches
    }

    fn ports(&self, protocol: Protocol, (value, mask): (u16, u16)) -> Match {
        let [value, mask] = [value, mask].map(|bits| u128::from(bits) << control::PORT.0);
        Match::from(Term::masked(self.plan.control, value, mask))
            .exact(self.plan.control(control::PROTOCOL), control::protocol(protocol))
    }
}

/// A peer's prefix is matched in the header, where it unwildcards no more bits than it must.
fn prefix(cidr: Cidr, side: Side) -> Vec<Match> {
    let (ip, fields) = (Match::ip(cidr.family()), AddressFields::of(cidr.family()));
    if cidr.length() == 0 {
        return vec![ip];
    }
    let in_direction = |reply: bool| {
        let field =
            if reply == (side == Side::Egress) { fields.source } else { fields.destination };
        let state =
            Term::masked(Field::CtState, u128::from(reply) * CtState::REPLY, CtState::REPLY);
        ip.clone().with(state).with(Term::prefix(field, cidr))
    };
    vec![in_direction(false), in_direction(true)]
}

/// The fewest prefixes that cover a block.
fn subtract(block: &IpBlock) -> Vec<Cidr> {
    let (mut kept, mut open) = (Vec::new(), vec![(block.cidr, block.except.clone())]);
    while let Some((cidr, mut holes)) = open.pop() {
        if holes.iter().any(|hole| hole.contains(cidr)) {
            continue;
        }
        holes.retain(|&hole| cidr.contains(hole));
        if holes.is_empty() {
            kept.push(cidr);
            continue;
        }
        // A hole lies strictly inside, so there are halves.
        let halves = [cidr.first(), cidr.last()].map(|end| Cidr::new(end, cidr.length() + 1));
        open.extend(halves.into_iter().flatten().map(|half| (half, holes.clone())));
    }
    kept
}

/// The fewest (value, mask) prefixes that cover a range.
fn port_masks(ports: PortRange) -> impl Iterator<Item = (u16, u16)> {
    let (mut next, end) = (u32::from(ports.first()), u32::from(ports.last()) + 1);
    std::iter::from_fn(move || {
        let size = 1 << (end - next).checked_ilog2()?.min(next.trailing_zeros());
        next += size;
        Some(((next - size) as u16, !(size - 1) as u16))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_masks_cover_exactly_their_range() {
        for (first, last) in [(0, 65535), (1, 65535), (80, 80), (1000, 1999), (65535, 65535)] {
            let masks: Vec<_> = port_masks(PortRange::new(first, last).unwrap()).collect();
            for port in 0..=u16::MAX {
                let hits = masks.iter().filter(|&&(value, mask)| port & mask == value).count();
                assert_eq!(hits, usize::from((first..=last).contains(&port)), "{port}");
            }
        }
    }

    #[test]
    fn subtraction_ignores_holes_elsewhere_and_empties_a_covered_block() {
        let left = |except: &[&str]| {
            let except = except.iter().map(|cidr| cidr.parse().unwrap()).collect();
            let mut left = subtract(&IpBlock { cidr: "10.0.0.0/8".parse().unwrap(), except });
            left.sort();
            left.iter().map(Cidr::to_string).collect::<Vec<_>>()
        };
        assert_eq!(left(&["10.64.0.0/10", "11.0.0.0/8", "::/0"]), ["10.0.0.0/10", "10.128.0.0/9"]);
        assert!(left(&["0.0.0.0/0"]).is_empty());
    }
}
