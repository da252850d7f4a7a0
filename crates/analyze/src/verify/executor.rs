//! The executor runs flows on a set of packets, as the [interpreter](crate::Interpreter) does on one.
//!
//! This is symbolic execution. A path is a set of packets and the [`State`] that they share: each field as
//! a function of the packet that was sent, the stack, and the effects so far.
//!
//! # Why it is right
//!
//! Each packet that was sent is on a path whose state is what a switch would make of that packet. That
//! holds at the start, and each step keeps it so:
//!
//! - A table divides a path's packets by the flow that they hit, and a miss is one more part, so none is
//!   lost. Where a switch may choose between flows, the packet goes on in each part.
//! - An action changes a field's value exactly, for all packets at once.
//! - Paths merge only when their states are equal.
//! - A table that only loads registers, or only picks a zone, does not divide the path. What it writes
//!   becomes a function of the packet, which is done only if no packet has a choice of flows.
//!
//! Conntrack is not modelled: it gives the answer that the caller names. Nor are fragments, logs or
//! meters. Packets that loop, empty the stack or meet an unknown action are returned as [`Unexecutable`].

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use foldhash::HashMap;
use tenantflow_cluster::Icmp;
use tenantflow_compile::flow::{Action, Field, Subfield, Term, Zone};

use super::diagram::Set;
use super::table::{ANY_RULE, Table};
use super::value::{Value, Values};
use crate::interpreter::{MAX_DEPTH, MAX_RECIRCULATIONS, MAX_RESUBMITS};
use crate::packet::{CT_FIELDS, slot};
use crate::{Packet, Tracking};

/// Far below what a switch allows, and far above what a pipeline needs.
const MAX_NESTING: usize = 100;
const MAX_STACK: usize = 1000;

/// What some packets have in common at one point.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct State {
    /// By slot.
    pub fields: Vec<Value>,
    stack: Vec<Value>,
    pub effects: Vec<Effect>,
    /// The copies that wait for the connection tracker, each with its table, fields and stack.
    forks: Vec<(u8, Vec<Value>, Vec<Value>)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    Output(u16, Vec<Value>),
    Exit(u8, Vec<Value>),
    /// In this zone.
    Track(Value, Vec<Value>),
    Commit(Value, Vec<Value>),
}

/// Some packets, and the most flows that any of them has run.
type Progress = (Set, usize);

/// The packets in each state.
pub(super) type Paths = BTreeMap<State, Progress>;

/// Packets that loop, empty the stack, or meet an action that is not known here.
pub(super) struct Unexecutable(pub Set);

enum Outcome {
    Split(Vec<Part>),
    Load(Loads),
}

/// The packets of one behaviour.
struct Part {
    behaviour: usize,
    packets: Set,
    /// If it stands for several that differ only in the zone in which they track, that zone.
    zone: Option<Value>,
}

/// For each slot and bit, the packets in which it is written, and in which to one.
type Loads = Vec<(usize, Vec<(Set, Set)>)>;

pub(super) struct Executor<'m> {
    pub values: Values,
    /// No packet that it gets is outside this.
    pub universe: Set,
    tables: &'m BTreeMap<u8, Table<'m>>,
    /// By table and the values that it reads.
    outcomes: HashMap<(u8, Vec<Value>), Rc<Outcome>>,
    /// For each zone of a [`Part`], the numbers that it can be and the packets that have each.
    pub zone_choices: HashMap<Value, Vec<(u16, Set)>>,
}

/// What stays the same during one run.
#[derive(Clone, Copy)]
pub(super) struct RunContext<'e> {
    pub is_exit: &'e dyn Fn(u8) -> bool,
    pub tracking: &'e Tracking,
}

impl<'m> Executor<'m> {
    pub fn new(tables: &'m BTreeMap<u8, Table<'m>>, endpoints: usize) -> Self {
        let (outcomes, zone_choices) = Default::default();
        Self { values: Values::new(endpoints), universe: Set::ALL, tables, outcomes, zone_choices }
    }

