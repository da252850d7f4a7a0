//! Picks the endpoint of a new connection to a Service.
//!
//! A select group has the datapath hash the packet, so connections share their megaflows. There is one
//! group for each number of endpoints, which all Services with that many use. `multipath` hashes in
//! ovs-vswitchd, and so costs each connection an upcall. It serves where a group cannot.

use std::ops::Range;

use tenantflow::compile::flow::{Action, Bucket, Field, Group, GroupType, Match, Term};

use crate::agent::pipeline::{Flows, SCRATCH, Table, each_family, next};

/// A group divides the hashes into at most 256 parts, and gives each part to one bucket.
const MAX_PARTS: u16 = 256;
/// With this many parts for each endpoint, none gets over a quarter more than another.
const PARTS: u16 = 4;
const MOST_ENDPOINTS: u16 = MAX_PARTS / PARTS;

const FIRST_GROUP: u32 = 0x7466_0000;
/// The ids of the groups.
pub const GROUPS: Range<u32> = FIRST_GROUP..FIRST_GROUP + MOST_ENDPOINTS as u32 + 1;

/// Loads a number below `choices`, and goes on to [`Table::Endpoint`].
pub(super) fn pick(choices: u16) -> [Action; 2] {
    match choices {
        1 => choose(0),
        2..=MOST_ENDPOINTS => [Action::set(SCRATCH, choices.into()), next(Table::Pick)],
        _ => multipath(choices),
    }
}

/// The groups, and the flows that lead to them.
pub(super) fn tables(flows: &mut Flows) {
    for choices in 2..=MOST_ENDPOINTS {
        let packets = Match::any().exact(SCRATCH, choices.into());
        let id = FIRST_GROUP + u32::from(choices);
        // The switch makes as many parts as the least weight goes into the sum.
        let weights = (1..choices).map(|index| (index, PARTS)).chain([(0, PARTS - 1), (0, 1)]);
        let buckets = weights.map(|(index, weight)| Bucket::new(choose(index)).with_weight(weight));
        let group = Group::new(id, GroupType::Select, Vec::from_iter(buckets));
        flows.0.replace_group(group.expect("a bucket may load a register and resubmit"));
        flows.add(Table::Pick, 100, packets.clone(), [Action::Group(id)]);
        // The datapath would hash a datagram's first fragment by its ports, and the others without.
        let fragment = Term::masked(Field::IpFrag, Field::FRAGMENT, Field::FRAGMENT);
        for (_, ip) in each_family() {
            flows.add(Table::Pick, 200, ip.with(fragment).and(&packets), multipath(choices));
        }
    }
}

fn choose(index: u16) -> [Action; 2] {
    [Action::set(SCRATCH, index.into()), next(Table::Endpoint)]
}

fn multipath(choices: u16) -> [Action; 2] {
    [Action::Multipath { choices, to: SCRATCH.into() }, next(Table::Endpoint)]
}
