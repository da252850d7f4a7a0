//! Loads the type and code of the message that opened an ICMP exchange, where other protocols have
//! the server's port.
//!
//! These flows are there only while a rule names ICMP. Requests and echo replies are read from the
//! header, because a megaflow that matches conntrack's original tuple cannot be offloaded.

use tenantflow_cluster::{Family, Icmp};

use super::{Builder, Packets, copy_tracked, state, unfragmented, valid};
use crate::flow::{Action, CtState, Field, Match, Subfield};
use crate::ovs::pipeline::{Table, control};

impl Builder<'_> {
    pub(super) fn icmp(&mut self, direction: usize, family: Family) {
        let plan = self.plan;
        let packets = Match::icmp(family).and(&self.in_direction(direction));
        let oriented = |reply| packets.clone().with(state(CtState::REPLY, reply));
        let copy = |from: Field, to: control::Bits| {
            copy_tracked(Subfield::trusted(from, 0, to.1), plan.control(to))
        };
        let [r#type, code] = Field::icmp(family);
        let (echo, echo_reply) = Icmp::exchanges(family)[0];

        let from_header = [copy(r#type, control::ICMP_TYPE), copy(code, control::ICMP_CODE)];
        let from_tuple =
            [copy(Field::CtTpSrc, control::ICMP_TYPE), copy(Field::CtTpDst, control::ICMP_CODE)];
        let of_echo = [self.set(control::ICMP_TYPE, control::icmp_type(echo))];
        let of_echo = [&of_echo[..], &from_header[1]].concat();
        let judge = |builder: &Self, reply, load: &[Action]| {
            let load = [&[builder.set(control::IS_ICMP, 1)], load].concat();
            builder.judge(Packets { direction, family, reply }, 0, &load)
        };

        // A match may not see the type of a first fragment.
        let echo_replies = oriented(true).with(unfragmented()).exact(r#type, echo_reply.into());
        for (priority, matches, reply, load) in [
            (200, oriented(false), false, from_header.as_flattened()),
            (210, echo_replies, true, &of_echo),
            (200, oriented(true).with(valid()), true, from_tuple.as_flattened()),
        ] {
            self.add(Table::Orient, priority, matches, &[&judge(self, reply, load)]);
        }
        for reply in [false, true] {
            let [substitute, restore] = super::with_tracked_ends(family, reply);
            let errors = oriented(reply).with(state(CtState::RELATED, true));
            let errors = errors.exact(Field::CtIpProto, Icmp::protocol_number(family).into());
            let judge = judge(self, reply, from_tuple.as_flattened());
            self.add(Table::Reorient, 200, errors, &[&substitute, &judge, &restore]);
        }
    }
}