    /// Sends `packets`, which have these fields, to `table`, and follows each copy through conntrack.
    pub fn run(
        &mut self,
        context: RunContext,
        table: u8,
        fields: &[Value],
        packets: Set,
    ) -> Result<Paths, Unexecutable> {
        let first = State { forks: vec![(table, fields.to_vec(), Vec::new())], ..State::default() };
        let mut waiting = Paths::from([(first, (packets, 0))]);
        let mut done = Paths::new();
        while let Some((mut state, (packets, _))) = waiting.pop_first() {
            if state.forks.is_empty() {
                (state.fields, state.stack) = Default::default();
                self.add(&mut done, state, (packets, 0));
                continue;
            }
            let tracks = state.effects.iter().filter(|effect| matches!(effect, Effect::Track(..)));
            if tracks.count() > MAX_RECIRCULATIONS {
                return Err(Unexecutable(packets));
            }
            let table;
            (table, state.fields, state.stack) = state.forks.remove(0);
            let after = self.call(context, table, vec![(state, (packets, 0))], (0, 0))?;
            self.add_all(&mut waiting, after);
        }
        Ok(done)
    }

    fn add(&mut self, paths: &mut Paths, state: State, (packets, flows): Progress) {
        match paths.entry(state) {
            _ if packets == Set::NONE => {}
            Entry::Vacant(entry) => drop(entry.insert((packets, flows))),
            Entry::Occupied(mut entry) => {
                let known = entry.get_mut();
                *known = (self.values.bdd.or(known.0, packets), known.1.max(flows));
            }
        }
    }

    fn add_all(&mut self, paths: &mut Paths, more: impl IntoIterator<Item = (State, Progress)>) {
        for (state, progress) in more {
            self.add(paths, state, progress);
        }
    }

    /// Runs a `resubmit` to its end. Tables take their turns in order, so that packets which part and meet again go on together.
    fn call(
        &mut self,
        context: RunContext,
        table: u8,
        paths: Vec<(State, Progress)>,
        (depth, nesting): (usize, usize),
    ) -> Result<Paths, Unexecutable> {
        let mut pending = BTreeMap::new();
        self.add_all(pending.entry((depth, table)).or_default(), paths);
        let mut done = Paths::new();
        while let Some(((depth, number), paths)) = pending.pop_first() {
            for (mut state, (packets, flows)) in paths {
                if depth >= MAX_DEPTH
                    || nesting > MAX_NESTING
                    || flows > MAX_RESUBMITS
                    || state.stack.len() > MAX_STACK
                {
                    return Err(Unexecutable(packets));
                }
                let is_exit = (context.is_exit)(number);
                let Some(table) = self.tables.get(&number).filter(|_| !is_exit) else {
                    if is_exit {
                        state.effects.push(Effect::Exit(number, state.fields.clone()));
                    }
                    self.add(&mut done, state, (packets, flows));
                    continue;
                };
                let outcome = self.outcome(number, table, &state.fields);
                let parts = match &*outcome {
                    Outcome::Split(parts) => parts,
                    Outcome::Load(loads) => {
                        self.load(loads, &mut state.fields);
                        self.add(&mut done, state, (packets, flows + 1));
                        continue;
                    }
                };
                for &Part { behaviour, packets: set, zone } in parts {
                    let packets = self.values.bdd.and(packets, set);
                    if packets == Set::NONE {
                        continue;
                    }
                    let deeper = |to: u8| depth + usize::from(to <= number);
                    let (actions, next) = match &table.behaviours[behaviour][..] {
                        [actions @ .., Action::Resubmit(to)] => (actions, Some((deeper(*to), *to))),
                        actions => (actions, None),
                    };
                    let mut paths = vec![(state.clone(), (packets, flows + 1))];
                    for action in actions {
                        if let Action::Resubmit(to) = *action {
                            let after = self.call(context, to, paths, (deeper(to), nesting + 1))?;
                            paths = Vec::from_iter(after);
                        } else if let Action::Output(port) = *action {
                            paths = self.output(port, paths);
                        } else {
                            for (state, (packets, _)) in &mut paths {
                                self.act(action, state, zone, context.tracking)
                                    .ok_or(Unexecutable(*packets))?;
                            }
                        }
                    }
                    let target = next.map_or(&mut done, |next| pending.entry(next).or_default());
                    self.add_all(target, paths);
                }
            }
        }
        Ok(done)
    }

