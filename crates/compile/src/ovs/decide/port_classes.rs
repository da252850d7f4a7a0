//! Loads, in place of the server's port, a port that no rule can tell from it.
//!
//! Copying the port would make a megaflow match all of its bits. A lookup by prefix reads only the
//! bits that tell it from the rules' ports, so the ports of one class share their megaflows. The
//! client's port is never read.
//!
//! # Why it is right
//!
//! Every match of a rule's flow on the port is a prefix, and each is counted here. Prefixes nest or
//! are apart, so the longest that has a port says which others have it. The flow of that prefix loads
//! the lowest port that is in no longer one, which every rule matches exactly if it matches the real
//! port. Where the real port is copied instead, nothing needs showing.

use std::collections::BTreeMap;

use tenantflow_cluster::{Family, Protocol, Side};

use crate::flow::{Action, CtState, Field, Flow, Match, Term};
use crate::ovs::pipeline::{Plan, Table, control};
use crate::ovs::store::Store;

/// The length of the prefix of a block of ports.
const BLOCK: u8 = 6;
/// In a block with more prefixes than this, the port is copied. So the classes take a bounded number
/// of flows and of lookups, whatever the rules are.
const MAX_IN_BLOCK: usize = 16;
/// That of the shortest prefix. It is above the flows that enter the tiers.
const PRIORITY: u16 = 400;
const FRAGMENT_PRIORITY: u16 = 500;

/// They sort with each ahead of those inside it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Prefix {
    first: u16,
    length: u8,
}

impl Prefix {
    const ALL: Self = Self { first: 0, length: 0 };

    fn mask(self) -> u16 {
        !(u32::from(u16::MAX) >> self.length) as u16
    }

    /// The port after its last.
    fn end(self) -> u32 {
        u32::from(self.first | !self.mask()) + 1
    }

    /// The block that it lies strictly inside, or else itself.
    fn group(self) -> Self {
        let length = self.length.min(BLOCK);
        Self { first: self.first & Self { length, ..self }.mask(), length }
    }
}

/// What is loaded for the ports whose longest prefix is this one.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Load {
    Port(u16),
    Copy,
}

/// How many flows match on each prefix, by [group](Prefix::group).
type Uses = BTreeMap<Prefix, BTreeMap<Prefix, usize>>;

#[derive(Default)]
pub(super) struct PortClasses {
    /// By protocol.
    uses: [Uses; 3],
    /// What the store has, once it has any.
    installed: Option<[BTreeMap<Prefix, Load>; 3]>,
    is_stale: [bool; 3],
    /// How many flows match ICMP's type and code, which take the place of the port.
    icmp: usize,
}

impl PortClasses {
    /// Takes note that a flow with this match has come or gone.
    pub fn count(&mut self, matches: &Match, present: bool, plan: &Plan) {
        let Some(&Term { value, mask, .. }) = matches.term(plan.control.into()) else { return };
        let prefix = Prefix { first: value as u16, length: (mask as u16).count_ones() as u8 };
        let code = value >> control::PROTOCOL.0 & ((1 << control::PROTOCOL.1) - 1);
        let protocol = Protocol::ALL.into_iter().find(|&known| control::protocol(known) == code);
        if protocol.is_none() && value >> control::IS_ICMP.0 & 1 == 1 {
            self.icmp = if present { self.icmp + 1 } else { self.icmp - 1 };
        }
        let Some(protocol) = protocol.filter(|_| prefix != Prefix::ALL) else { return };
        let groups = &mut self.uses[protocol as usize];
        let group = groups.entry(prefix.group()).or_default();
        let uses = group.entry(prefix).or_default();
        *uses = if present { *uses + 1 } else { *uses - 1 };
        self.is_stale[protocol as usize] |= *uses == usize::from(present);
        if *uses == 0 && group.remove(&prefix).is_some() && group.is_empty() {
            groups.remove(&prefix.group());
        }
    }

    pub fn has_icmp(&self) -> bool {
        self.icmp > 0
    }

    pub fn flush(&mut self, plan: &Plan, store: &mut Store) {
        let installed = self.installed.get_or_insert_with(|| {
            store.swap([], fixed_flows(plan));
            Default::default()
        });
        for protocol in Protocol::ALL {
            if !std::mem::take(&mut self.is_stale[protocol as usize]) {
                continue;
            }
            let new = loads(&self.uses[protocol as usize]);
            let old = std::mem::replace(&mut installed[protocol as usize], new.clone());
            let lacking = |these: &BTreeMap<Prefix, Load>, others: &BTreeMap<Prefix, Load>| {
                let own = these.iter().filter(|&(prefix, load)| others.get(prefix) != Some(load));
                Vec::from_iter(own.flat_map(|(&prefix, &load)| flows(protocol, prefix, load, plan)))
            };
            store.swap(lacking(&old, &new), lacking(&new, &old));
        }
    }
}

