//! Judges TCP packets of connections that conntrack has lost, or has never seen open.
//!
//! Conntrack calls such a packet new, whichever end sent it. So it passes only if policy allows its
//! connection with either end as the client. It is never committed, since that would fix a guess as
//! the connection's direction.

use tenantflow_cluster::{Family, Protocol};

use super::{Builder, push, state, unfragmented, valid};
use crate::Conntrack;
use crate::flow::{Action, CtState, Field, Match, Term};
use crate::ovs::pipeline::{Table, control};

impl Builder<'_> {
    pub(super) fn midstream(&mut self, direction: usize, family: Family) {
        let plan = self.plan;
        let ip = Match::ip(family).and(&self.in_direction(direction));
        let new = ip.clone().exact(Field::IpProto, Protocol::Tcp.number().into());
        let new = new.with(valid()).with(state(CtState::NEW, true));
        // Conntrack itself refuses what has none of SYN, ACK and RST.
        let kinds = [(Field::ACK, Field::ACK), (Field::RST, Field::ACK | Field::RST)]
            .map(|(flags, mask)| new.clone().with(Term::masked(Field::TcpFlags, flags, mask)));

        // Only a commit would deliver its fragments, and a host that tracks would commit it.
        for kind in &kinds {
            self.add(Table::Admit, 150, kind.clone(), &[&self.refuse()]);
        }
        let Conntrack::Stage(zone) = plan.layout.conntrack else { return };

        // A connection that is older than its pod's own zone is in the layout's, where its ICMP
        // errors must look for it too.
        let invalid = ip.clone().and(&Match::icmp(family)).with(state(CtState::INVALID, true));
        for kind in kinds.into_iter().chain([invalid]) {
            let retrack = self.retrack(direction, Some(zone));
            self.add(Table::Admit, 160, kind.with(unfragmented()), &[&retrack]);
        }
        let retracked = self.has(control::RETRACKED, 1);
        let found = ip.and(&retracked).with(valid()).with(state(CtState::NEW, false));
        self.add(Table::Reorient, 510, found, &[&[plan.resubmit(Table::Admit)]]);

        let both_ways = [plan.resubmit(Table::Orient), plan.resubmit(Table::Reorient)];
        let actions = [&push(&plan.borrowed)[..], &both_ways, &self.finish()];
        self.add(Table::Reorient, 510, new.clone().and(&retracked), &actions);

        // Read the other way, the sender's side is the ingress side, which the other direction judges.
        let ends =
            [[Field::source(family), Field::destination(family)], Field::ports(Protocol::Tcp)];
        let swap = ends.map(|ends| ends.map(Into::into)).map(|[from, to]| {
            [Action::Push(from), Action::Push(to), Action::Pop(from), Action::Pop(to)]
        });
        let other = if self.is_per_side() { 1 - direction } else { direction };
        let judge = [
            self.set(control::DIRECTION, other as u128),
            plan.resubmit(Table::Orient),
            self.set(control::DIRECTION, direction as u128),
            self.set(control::PROVISIONAL, 1),
        ];
        let swap = swap.as_flattened();
        self.add(Table::Reorient, 400, new.and(&self.accepted(true)), &[swap, &judge, swap]);
    }
}
