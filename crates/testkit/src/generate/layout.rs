//! This module generates layouts for the policy stage, from the default one to the one with the
//! fewest registers. Every layout that it makes is valid.

use tenantflow_cluster::DEFAULT_NETWORK;
use tenantflow_compile::flow::{Field, Meter, Register, Subfield, Term, Zone};
use tenantflow_compile::{Conntrack, Layout, Networks, Passage, Passages};

use super::{Random, SECONDARY_NETWORKS};

/// A valid layout for the stage alone.
pub fn layout(rng: &mut Random) -> Layout {
    let mut layout = Layout::default();
    let mut spare = Register::ALL.to_vec();
    let mut take = |rng: &mut Random| spare.remove(rng.below(spare.len()));
    let bits = |field: Field, offset, bits| Subfield::new(field, offset, bits).expect("it fits");

    // What the host gives the stage to read is in this register, if in any.
    let mut inputs = [Field::Metadata, Field::PktMark, Field::Metadata];
    let registers = rng.below(4);
    if registers > 0 {
        let input = take(rng);
        inputs.iter_mut().filter(|_| rng.one_in(2)).for_each(|field| *field = input.into());
        let (owned, borrowed) = match registers {
            1 => (2, 13),
            2 => (2, Layout::MIN_REGISTERS - 2 + rng.below(3)),
            _ => (4 + rng.below(4), 2 + rng.below(4)),
        };
        layout.owned = (0..owned).map(|_| take(rng)).collect();
        layout.borrowed = (0..borrowed).map(|_| take(rng)).collect();
        if rng.one_in(2) {
            layout.borrowed.insert(input);
        }
    }
    let [zone, origin, network] = inputs;

    layout.conntrack = match rng.below(3) {
        0 => layout.conntrack,
        1 => Conntrack::Stage(Zone::Field(bits(zone, 0, 16))),
        _ => Conntrack::Host,
    };
    layout.host_origin = match rng.below(4) {
        0 => None,
        1 => Some(Term::new(Field::InPort, 2)),
        _ => Some(Term::new(bits(origin, 16, 2), 2)),
    };
    if rng.one_in(2) {
        let names = [DEFAULT_NETWORK].into_iter().chain(SECONDARY_NETWORKS).map(str::to_owned);
        let ids = names.zip(rng.pick(&[[0, 1, 2], [7, 0, 15]])).collect();
        layout.networks = Some(Networks::new(bits(network, 20, 4), ids));
    }

    if rng.one_in(3) {
        // Scattered, and before the entries, so that resubmits go backwards.
        layout.tables = (0..Layout::MIN_TABLES as u8).map(|index| 60 + 2 * index).collect();
        layout.passages = Passages::Both(Passage { entry: 200, accept: 5 });
    }
    if rng.one_in(3) {
        let egress = Passage { entry: 110, accept: rng.pick(&[111, 120]) };
        layout.passages =
            Passages::PerSide { egress, ingress: Passage { entry: 120, accept: 121 } };
    }
    layout.deny = rng.one_in(2).then_some(55);
    layout.answer_mark = rng.one_in(2).then_some(7);
    layout.log = rng.one_in(4).then(Meter::default);
    layout
}