/// What each prefix loads. One that longer ones cover wholly is left out.
fn loads(uses: &Uses) -> BTreeMap<Prefix, Load> {
    let mut prefixes = vec![(Prefix::ALL, false)];
    for (&group, members) in uses {
        if members.len() > MAX_IN_BLOCK {
            prefixes.push((group, true));
        } else {
            prefixes.extend(members.keys().map(|&prefix| (prefix, false)));
        }
    }
    let load = |(index, &(prefix, is_copied)): (usize, &(Prefix, bool))| {
        if is_copied {
            return Some((prefix, Load::Copy));
        }
        let mut port = u32::from(prefix.first);
        for (inner, _) in &prefixes[index + 1..] {
            if u32::from(inner.first) > port || port == prefix.end() {
                break;
            }
            port = port.max(inner.end());
        }
        // The last of the fixed flows loads 0.
        let is_needed = port < prefix.end() && (prefix != Prefix::ALL || port != 0);
        is_needed.then_some((prefix, Load::Port(port as u16)))
    };
    prefixes.iter().enumerate().filter_map(load).collect()
}

/// A protocol's packets in each family and direction, each with the field that has the server's port.
fn directions(protocol: Protocol) -> impl Iterator<Item = (Match, Field)> {
    Family::ALL.into_iter().flat_map(move |family| {
        [false, true].map(|reply| {
            let state =
                Term::masked(Field::CtState, u128::from(reply) * CtState::REPLY, CtState::REPLY);
            let packets = Match::protocol(family, protocol.number()).with(state);
            (packets, Field::ports(protocol)[usize::from(!reply)])
        })
    })
}

fn flows(
    protocol: Protocol,
    prefix: Prefix,
    load: Load,
    plan: &Plan,
) -> impl Iterator<Item = Flow> {
    directions(protocol).map(move |(packets, port)| {
        let packets = packets.with(Term::masked(port, prefix.first.into(), prefix.mask().into()));
        flow(PRIORITY + u16::from(prefix.length), packets, action(load, port, plan), plan)
    })
}

fn fixed_flows(plan: &Plan) -> Vec<Flow> {
    // A match may not see the ports of a first fragment, but a copy does.
    let first_fragments = Protocol::ALL.into_iter().flat_map(directions).map(|(packets, port)| {
        let packets = packets.with(Term::new(Field::IpFrag, Field::FRAGMENT));
        flow(FRAGMENT_PRIORITY, packets, action(Load::Copy, port, plan), plan)
    });
    let rest = flow(PRIORITY - 1, Match::any(), Action::set(plan.control(control::PORT), 0), plan);
    first_fragments.chain([rest]).collect()
}

fn action(load: Load, port: Field, plan: &Plan) -> Action {
    let to = plan.control(control::PORT);
    match load {
        Load::Port(port) => Action::set(to, port.into()),
        Load::Copy => Action::Move { from: port.into(), to },
    }
}

/// A layout need not have a table to spare, so these flows stand above those that enter the tiers.
fn flow(priority: u16, packets: Match, load: Action, plan: &Plan) -> Flow {
    let due = plan.control(control::LOADS_PORT);
    let actions = [load, Action::set(due, 0)];
    plan.flow(Table::Dispatch(Side::Egress), priority, packets.exact(due, 1), actions)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::digest::Digest;

    #[test]
    fn every_port_is_in_the_same_prefixes_as_what_is_loaded_for_it() {
        for seed in 0..40 {
            let random = |index: u64| Digest::default().number(seed).number(index).finish();
            // They crowd at the lowest and highest ports, so that they nest and cover each other.
            let prefixes = Vec::from_iter((0..seed * 2).map(random).map(|bits| {
                let length = 16 - (bits % 16 * (bits >> 4 & 15) / 15) as u8;
                let port = (bits >> 16) as u16 >> (bits >> 8 & 15);
                let port = if bits >> 12 & 3 == 0 { !port } else { port };
                Prefix { first: port & Prefix { first: 0, length }.mask(), length }
            }));
            let mut uses = Uses::new();
            for &prefix in &prefixes {
                uses.entry(prefix.group()).or_default().insert(prefix, 1);
            }
            let mut loaded = vec![0; 1 << 16];
            let mut loads = Vec::from_iter(loads(&uses));
            loads.sort_by_key(|(prefix, _)| prefix.length);
            for (prefix, load) in loads {
                for port in prefix.first..=(prefix.end() - 1) as u16 {
                    loaded[usize::from(port)] = match load {
                        Load::Port(other) => other,
                        Load::Copy => port,
                    };
                }
            }
            for prefix in prefixes {
                let has = |port: u16| port & prefix.mask() == prefix.first;
                let wrong =
                    (0..=u16::MAX).find(|&port| has(port) != has(loaded[usize::from(port)]));
                assert_eq!(wrong, None, "seed {seed}, {prefix:?}");
            }
        }
    }
}