    fn outcome(&mut self, number: u8, table: &Table, fields: &[Value]) -> Rc<Outcome> {
        let read = table.reads.iter().map(|&(slot, mask)| self.values.masked(fields[slot], mask));
        let key = (number, Vec::from_iter(read));
        if let Some(known) = self.outcomes.get(&key) {
            return known.clone();
        }
        let parts = table.classify(fields, self.universe, &mut self.values);
        let loads = self.loads(table, &parts, fields);
        let outcome =
            loads.map_or_else(|| Outcome::Split(self.join_zones(table, parts)), Outcome::Load);
        self.outcomes.entry(key).or_insert(outcome.into()).clone()
    }

    /// Makes the zone a function of the packet, or each local pod's would be a path through the stage.
    fn join_zones(&mut self, table: &Table, parts: Vec<(usize, Set)>) -> Vec<Part> {
        let mut joined = Vec::new();
        // The behaviours that differ only in their zone: what they share, the first of them, and the zones.
        let mut groups = Vec::<(_, _, Vec<_>)>::new();
        let mut seen = Set::NONE;
        for (behaviour, packets) in parts {
            let bdd = &mut self.values.bdd;
            match tracking_in_a_fixed_zone(&table.behaviours[behaviour]) {
                // Where a switch has a choice, it is no function.
                Some((zone, rest)) if bdd.and(seen, packets) == Set::NONE => {
                    seen = bdd.or(seen, packets);
                    match groups.iter_mut().find(|group| group.0 == rest) {
                        Some(group) => group.2.push((zone, packets)),
                        None => groups.push((rest, behaviour, vec![(zone, packets)])),
                    }
                }
                _ => joined.push(Part { behaviour, packets, zone: None }),
            }
        }
        for (_, behaviour, choices) in groups {
            let mut having = |bits: u16| {
                let sets = choices.iter().filter(|(zone, _)| zone & bits == bits);
                self.values.bdd.union(&Vec::from_iter(sets.map(|choice| choice.1)))
            };
            let packets = having(0);
            let zone = (choices.len() > 1)
                .then(|| Vec::from_iter((0..16).map(|place| having(1 << place))));
            let zone = zone.map(|bits| self.values.join(&bits));
            if let Some(zone) = zone {
                let known = self.zone_choices.entry(zone).or_default();
                known.extend(choices);
                known.sort_unstable();
                known.dedup();
            }
            joined.push(Part { behaviour, packets, zone });
        }
        joined.sort_by_key(|part| part.behaviour);
        joined
    }

