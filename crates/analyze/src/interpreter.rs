//! The interpreter runs flows on one packet, as Open vSwitch's ofproto/ofproto-dpif-xlate.c does.
//!
//! It keeps that switch's limits, and an action that it does not know is an error, never skipped. Tests
//! hold it against a real switch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tenantflow_compile::flow::{Action, Field, Flow, FlowTable, Term, Zone, rule_number};

use crate::classifier::Classifier;
use crate::{Exit, Hit, Output, Packet, RunError, Trace, Tracking};

/// Nested resubmits to the same or an earlier table.
pub(crate) const MAX_DEPTH: usize = 64;
pub(crate) const MAX_RESUBMITS: usize = 4096;
const MAX_STACK_BYTES: usize = 65536;
/// Open vSwitch 3.1's; later versions allow more.
pub(crate) const MAX_RECIRCULATIONS: usize = 6;

/// A flow table, indexed to run packets through it.
///
/// It models a bridge whose fragment handling is `normal`, Open vSwitch's default, and whose
/// meters drop nothing.
#[derive(Debug)]
pub struct Interpreter<'a> {
    tables: BTreeMap<u8, Classifier<'a>>,
    exits: BTreeSet<u8>,
}

impl<'a> Interpreter<'a> {
    /// Indexes `flows`.
    pub fn new(flows: &'a FlowTable) -> Self {
        let sorted: Vec<&Flow> = flows.iter().collect();
        let tables = sorted.chunk_by(|left, right| left.key().table() == right.key().table());
        let tables = tables.map(|flows| (flows[0].key().table(), Classifier::new(flows)));
        Self { tables: tables.collect(), exits: BTreeSet::new() }
    }

    /// Makes a packet's arrival at one of `tables` an [`Exit`], in place of a lookup.
    #[must_use]
    pub fn with_exits(mut self, tables: impl IntoIterator<Item = u8>) -> Self {
        self.exits.extend(tables);
        self
    }

    /// Sends `packet` to `table`. The connection tracker, whenever it is asked, says `tracking`.
    pub fn run(
        &self,
        table: u8,
        packet: Packet,
        tracking: &Tracking,
    ) -> Result<Trace<'a>, RunError> {
        let first = Pass { table, packet, stack: Vec::new(), recirculations: 0, resubmits: 0 };
        let mut run =
            Run { interpreter: self, tracking, trace: Trace::default(), waiting: [first].into() };
        while let Some(mut pass) = run.waiting.pop_front() {
            let table = pass.table;
            run.enter(&mut pass, table, 0)?;
        }
        Ok(run.trace)
    }

    fn lookup(&self, table: u8, packet: &Packet) -> Result<Option<Hit<'a>>, RunError> {
        let Some(classifier) = self.tables.get(&table) else { return Ok(None) };
        let mut ties = if packet.get(Field::IpFrag) == 0 {
            classifier.lookup(packet)
        } else {
            // No match sees a fragment's ports, although actions see the first one's.
            classifier.lookup(&packet.clone().with_ports(0, 0))
        };
        if ties.is_empty() {
            return Ok(None);
        }
        let flow = ties.remove(0);
        if let Some(&other) = ties.iter().find(|other| !effects(other).eq(effects(flow))) {
            return Err(RunError::Ambiguous(flow.clone().into(), other.clone().into()));
        }
        Ok(Some(Hit { flow, ties }))
    }
}

/// A flow's actions, but for the one that names its rule by loading the cookie's low 32 bits.
fn effects(flow: &Flow) -> impl Iterator<Item = Action> {
    let rule = u128::from(rule_number(flow));
    flow.actions().iter().cloned().map(move |mut action| {
        if let Action::SetField(term @ Term { field: Field::Reg(_), .. }) = &mut action
            && rule != 0
            && term.value == rule
        {
            term.value = u128::MAX;
        }
        action
    })
}

/// A packet between two recirculations.
struct Pass {
    /// Where it starts.
    table: u8,
    packet: Packet,
    /// Each value with the bytes that it takes.
    stack: Vec<(u128, usize)>,
    recirculations: usize,
    resubmits: usize,
}

