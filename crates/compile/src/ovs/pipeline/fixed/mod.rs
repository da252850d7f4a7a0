//! Emits the stage's fixed flows, which take a packet from its entry through conntrack and the
//! lookups to the tiers, and from there to its exit.
//!
//! Every packet is judged, as its connection's client and server and not as its own source and
//! destination. So a change of policy cuts an open connection at its next packet.
//!
//! Tables are called and not jumped to: the tiers set a verdict and return. So whatever a flow
//! saves on the stack, that same flow restores, and a packet that falls out of any table is denied.
//! `direction` is the entry point that a packet came by: 0 for egress and 1 for ingress, or always
//! 0 where one entry serves both.

mod icmp;
mod label;
mod midstream;
mod portless;
mod verdict;

use std::slice::from_ref;

use std::collections::BTreeSet;

use tenantflow_cluster::{Family, Protocol, Side};

use super::{Chain, Plan, Table, control};
use crate::flow::{Action, CtState, Field, Flow, Match, Register, Subfield, Term, Zone};
use crate::ovs::encode::Pattern;
use crate::ovs::port_security::NEIGHBOR_DISCOVERY;
use crate::ovs::store::Store;
use crate::{Conntrack, Passages};

/// The priority in the entry table of what is not tracked. The flows that track some packets in
/// another zone than the layout's have those from 101 to 60,000.
const UNTRACKED: u16 = 61_000;

/// In a Namespace table, below the isolation that is enforced and above that which only audits.
pub(crate) const HAIRPIN_PRIORITY: u16 = 75;

/// All that the fixed flows depend on, besides the plan.
#[derive(PartialEq)]
struct Inputs {
    /// The numbers of the tables that have rules.
    occupied: BTreeSet<u8>,
    /// The steps of the compare table that rules need.
    steps: Vec<u8>,
    /// Whether a rule names ICMP.
    has_icmp: bool,
}

/// What the fixed flows in the store were made from, once there are any.
#[derive(Default)]
pub(crate) struct FixedFlows(Option<Inputs>);

impl FixedFlows {
    pub fn emit(
        &mut self,
        occupied: BTreeSet<u8>,
        steps: Vec<u8>,
        has_icmp: bool,
        plan: &Plan,
        store: &mut Store,
    ) {
        let _span = tracing::debug_span!("emit_fixed").entered();
        let new = Inputs { occupied, steps, has_icmp };
        if self.0.as_ref() != Some(&new) {
            store.swap(self.0.iter().flat_map(|old| old.flows(plan)), new.flows(plan));
            self.0 = Some(new);
        }
    }
}

impl Inputs {
    fn flows(&self, plan: &Plan) -> Vec<Flow> {
        let mut builder = Builder { inputs: self, plan, flows: Vec::new() };
        for (direction, ends) in plan.layout.entry_points().into_iter().enumerate() {
            builder.entry(direction, ends.accept);
            builder.verdict(direction, ends.accept);
            for family in Family::ALL {
                builder.admit(direction, family);
                builder.midstream(direction, family);
                builder.portless(direction, family);
                builder.label(direction, family);
                if self.has_icmp {
                    builder.icmp(direction, family);
                }
                for reply in [false, true] {
                    builder.orient(Packets { direction, family, reply });
                }
            }
        }
        builder.refusals();
        builder.isolation();
        builder.dispatch();
        builder.flows
    }
}

/// Ends a side's tiers in favour of the packet.
pub(crate) fn accept_side(side: Side, plan: &Plan) -> Action {
    match side {
        Side::Egress => plan.resubmit(Table::Dispatch(Side::Ingress)),
        Side::Ingress => Action::set(plan.control(control::ACCEPTED), 1),
    }
}

fn state(flag: u128, set: bool) -> Term {
    Term::masked(Field::CtState, if set { flag } else { 0 }, flag)
}

fn valid() -> Term {
    Term::masked(Field::CtState, CtState::TRACKED, CtState::TRACKED | CtState::INVALID)
}

/// A datagram's first fragment, or a later one. `ovs-ofctl diff-flows` 3.1 misreads `ip_frag=yes`.
fn fragment(later: bool) -> Term {
    Term::new(Field::IpFrag, Field::FRAGMENT | if later { Field::LATER_FRAGMENT } else { 0 })
}

fn unfragmented() -> Term {
    Term::new(Field::IpFrag, 0)
}

fn clear(registers: impl IntoIterator<Item = Register>) -> Vec<Action> {
    registers.into_iter().map(|register| Action::set(register, 0)).collect()
}

fn push(registers: &[Register]) -> Vec<Action> {
    registers.iter().map(|&register| Action::Push(register.into())).collect()
}

fn pop(registers: &[Register]) -> Vec<Action> {
    registers.iter().rev().map(|&register| Action::Pop(register.into())).collect()
}