    /// Makes what a table loads a function of the packet, or thousands of addresses would each be a path.
    ///
    /// It gives `None` unless the packets' flows only set registers, or copy to them a field that the
    /// table matches. The outcome is kept by the values of those fields alone.
    #[expect(clippy::wildcard_enum_match_arm, reason = "any other action is no load")]
    fn loads(&mut self, table: &Table, parts: &[(usize, Set)], fields: &[Value]) -> Option<Loads> {
        let is_load = |action: &Action| {
            let sets = matches!(action, Action::SetField(Term { field: Field::Reg(_), .. }));
            let copies = |from: Subfield, to: Subfield| {
                let is_read = |&(read, mask): &(_, u128)| {
                    read == slot(from.field()) && from.mask() & !mask == 0
                };
                !matches!(from.field(), Field::Reg(_))
                    && matches!(to.field(), Field::Reg(_))
                    && table.reads.iter().any(is_read)
                    && self.has(fields, from.field())
            };
            sets || matches!(*action, Action::Move { from, to } if copies(from, to))
        };
        if !parts.iter().flat_map(|&(behaviour, _)| &table.behaviours[behaviour]).all(is_load) {
            return None;
        }
        let mut seen = Set::NONE;
        let mut slots = BTreeMap::<usize, Vec<(u128, u128, Set)>>::new();
        for &(behaviour, set) in parts {
            // Where a switch has a choice, they are no function.
            if self.values.bdd.and(seen, set) != Set::NONE {
                return None;
            }
            seen = self.values.bdd.or(seen, set);
            let mut written = BTreeMap::<usize, (u128, u128)>::new();
            let mut copied = Vec::new();
            for action in &table.behaviours[behaviour] {
                let term = match *action {
                    Action::SetField(term) => term,
                    // It writes zeros, and then each one in the packets that have it.
                    Action::Move { from, to } if copied.is_empty() => {
                        let value = self.read(fields, from);
                        copied.extend((0..to.bits()).map(|place| {
                            let ones = self.values.bit(value, place.into());
                            (
                                slot(to.field()),
                                1 << (to.offset() + place),
                                self.values.bdd.and(set, ones),
                            )
                        }));
                        let (ones, mask) = written.entry(slot(to.field())).or_default();
                        (*ones, *mask) = (*ones & !to.mask(), *mask | to.mask());
                        continue;
                    }
                    _ => return None,
                };
                copied.retain(|&(own, bit, _)| own != slot(term.field) || term.mask & bit == 0);
                let (ones, mask) = written.entry(slot(term.field)).or_default();
                (*ones, *mask) = (*ones & !term.mask | term.value, *mask | term.mask);
            }
            for (slot, (ones, mask)) in written {
                slots.entry(slot).or_default().push((ones, mask, set));
            }
            for (slot, bit, set) in copied {
                slots.entry(slot).or_default().push((bit, 0, set));
            }
        }
        let bdd = &mut self.values.bdd;
        // The packets of the writes that pass a test. What holds for all that can come is as good as constant.
        let mut having = |writes: &[(u128, u128, Set)], passes: &dyn Fn(u128, u128) -> bool| {
            let passing = writes.iter().filter(|&&(ones, mask, _)| passes(ones, mask));
            let packets = bdd.union(&Vec::from_iter(passing.map(|&(.., packets)| packets)));
            if packets == self.universe { Set::ALL } else { packets }
        };
        let load = |(slot, writes): (usize, Vec<_>)| {
            let bit = |place: usize| {
                let written = having(&writes, &|_, mask| mask >> place & 1 == 1);
                (written, having(&writes, &|ones, _| ones >> place & 1 == 1))
            };
            (slot, (0..32).map(bit).collect())
        };
        Some(slots.into_iter().map(load).collect())
    }

    fn load(&mut self, loads: &Loads, fields: &mut [Value]) {
        for (slot, bits) in loads {
            let sets = Vec::from_iter(bits.iter().enumerate().map(|(place, &(written, one))| {
                let old = self.values.bit(fields[*slot], place);
                let kept = self.values.bdd.minus(old, written);
                self.values.bdd.or(kept, one)
            }));
            fields[*slot] = self.values.join(&sets);
        }
    }

    /// A switch does not send a packet out of the port by which it came.
    fn output(&mut self, port: u16, paths: Vec<(State, Progress)>) -> Vec<(State, Progress)> {
        let mut after = Vec::new();
        for (mut state, (packets, flows)) in paths {
            let came_by = self.values.equal_to(state.fields[slot(Field::InPort)], port.into());
            after.push((state.clone(), (self.values.bdd.and(packets, came_by), flows)));
            state.effects.push(Effect::Output(port, state.fields.clone()));
            after.push((state, (self.values.bdd.minus(packets, came_by), flows)));
        }
        after.retain(|(_, (packets, _))| *packets != Set::NONE);
        after
    }

    /// Returns `None` if the action cannot be followed. `joined` is the zone of a [`Part`], if it has one.
    #[expect(clippy::wildcard_enum_match_arm, reason = "any other action fails the proof")]
    fn act(
        &mut self,
        action: &Action,
        state: &mut State,
        joined: Option<Value>,
        tracking: &Tracking,
    ) -> Option<()> {
        let fields = &mut state.fields;
        match *action {
            Action::Move { from, to } if from == ANY_RULE.into() => {
                self.write(fields, to, Value::RULE)
            }
            Action::SetField(term) if self.has(fields, term.field) => self.set(fields, term),
            Action::Move { from, to }
                if self.has(fields, from.field()) && self.has(fields, to.field()) =>
            {
                let value = self.read(fields, from);
                self.write(fields, to, value);
            }
            Action::SetField(_) | Action::Move { .. } => {}
            Action::Push(from) => state.stack.push(self.read(fields, from)),
            Action::Pop(to) => self.write(fields, to, state.stack.pop()?),
            // A copy of the packets goes through the tracker, and then to the table.
            Action::Track { zone, table } => {
                let zone = joined.unwrap_or_else(|| self.zone(fields, zone));
                state.effects.push(Effect::Track(zone, fields.clone()));
                let mut tracked = fields.clone();
                self.track(&mut tracked, tracking);
                tracked[slot(Field::CtZone)] = zone;
                state.forks.push((table, tracked, state.stack.clone()));
                self.untrack(fields);
            }
            // The label counts only where a switch loses the original tuple, which this one does not.
            Action::Commit { zone } | Action::Label { zone, .. } => {
                state.effects.push(Effect::Commit(self.zone(fields, zone), fields.clone()));
                self.untrack(fields);
            }
            Action::Mark { zone, bit } => {
                self.set(fields, Term::masked(Field::CtMark, 1 << bit, 1 << bit));
                return self.act(&Action::Commit { zone }, state, joined, tracking);
            }
            Action::Untrack => self.untrack(fields),
            _ => return None,
        }
        Some(())
    }

