//! Commits, in the zones for Services, the connections that no Service translates.
//!
//! Otherwise a later translation could give a Service's connection the same addresses and ports. If
//! one has them already, this connection's source port moves. `nat(src)` does both.
//!
//! But the userspace conntrack of an old Open vSwitch keeps a second entry for each `nat`. If nothing
//! was translated, it mistakes that for the first once that has ended, and ovs-vswitchd aborts. There
//! a first packet is looked up as its own reply would be, and has `nat` only if that finds an entry.
//! This reads the client's port, so each such connection costs upcalls.

use tenantflow::compile::flow::{Action, CtState, Field, Match, Nat, Term, Zone};
use tenantflow::model::{Cidr, Protocol};

use super::builder::{Flows, each_family, next, tracked, translate};
use super::frame::Pipeline;
use super::layout::{COMMITTED, Table, receiver_zone, sender_zone};

/// The first release that keeps one entry for each connection.
const SOUND_NAT: [u32; 2] = [3, 3];

/// Whether the userspace conntrack of a version such as `3.1.0` may commit with a `nat` that changes nothing.
pub fn has_sound_nat(version: &str) -> bool {
    version.split('.').map_while(|number| number.parse::<u32>().ok()).ge(SOUND_NAT)
}

impl Pipeline {
    /// Commits a connection in its sender's zone, or undoes that one's move, and goes on to `Route`.
    pub fn commit_for_sender(&self) -> Action {
        let zone = Zone::Field(sender_zone());
        match self.has_sound_nat {
            true => translate(zone, Nat::Commit, Table::Route),
            false => translate(zone, Nat::Known, Table::Untranslated),
        }
    }

    /// Undoes any translation in its receiver's zone, or commits it there, and goes on to `FromHost`.
    pub(super) fn commit_for_receiver(&self) -> Action {
        let nat = if self.has_sound_nat { Nat::Commit } else { Nat::Known };
        translate(Zone::Field(receiver_zone()), nat, Table::FromHost)
    }

    /// Such a switch drops a packet after six recirculations. The way to a floating address and back
    /// to the same node takes all of them, so there is none left for the lookup.
    pub fn commit_unchecked(&self, flows: &mut Flows, destinations: &[Cidr]) {
        for &destination in destinations.iter().filter(|_| !self.has_sound_nat) {
            let first = uncommitted().and(&Match::destination(destination));
            flows.add(Table::Untranslated, 150, first, commit());
        }
    }

    pub(super) fn commit_without_nat(&self, flows: &mut Flows) {
        if self.has_sound_nat {
            return;
        }
        let zone = Zone::Field(sender_zone());
        let look_up = [Action::Untrack, Action::Track { zone, table: Table::Collision as u8 }];
        flows.on_miss(Table::Untranslated, Table::Route);
        for (family, ip) in each_family() {
            let first = uncommitted().and(&ip);
            flows.add(Table::Untranslated, 50, first.clone(), commit());
            // What comes to a pod cannot collide: it would have been taken for a reply.
            let received = Action::Mark { zone: Zone::Field(receiver_zone()), bit: COMMITTED };
            flows.add(Table::FromHost, 50, first.clone(), [received, next(Table::Dns)]);

            for protocol in [Protocol::Tcp, Protocol::Udp] {
                let ends =
                    [[Field::source(family), Field::destination(family)], Field::ports(protocol)];
                let swap = ends.map(|ends| ends.map(Into::into)).map(|[from, to]| {
                    [Action::Push(from), Action::Push(to), Action::Pop(from), Action::Pop(to)]
                });
                let swap = swap.as_flattened();
                let packets = Match::protocol(family, protocol.number());
                let whole = packets.clone().and(&first).exact(Field::IpFrag, 0);
                flows.add(Table::Untranslated, 100, whole, [swap, &look_up].concat());
                let free = [swap, &commit()].concat();
                flows.add(Table::Collision, 100, packets.clone().with(tracked(CtState::NEW)), free);
                let moved = [Action::Untrack, translate(zone, Nat::Commit, Table::Route)];
                flows.add(Table::Collision, 50, packets, [swap, &moved].concat());
            }
        }
    }
}

/// Matches a first packet that conntrack has no entry for. A connection is new until it has a reply.
fn uncommitted() -> Match {
    Match::from(tracked(CtState::NEW))
        .with(Term::masked(Field::CtState, 0, CtState::SRC_NAT | CtState::DST_NAT))
        .with(Term::masked(Field::CtMark, 0, 1 << COMMITTED))
}

fn commit() -> [Action; 2] {
    [Action::Mark { zone: Zone::Field(sender_zone()), bit: COMMITTED }, next(Table::Route)]
}
