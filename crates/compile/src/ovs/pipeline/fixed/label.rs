//! Judges a client's ICMP errors on the kernel's datapath.
//!
//! An error towards a server is related, but neither new, established nor a reply. In an upcall from
//! the kernel, ovs-vswitchd loses the original tuple of such a packet, so the flows see no connection
//! to judge. The only such error that a pod has cause to send is about a UDP reply. So a UDP
//! connection keeps its server's port in `ct_label`, and a local pod's error is judged as a packet
//! from that pod to that port.

use tenantflow_cluster::{Family, Protocol};

use super::{Builder, Packets, state, unfragmented};
use crate::Conntrack;
use crate::flow::{Action, CtState, Field, Match, Subfield, Zone};
use crate::ovs::encode::Pattern;
use crate::ovs::pipeline::{Table, control};

/// The top bits of `ct_label` hold the port, and above it a bit that says so.
const LABEL: u8 = 111;

impl Builder<'_> {
    pub(super) fn label(&mut self, direction: usize, family: Family) {
        let plan = self.plan;
        if plan.layout.conntrack == Conntrack::Host {
            return;
        }
        let port_bits = control::PORT.1;
        let bits = control::PORT.1 + control::LABELLED.1;
        let label = Action::Label {
            zone: Zone::Field(Field::CtZone.into()),
            from: plan.control((0, bits)),
            to: Subfield::trusted(Field::CtLabel, LABEL, bits),
        };
        let udp = Match::protocol(family, Protocol::Udp.number()).with(unfragmented());
        let new = udp.with(state(CtState::NEW, true)).and(&self.in_direction(direction));
        let due = new.and(&self.accepted(true)).and(&self.has(control::PROVISIONAL, 0));
        let leave = self.leave(plan.layout.entry_points()[direction].accept);
        // The port that the rules have seen may stand for others, and changes with the rules.
        let port = Action::Move { from: Field::UdpDst.into(), to: plan.control(control::PORT) };
        self.add(
            Table::Verdict,
            205,
            due,
            &[&[port, self.set(control::LABELLED, 1), label], &leave],
        );

        let code = control::protocol(Protocol::Udp);
        let errors = Match::icmp(family).with(state(CtState::RELATED, true));
        let errors = errors.with(state(CtState::REPLY, false)).and(&self.in_direction(direction));
        let labelled = errors
            // The switch cannot report a match on `ct_nw_proto=0`.
            .exact(Field::tracked_ends(family)[1], 0)
            .exact(Subfield::trusted(Field::CtLabel, LABEL + port_bits, 1), 1)
            .and(&Pattern::LOCAL.matching(&plan.server));
        let from = Subfield::trusted(Field::CtLabel, LABEL, port_bits);
        let load = Action::Move { from, to: plan.control(control::PORT) };
        let judge = self.judge(Packets { direction, family, reply: false }, code, &[load]);
        self.add(Table::Reorient, 310, labelled, &[&judge]);
    }
}