    /// Whether the packets meet a field's prerequisites. The fields that those depend on are either the same
    /// across a run or meet none, so one sample answers for all.
    fn has(&self, fields: &[Value], field: Field) -> bool {
        matches!(field, Field::Reg(_)) || self.sample(fields).has(field)
    }

    fn sample(&self, fields: &[Value]) -> Packet {
        Packet { slots: fields.iter().map(|&value| self.values.ones(value)).collect() }
    }

    pub fn read(&mut self, fields: &[Value], from: Subfield) -> Value {
        let stored = fields[slot(from.field())];
        if is_register(from) { stored } else { self.values.read(stored, from.mask()) }
    }

    fn write(&mut self, fields: &mut [Value], to: Subfield, value: Value) {
        let stored = &mut fields[slot(to.field())];
        *stored = match (*stored, value) {
            // To overwrite a whole register does not look at a rule's number.
            (_, Value::RULE) if is_register(to) => value,
            (Value::RULE, _) if is_register(to) => self.values.read(value, to.mask()),
            _ => self.values.write(*stored, value, to.offset(), to.mask()),
        };
    }

    pub fn set(&mut self, fields: &mut [Value], term: Term) {
        let stored = &mut fields[slot(term.field)];
        let value = self.values.fixed(term.value);
        *stored = if term.mask == term.field.full_mask() && matches!(term.field, Field::Reg(_)) {
            value
        } else {
            self.values.write(*stored, value, 0, term.mask)
        };
    }

    pub fn zone(&mut self, fields: &[Value], zone: Zone) -> Value {
        match zone {
            Zone::Fixed(zone) => self.values.fixed(zone.into()),
            Zone::Field(subfield) => self.read(fields, subfield),
        }
    }

    fn untrack(&mut self, fields: &mut [Value]) {
        let zero = self.values.fixed(0);
        for field in CT_FIELDS {
            fields[slot(field)] = zero;
        }
    }

    pub fn track(&mut self, fields: &mut [Value], tracking: &Tracking) {
        let sample = self.sample(fields);
        self.untrack(fields);
        for (from, to) in sample.tuple(*tracking == Tracking::Reply) {
            fields[slot(to)] = fields[slot(from)];
        }
        if let Some(reply) = sample.icmp().filter(|_| *tracking == Tracking::Reply) {
            let requests =
                Icmp::exchanges(reply.family).iter().map(|&(request, reply)| (reply, request));
            fields[slot(Field::CtTpSrc)] =
                self.values.replace(fields[slot(Field::TcpSrc)], requests);
        }
        fields[slot(Field::CtState)] =
            self.values.fixed(sample.tracked(tracking).get(Field::CtState));
    }
}

/// The zone, if the actions only set fields and then track in a fixed one. With it come the table
/// and the writes that count, which are those that the next does not overwrite.
fn tracking_in_a_fixed_zone(actions: &[Action]) -> Option<(u16, (u8, Vec<Term>))> {
    let (&Action::Track { zone: Zone::Fixed(zone), table }, before) = actions.split_last()? else {
        return None;
    };
    let mut writes = Vec::<Term>::new();
    for action in before {
        let &Action::SetField(term) = action else { return None };
        writes.pop_if(|last| last.field == term.field && last.mask == term.mask);
        writes.push(term);
    }
    Some((zone, (table, writes)))
}

fn is_register(subfield: Subfield) -> bool {
    matches!(subfield.field(), Field::Reg(_)) && subfield.bits() == 32
}