/// Copies a `ct_*` field. `move` would skip it in silence for an error towards the server, which is
/// related but neither new, established nor a reply.
fn copy_tracked(from: impl Into<Subfield>, to: impl Into<Subfield>) -> [Action; 2] {
    [Action::Push(from.into()), Action::Pop(to.into())]
}

/// An ICMP error is judged with its connection's addresses in place of its own. These are the actions
/// that put them there, and those that undo that.
fn with_tracked_ends(family: Family, reply: bool) -> [Vec<Action>; 2] {
    let [source, destination] = [Field::source(family), Field::destination(family)];
    let [from, to] = [reply, !reply].map(|server| Field::tracked_ends(family)[usize::from(server)]);
    let save = [source, destination].map(|field| Action::Push(field.into()));
    let restore = [destination, source].map(|field| Action::Pop(field.into()));
    [[save, copy_tracked(from, source), copy_tracked(to, destination)].concat(), restore.into()]
}

#[derive(Clone, Copy)]
struct Packets {
    direction: usize,
    family: Family,
    reply: bool,
}

struct Builder<'a> {
    inputs: &'a Inputs,
    plan: &'a Plan,
    flows: Vec<Flow>,
}

impl Builder<'_> {
    fn add(&mut self, table: Table, priority: u16, matches: Match, actions: &[&[Action]]) {
        self.flows.push(self.plan.flow(table, priority, matches, actions.concat()));
    }

    fn is_per_side(&self) -> bool {
        matches!(self.plan.layout.passages, Passages::PerSide { .. })
    }

    fn in_direction(&self, direction: usize) -> Match {
        let marked = Match::any().exact(self.plan.control(control::DIRECTION), direction as u128);
        if self.is_per_side() { marked } else { Match::any() }
    }

    /// Sets the whole control register: the direction, `bits` and nothing else.
    fn reset_control(&self, direction: usize, bits: u128) -> Action {
        Action::set(self.plan.control, (direction as u128) << control::DIRECTION.0 | bits)
    }

    fn leave(&self, exit: u8) -> Vec<Action> {
        [clear(self.plan.layout.owned.iter().copied()), vec![Action::Resubmit(exit)]].concat()
    }

    /// Denies a packet in no rule's name.
    fn refuse(&self) -> Vec<Action> {
        self.plan.layout.deny.map_or(Vec::new(), |exit| self.leave(exit))
    }

    /// Gives the borrowed registers back, and acts on the verdict.
    fn finish(&self) -> Vec<Action> {
        [pop(&self.plan.borrowed), vec![self.plan.resubmit(Table::Verdict)]].concat()
    }

    fn has(&self, bits: control::Bits, value: u128) -> Match {
        Match::any().exact(self.plan.control(bits), value)
    }

    fn set(&self, bits: control::Bits, value: u128) -> Action {
        Action::set(self.plan.control(bits), value)
    }

    /// Sends the packet through conntrack once more, in this zone or else the same, and then to the
    /// table that expects that.
    fn retrack(&self, direction: usize, zone: Option<Zone>) -> Vec<Action> {
        let mut actions = vec![self.reset_control(direction, 1 << control::RETRACKED.0)];
        actions.extend(zone.is_none().then(|| self.keep_zone()));
        actions.extend(self.track_afresh(zone.unwrap_or(self.kept_zone()), Table::Reorient));
        actions
    }

    /// Within a zone, the userspace tracker would add its flags to those of the last lookup.
    fn track_afresh(&self, zone: Zone, table: Table) -> [Action; 2] {
        [Action::Untrack, Action::Track { zone, table: self.plan.number(table) }]
    }

    fn keep_zone(&self) -> Action {
        Action::Move { from: Field::CtZone.into(), to: self.plan.control(control::ZONE) }
    }

    fn kept_zone(&self) -> Zone {
        Zone::Field(self.plan.control(control::ZONE))
    }

    fn accepted(&self, accepted: bool) -> Match {
        self.has(control::ACCEPTED, accepted.into())
    }

    fn entry(&mut self, direction: usize, exit: u8) {
        let plan = self.plan;
        let table = Table::Entry(direction);
        let leave = self.leave(exit);
        self.add(table, UNTRACKED, Match::arp(), &[&leave]);
        for packets in NEIGHBOR_DISCOVERY.map(Match::neighbor_discovery) {
            self.add(table, UNTRACKED, packets.with(unfragmented()), &[&leave]);
        }
        let track = match plan.layout.conntrack {
            Conntrack::Stage(zone) => Action::Track { zone, table: plan.number(Table::Admit) },
            Conntrack::Host => plan.resubmit(Table::Admit),
        };
        let mark = Vec::from_iter(self.is_per_side().then(|| self.reset_control(direction, 0)));
        for family in Family::ALL {
            self.add(table, 100, Match::ip(family), &[&mark, from_ref(&track)]);
        }
    }

    fn admit(&mut self, direction: usize, family: Family) {
        let plan = self.plan;
        let tracked = Match::ip(family).with(valid()).and(&self.in_direction(direction));
        let save = push(&plan.borrowed);
        let finish = self.finish();
        let orient = [plan.resubmit(Table::Orient)];
        self.add(Table::Admit, 100, tracked.clone(), &[&save, &orient, &finish]);

        for reply in [false, true] {
            let oriented = tracked.clone().with(state(CtState::REPLY, reply));

            // A later fragment has no ports. It waits in the commit for its first, which is judged.
            let defer = self.defer_commit(Packets { direction, family, reply });
            let look_up =
                if defer.is_empty() { Vec::new() } else { self.look_up(Table::DestinationRange) };
            let pass = [self.reset_control(direction, 1 << control::ACCEPTED.0)];
            let later = oriented.clone().with(fragment(true));
            let mut judge = [&look_up[..], &pass, &defer].concat();
            if plan.layout.host_origin.is_some() && !reply {
                // Whichever fragment comes last makes the commit, so each must know how to mark it.
                let is_node = Action::Push(Subfield::trusted(plan.server[0], Pattern::HOST_BIT, 1));
                let note = Action::Pop(plan.control(control::FROM_NODE));
                judge =
                    [self.look_up(Table::SourceRange), vec![is_node], judge, vec![note]].concat();
            }
            self.add(Table::Admit, 300, later, &[&save, &judge, &finish]);

            // Finds out whether a local pod sent the error, and whether it is the end that may.
            let destination = Field::destination(family);
            let check_sender = [
                &self.look_up(Table::SourceRange)[..],
                &[self.reset_control(direction, 0)],
                &[Action::Move { from: plan.server[0].into(), to: plan.client[0].into() }],
                &[Action::Push(destination.into())],
                &copy_tracked(Field::tracked_ends(family)[usize::from(reply)], destination),
                &[plan.resubmit(Table::SameAddress), Action::Pop(destination.into())],
                &[plan.resubmit(Table::Reorient)],
            ];
            let errors = oriented.and(&Match::icmp(family)).with(state(CtState::RELATED, true));
            self.add(Table::Admit, 200, errors, &[&save, &check_sender.concat(), &finish]);
        }
    }

    /// Loads the identity of the packet's source or destination into the server's registers.
    fn look_up(&self, end: Table) -> Vec<Action> {
        [clear(self.plan.server.iter().copied()), vec![self.plan.resubmit(end)]].concat()
    }

    /// At the egress entry, the commit is left to the ingress entry if the server is local.
    fn defer_commit(&self, packets: Packets) -> Vec<Action> {
        let from = Subfield::trusted(self.plan.server[0], Pattern::LOCAL_BIT, 1);
        let defer = Action::Move { from, to: self.plan.control(control::PROVISIONAL) };
        let defers = self.is_per_side() && packets.direction == 0 && !packets.reply;
        Vec::from_iter(defers.then_some(defer))
    }

    fn orient(&mut self, packets: Packets) {
        let Packets { direction, family, reply } = packets;
        let plan = self.plan;
        let oriented = Match::ip(family).with(state(CtState::REPLY, reply));
        let oriented = oriented.and(&self.in_direction(direction));
        let errors = oriented.clone().and(&Match::icmp(family)).with(state(CtState::RELATED, true));
        let port = plan.control(control::PORT);

        let [substitute, restore] = with_tracked_ends(family, reply);

        let portless = self.judge(packets, 0, &[]);
        self.add(Table::Orient, 100, oriented.clone(), &[&portless]);
        self.add(Table::Reorient, 100, errors.clone(), &[&substitute, &portless, &restore]);
        for protocol in Protocol::ALL {
            let number = protocol.number().into();
            let code = control::protocol(protocol);
            let load =
                [self.set(control::LOADS_PORT, 1), plan.resubmit(Table::Dispatch(Side::Egress))];
            let judge = self.judge(packets, code, &load);
            let matches = oriented.clone().exact(Field::IpProto, number);
            self.add(Table::Orient, 200, matches, &[&judge]);

            let judge = self.judge(packets, code, &copy_tracked(Field::CtTpDst, port));
            let matches = errors.clone().exact(Field::CtIpProto, number);
            self.add(Table::Reorient, 200, matches, &[&substitute, &judge, &restore]);
        }
    }

    /// Loads both identities, compares tenants, loads the port, and runs the tiers.
    fn judge(&self, packets: Packets, protocol: u128, load_port: &[Action]) -> Vec<Action> {
        let plan = self.plan;
        let mut ends = [Table::SourceRange, Table::DestinationRange];
        if packets.reply {
            ends.reverse();
        }
        let [client, server] = ends.map(|end| self.look_up(end));
        let mut actions = [client, push(&plan.server), server, pop(&plan.client)].concat();
        actions.push(self.reset_control(packets.direction, protocol << control::PROTOCOL.0));
        for &step in &self.inputs.steps {
            actions.extend((step != 0).then(|| self.set(control::STEP, step.into())));
            actions.push(plan.resubmit(Table::Compare));
        }
        actions.extend_from_slice(load_port);
        actions.extend([
            plan.resubmit(Table::SameAddress),
            plan.resubmit(Table::Dispatch(Side::Egress)),
        ]);
        actions.extend(self.defer_commit(packets));
        actions.extend(plan.layout.host_origin.map(|_| Action::Move {
            from: Subfield::trusted(plan.client[0], Pattern::HOST_BIT, 1),
            to: plan.control(control::FROM_NODE),
        }));
        actions
    }

    /// The denials that are no rule's.
    fn refusals(&mut self) {
        let plan = self.plan;
        let unnamed = self.refuse();
        for direction in 0..plan.layout.entry_points().len() {
            self.add(Table::Entry(direction), 0, Match::any(), &[&unnamed]);
        }
        self.add(Table::Admit, 0, Match::any(), &[&unnamed]);
        self.add(Table::Reorient, 500, self.has(control::RETRACKED, 1), &[&unnamed]);
        let forged = Pattern::LOCAL.matching(&plan.server).with(state(CtState::RELATED, true));
        let forged = forged.exact(Subfield::trusted(plan.client[0], Pattern::HAIRPIN_BIT, 1), 0);
        self.add(Table::Reorient, 300, forged, &[&[Action::set(plan.rule, 0)]]);
        let named = plan.layout.deny.map_or(Vec::new(), |exit| {
            let others = plan.layout.owned.iter().copied().filter(|&owned| owned != plan.rule);
            [clear(others), vec![Action::Resubmit(exit)]].concat()
        });
        self.add(Table::Verdict, 0, Match::any(), &[&named]);
    }

    fn dispatch(&mut self) {
        let plan = self.plan;
        for side in Side::ALL {
            // Each table falls through to the next that has rules, so empty tiers cost nothing.
            let mut next = accept_side(side, plan);
            self.add(Table::Dispatch(side), 0, Match::any(), &[from_ref(&next)]);
            let tables: Vec<_> =
                Chain::of(side).into_iter().flat_map(|chain| plan.tables_of(chain)).collect();
            for table in tables.into_iter().rev() {
                let occupied = self.inputs.occupied.contains(&plan.number(table));
                // A Pass goes to the head of the next tier, whatever is there.
                let after_pass =
                    matches!(table, Table::Rules(chain, 0) if chain != Chain::of(side)[0]);
                if occupied || after_pass {
                    self.add(table, 0, Match::any(), &[from_ref(&next)]);
                }
                if occupied && matches!(table, Table::Rules(chain, _) if !chain.is_ordered()) {
                    // An isolation that only audits would not deny a hairpin, so it must not count it.
                    let hairpin = Pattern::HAIRPIN.matching(&plan.client);
                    self.add(table, HAIRPIN_PRIORITY, hairpin, &[from_ref(&next)]);
                }
                if occupied {
                    next = plan.resubmit(table);
                }
            }
            let reopen = (side == Side::Ingress).then(|| self.set(control::AUDIT, 0));
            for turn in self.turns(side) {
                let local = turn.and(&Pattern::LOCAL.matching(plan.subject(side)));
                self.add(Table::Dispatch(side), 200, local, &[reopen.as_slice(), from_ref(&next)]);
            }
        }

        let accept = accept_side(Side::Ingress, plan);
        if let Some(origin) = plan.layout.host_origin {
            // Replies and errors bear no mark of origin, so they go by their connection's.
            let forwarded = Subfield::trusted(Field::CtMark, plan.layout.forwarded_mark(), 1);
            let of_own = |flag| Match::from(state(flag, true)).exact(forwarded, 0);
            for proof in [origin.into(), of_own(CtState::REPLY), of_own(CtState::RELATED)] {
                let from_host = Pattern::HOST.matching(&plan.client).and(&proof);
                self.add(Table::Dispatch(Side::Ingress), 300, from_host, &[from_ref(&accept)]);
            }
        }
    }

    /// The packets for which a side is judged. With an entry for each side, those are the packets
    /// that its pod sends at the egress entry, and those that it receives at the ingress entry.
    fn turns(&self, side: Side) -> Vec<Match> {
        if !self.is_per_side() {
            return vec![Match::any()];
        }
        let sends = |reply| (side == Side::Ingress) == reply;
        let turn =
            |reply| self.in_direction((!sends(reply)).into()).with(state(CtState::REPLY, reply));
        vec![turn(false), turn(true)]
    }
}
