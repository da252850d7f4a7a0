//! Judges SCTP on the userspace datapath before Open vSwitch 3.2, whose conntrack ignores its ports.
//!
//! One entry there stands for all associations between two addresses, so it cannot say which way one
//! of them runs. The stage therefore keeps a second entry for each association, under addresses
//! that have the ports folded into them. A packet is a reply only if the first entry exists and
//! the second says so. Other trackers never report the port 0, so none of this runs for them.

use tenantflow_cluster::{Family, Protocol};

use super::{Builder, fragment, pop, push, state, unfragmented, valid};
use crate::flow::{Action, CtState, Field, Match, Subfield};
use crate::ovs::pipeline::{Table, control};

/// The actions that fold each port into its address, and those that undo that.
///
/// An address loses its top 16 bits to its lowest 16, and those to the port. Were the port only
/// written over some bits, a sender could pick one that changes nothing.
pub(super) fn fold_ports(family: Family) -> [Vec<Action>; 2] {
    let addresses = [Field::source(family), Field::destination(family)];
    let fold =
        addresses.into_iter().zip(Field::ports(Protocol::Sctp)).flat_map(|(address, port)| {
            let [low, top] =
                [0, family.bits() - 16].map(|offset| Subfield::trusted(address, offset, 16));
            [
                Action::Push(address.into()),
                Action::Move { from: low, to: top },
                Action::Move { from: port.into(), to: low },
            ]
        });
    let unfold = addresses.into_iter().rev().map(|address| Action::Pop(address.into()));
    [fold.collect(), unfold.collect()]
}

impl Builder<'_> {
    pub(super) fn portless(&mut self, direction: usize, family: Family) {
        let plan = self.plan;
        let sctp =
            Match::protocol(family, Protocol::Sctp.number()).and(&self.in_direction(direction));
        let tracked = sctp.clone().with(valid());
        let portless = tracked.clone().exact(Field::CtIpProto, Protocol::Sctp.number().into());
        let portless = portless.exact(Field::CtTpDst, 0);

        // In the admit table, a match on `ct_nw_proto` would keep every megaflow from being offloaded.
        let ask = [self.reset_control(direction, 0), plan.resubmit(Table::Reorient)];
        self.add(Table::Admit, 150, tracked.clone(), &[&ask]);
        let ordinary = [&push(&plan.borrowed)[..], &[plan.resubmit(Table::Orient)], &self.finish()];
        self.add(Table::Reorient, 410, tracked, &ordinary);

        // The host sets its mark under the real addresses, and the commit copies it from there.
        let mark = plan.layout.answer_mark.map(|bit| Subfield::trusted(Field::CtMark, bit, 1));
        let save_mark = Vec::from_iter(mark.map(Action::Push));
        let mut judge = push(&plan.borrowed);
        judge.push(plan.resubmit(Table::Orient));
        let (from, to) = (plan.control(control::ACCEPTED), plan.control(control::PORTLESS));
        judge.push(Action::Move { from, to });
        judge.extend(pop(&plan.borrowed));
        judge.extend(mark.map(|_| Action::Pop(plan.control(control::ANSWERED))));
        judge.push(plan.resubmit(Table::Verdict));

        let whole = portless.clone().with(unfragmented());
        let first = whole.clone().with(state(CtState::NEW, true));
        self.add(Table::Reorient, 430, first, &[&save_mark, &judge]);

        let [fold, unfold] = fold_ports(family);
        let retrack = self.retrack(direction, None);
        self.add(Table::Reorient, 420, whole, &[&save_mark, &fold, &retrack]);
        let retracked = sctp.and(&self.has(control::RETRACKED, 1));
        self.add(Table::Reorient, 530, retracked.clone().with(valid()), &[&unfold, &judge]);
        let drop_mark = Vec::from_iter(mark.map(|_| Action::Pop(plan.control(control::ANSWERED))));
        self.add(Table::Reorient, 520, retracked, &[&unfold, &drop_mark, &self.refuse()]);

        // Later fragments have no ports to fold, so conntrack could not reassemble the packet. What
        // is not taken for a reply is judged as its association's first, which is safe.
        let unproven = portless.with(fragment(false)).with(state(CtState::REPLY, true));
        self.add(Table::Reorient, 420, unproven, &[&self.refuse()]);
    }
}