struct Run<'r, 'a> {
    interpreter: &'r Interpreter<'a>,
    tracking: &'r Tracking,
    trace: Trace<'a>,
    waiting: VecDeque<Pass>,
}

impl<'a> Run<'_, 'a> {
    fn enter(&mut self, pass: &mut Pass, table: u8, depth: usize) -> Result<(), RunError> {
        // A flow's last resubmit is a turn of this loop, which keeps long chains off our own stack.
        let mut next = Some((table, depth));
        while let Some((table, depth)) = next.take() {
            if self.interpreter.exits.contains(&table) {
                let (packet, stack) = (pass.packet.clone(), pass.stack.len());
                self.trace.exits.push(Exit { table, packet, stack });
                break;
            }
            let Some(hit) = self.interpreter.lookup(table, &pass.packet)? else { break };
            let flow = hit.flow;
            self.trace.hits.push(hit);
            pass.resubmits += 1;
            for (index, action) in flow.actions().iter().enumerate() {
                let &Action::Resubmit(to) = action else {
                    self.act(pass, flow, action)?;
                    continue;
                };
                let stack_bytes = pass.stack.iter().map(|&(_, bytes)| bytes).sum();
                within("nested resubmits", depth, MAX_DEPTH, to)?;
                // The pass's first flow was not reached by a resubmit.
                within("resubmits", pass.resubmits - 1, MAX_RESUBMITS, to)?;
                within("bytes of stack", stack_bytes, MAX_STACK_BYTES, to)?;
                let depth = depth + usize::from(to <= table);
                if index + 1 == flow.actions().len() {
                    next = Some((to, depth));
                } else {
                    self.enter(pass, to, depth)?;
                }
            }
        }
        Ok(())
    }

    #[expect(clippy::wildcard_enum_match_arm, reason = "any other action is an error")]
    fn act(&mut self, pass: &mut Pass, flow: &'a Flow, action: &Action) -> Result<(), RunError> {
        let packet = &mut pass.packet;
        match *action {
            Action::Output(port) if packet.get(Field::InPort) == port.into() => {}
            Action::Output(port) => {
                self.trace.outputs.push(Output { port, packet: packet.clone() })
            }
            Action::SetField(term) if packet.has(term.field) => packet.write_term(term),
            Action::Move { from, to } if packet.has(from.field()) && packet.has(to.field()) => {
                packet.write(to, packet.get(from));
            }
            Action::SetField(_) | Action::Move { .. } => {}
            Action::Push(from) => {
                pass.stack.push((packet.get(from), usize::from(from.bits().div_ceil(8)) + 1));
            }
            Action::Pop(to) => match pass.stack.pop() {
                Some((value, _)) => packet.write(to, value),
                None => return Err(RunError::StackUnderflow(flow.clone().into())),
            },
            Action::Track { zone, table } => {
                within("recirculations", pass.recirculations, MAX_RECIRCULATIONS, table)?;
                let zone = zone_of(zone, packet);
                self.trace.tracked.push(zone);
                self.waiting.push_back(Pass {
                    table,
                    packet: packet.clone().tracked(self.tracking).with(Field::CtZone, zone.into()),
                    stack: pass.stack.clone(),
                    recirculations: pass.recirculations + 1,
                    resubmits: 0,
                });
                packet.untrack();
            }
            Action::Commit { zone } | Action::Mark { zone, .. } | Action::Label { zone, .. } => {
                self.trace.commits.push(zone_of(zone, packet));
                packet.untrack();
            }
            Action::Untrack => packet.untrack(),
            Action::Log(_) | Action::Reject(_) | Action::Meter(_) => {}
            _ => return Err(RunError::Unsupported(flow.clone().into())),
        }
        Ok(())
    }
}

fn within(what: &'static str, used: usize, limit: usize, table: u8) -> Result<(), RunError> {
    if used < limit { Ok(()) } else { Err(RunError::Limit { what, limit, table }) }
}

fn zone_of(zone: Zone, packet: &Packet) -> u16 {
    match zone {
        Zone::Fixed(zone) => zone,
        Zone::Field(subfield) => packet.get(subfield) as u16,
    }
}
