//! Emits the verdict table, which commits an accepted connection to conntrack and leaves the stage.
//! Only a packet that has the accepted bit is ever committed or sent to the exit for accepted
//! packets.

use tenantflow_cluster::{Family, Protocol, Side};

use super::portless::fold_ports;
use super::{Builder, accept_side, fragment, state};
use crate::flow::{Action, CtState, Field, Match, Zone};
use crate::ovs::encode::Pattern;
use crate::ovs::pipeline::{Table, control};
use crate::{Conntrack, Layout};

impl Layout {
    /// The bit of `ct_mark` that the stage sets on a connection that has one of the node's addresses
    /// as its client, but lacks the mark of host origin. Its replies have no exemption.
    ///
    /// It is 31, or 30 if [`Layout::answer_mark`] has that.
    pub fn forwarded_mark(&self) -> u8 {
        if self.answer_mark == Some(31) { 30 } else { 31 }
    }
}

impl Builder<'_> {
    /// Finishes the flow of an isolation, which has loaded its rule's number.
    pub(super) fn isolation(&mut self) {
        let plan = self.plan;
        let answer = [self.set(control::ISOLATED, 0)];
        // The number is in the server's identity. A hairpin has the same identity at both ends.
        let restore = Action::Move { from: plan.client[0].into(), to: plan.rule.into() };
        for side in Side::ALL {
            let isolated = self.has(control::ISOLATED, control::isolated(side));
            let hairpin = isolated.clone().and(&Pattern::HAIRPIN.matching(&plan.client));
            self.add(
                Table::Verdict,
                510,
                hairpin,
                &[&answer, &[restore.clone(), accept_side(side, plan)]],
            );
            self.add(Table::Verdict, 500, isolated, &[&answer, &[plan.resubmit(Table::Count)]]);
        }
    }

    pub(super) fn verdict(&mut self, direction: usize, exit: u8) {
        let plan = self.plan;
        let layout = &plan.layout;
        let accepted = self.accepted(true).and(&self.in_direction(direction));
        let leave = self.leave(exit);
        self.add(Table::Verdict, 100, accepted.clone(), &[&leave]);

        let new = state(CtState::NEW, true);
        let from_node = self.has(control::FROM_NODE, 1).with(new);
        if let Some(origin) = layout.host_origin {
            // What still has the bit after this, the host has only forwarded.
            let again = [self.set(control::FROM_NODE, 0), plan.resubmit(Table::Verdict)];
            self.add(Table::Verdict, 400, accepted.clone().and(&from_node).with(origin), &[&again]);
        }
        let forwarded = layout.host_origin.map(|_| (from_node, Some(layout.forwarded_mark())));
        let answered = layout.answer_mark.map(|bit| (self.has(control::ANSWERED, 1), Some(bit)));

        let zone = self.kept_zone();
        let keep_zone = [self.keep_zone()];
        let commit = |mark: Option<u8>| {
            [mark.map_or(Action::Commit { zone }, |bit| Action::Mark { zone, bit })]
        };
        let host_tracks = layout.conntrack == Conntrack::Host;
        // Such a host needs the `ct_*` fields back, and this table then has nothing more to commit.
        let settled = [self.set(control::PROVISIONAL, 1), self.set(control::PORTLESS, 0)];
        let retrack = [settled, self.track_afresh(zone, Table::Verdict)].concat();
        let done = if host_tracks { retrack } else { leave.clone() };

        for family in Family::ALL {
            let due =
                accepted.clone().and(&Match::ip(family)).and(&self.has(control::PROVISIONAL, 0));
            if !host_tracks {
                // The tracker reassembles, so a datagram whose first fragment was denied ends here.
                let commit = [Action::Commit { zone: Zone::Field(Field::CtZone.into()) }];
                for kind in [new, fragment(false), fragment(true)] {
                    self.add(Table::Verdict, 200, due.clone().with(kind), &[&commit, &leave]);
                }
            }
            if let Some((matches, mark)) = &forwarded {
                let matches = due.clone().and(matches);
                self.add(Table::Verdict, 210, matches, &[&keep_zone, &commit(*mark), &done]);
            }

            let portless = Match::protocol(family, Protocol::Sctp.number());
            let portless = portless.and(&self.has(control::PORTLESS, 1));
            if host_tracks {
                let matches = accepted.clone().and(&portless);
                self.add(Table::Verdict, 300, matches, &[&keep_zone, &done]);
            }
            let [fold, unfold] = fold_ports(family);
            let kinds = [Some((new.into(), None)), answered.clone(), forwarded.clone()];
            for (priority, (matches, mark)) in (310..).zip(kinds.into_iter().flatten()) {
                let commit = commit(mark);
                let commit_both = [&keep_zone[..], &commit, &fold, &commit, &unfold, &done];
                let matches = due.clone().and(&portless).and(&matches);
                self.add(Table::Verdict, priority, matches, &commit_both);
            }
        }
    }
}
