//! This module checks the policy stage alone, as a host pipeline would use it. Each packet must
//! reach the right exit, a denial must name the right rule, and the host's fields must be
//! untouched.

use std::cell::RefCell;

use tenantflow_analyze::{Exit, Interpreter, Packet, Trace, Tracking};
use tenantflow_cluster::{DEFAULT_NETWORK, Protocol, RuleOrigin, Side};
use tenantflow_compile::flow::{Field, Register, Term, Zone};
use tenantflow_compile::{Compiler, Conntrack, Layout, Passage, Passages};
use tenantflow_evaluate::{Connection, Service};

use super::oracle::{Expected, Oracle};
use super::probe::{CLIENT_PORT, Mismatch, Probe};
use super::zones::Zones;

/// The zone of a host that runs conntrack itself.
const HOST_ZONE: u16 = 9;

pub(super) struct Stage<'a> {
    compiler: &'a Compiler,
    oracle: &'a Oracle<'a>,
    layout: &'a Layout,
    /// The entry points in order, each with an interpreter that stops at its exits.
    entry_points: Vec<(Passage, Interpreter<'a>)>,
    zones: RefCell<Zones>,
}

impl<'a> Stage<'a> {
    pub(super) fn new(compiler: &'a Compiler, oracle: &'a Oracle, layout: &'a Layout) -> Self {
        let entry_points = match layout.passages {
            Passages::Both(both) => vec![both],
            Passages::PerSide { egress, ingress } => vec![egress, ingress],
        };
        let with_flows = |entry_point: Passage| {
            let exits = layout.deny.into_iter().chain([entry_point.accept]);
            (entry_point, Interpreter::new(compiler.flows()).with_exits(exits))
        };
        let entry_points = entry_points.into_iter().map(with_flows).collect();
        Self { compiler, oracle, layout, entry_points, zones: RefCell::default() }
    }

    pub(super) fn check(&self, connection: &Connection) -> Result<Option<bool>, Mismatch> {
        let network = match &self.layout.networks {
            Some(networks) => networks
                .ids
                .get(&connection.network)
                .map(|&id| Some(Term::new(networks.field, id.into()))),
            None => (connection.network == DEFAULT_NETWORK).then_some(None),
        };
        let Some(network) = network else { return Ok(None) };
        let expected = self.oracle.expect(connection);
        self.zones.borrow_mut().start_connection();
        let send = |probe: Probe, marked| {
            // Replies to the node carry no mark, but they follow their connection.
            let exempting =
                self.layout.host_origin.is_some() && (marked || probe.receiver == Side::Egress);
            let probe = probe.changed(|packet| self.enter(packet, network, marked));
            self.send(probe, &expected, exempting)
        };
        let from_node = |probe: &Probe| self.oracle.is_node(&connection.network, probe.source);
        for probe in Probe::others(connection) {
            let marked = from_node(&probe);
            send(probe, marked)?;
        }
        self.check_midstream(connection, network, &expected)?;
        // The node's address without the mark, or the mark without the address, exempts nothing.
        let first = Probe::first(connection);
        let marked = from_node(&first);
        send(first.clone(), !marked)?;
        send(first, marked).map(Some)
    }

    /// A TCP packet in mid-stream that conntrack calls new passes only if policy allows it with
    /// either end as the client, and is never committed.
    fn check_midstream(
        &self,
        connection: &Connection,
        network: Option<Term>,
        expected: &Expected,
    ) -> Result<(), Mismatch> {
        let Service::Port(Protocol::Tcp, _) = connection.service else { return Ok(()) };
        let back = Service::Port(Protocol::Tcp, CLIENT_PORT);
        let back = Connection::new(connection.server, connection.client, back);
        let reversed = self.oracle.expect(&back.on(&connection.network));
        let mut probe = Probe::first(connection)
            .changed(|packet| self.enter(packet, network, false).with(Field::TcpFlags, Field::ACK));
        let host_tracks = self.layout.conntrack == Conntrack::Host;
        if host_tracks {
            probe.packet = probe.packet.tracked(&probe.tracking);
        }
        let sides_per_entry = 2 / self.entry_points.len();
        let sides = Side::ALL.chunks(sides_per_entry).zip(Side::ALL.rchunks(sides_per_entry));
        for ((entry_point, flows), (forth, back)) in self.entry_points.iter().zip(sides) {
            let mut trace = probe.run(flows, entry_point.entry)?;
            let mut denials =
                [expected.denials(forth, false), reversed.denials(back, false)].concat();
            denials.retain(|_| !host_tracks);
            let accepted = denials.is_empty() && !host_tracks;
            let exit = if accepted { Some(entry_point.accept) } else { self.layout.deny };
            let mut findings = self.check_exit(&probe.packet, &trace, exit, &denials);
            if !trace.commits.is_empty() {
                findings = Err("it is in mid-stream, but committed".to_owned());
            }
            findings.map_err(|cause| Mismatch::new(&probe, &trace, cause))?;
            if !accepted {
                break;
            }
            probe.packet = trace.exits.remove(0).packet;
        }
        Ok(())
    }

    /// Fills every field that the host may use, owned registers too.
    fn enter(&self, mut packet: Packet, network: Option<Term>, marked: bool) -> Packet {
        let fields = Register::ALL.map(Field::from).into_iter();
        for (index, field) in (1..).zip(fields.chain([Field::Metadata, Field::PktMark])) {
            packet = packet.with(field, index * 0x9e37_79b9_7f4a_7c15);
        }
        let mark = self.layout.host_origin.map(|mark| {
            let flipped = if marked { 0 } else { 1 << mark.mask.trailing_zeros() };
            Term::masked(mark.field, mark.value ^ flipped, mark.mask)
        });
        network.into_iter().chain(mark).fold(packet.with(Field::InPort, 77), Packet::with_term)
    }

    /// Returns whether the last entry point accepts the packet.
    fn send(
        &self,
        mut probe: Probe,
        expected: &Expected,
        exempting: bool,
    ) -> Result<bool, Mismatch> {
        let valid = probe.tracking != Tracking::Invalid;
        let allowed = valid && expected.denials(&Side::ALL, exempting).is_empty();
        let ends = [probe.sender(), probe.receiver];
        let mut committed = false;
        for ((entry_point, flows), sides) in
            self.entry_points.iter().zip(ends.chunks(2 / self.entry_points.len()))
        {
            if self.layout.conntrack == Conntrack::Host {
                probe.packet =
                    probe.packet.tracked(&probe.tracking).with(Field::CtZone, HOST_ZONE.into());
            }
            let mut trace = probe.run(flows, entry_point.entry)?;
            let denials = expected.denials(sides, exempting);
            let accepted = valid && denials.is_empty();
            let exit = if accepted { Some(entry_point.accept) } else { self.layout.deny };
            // To commit a known connection again opens nothing, whatever the next entry point says.
            let may_commit = accepted && (allowed || probe.tracking != Tracking::New);
            let findings = self
                .check_exit(&probe.packet, &trace, exit, if valid { &denials } else { &[] })
                .and_then(|()| self.check_conntrack(&probe, &trace, may_commit));
            findings.map_err(|cause| Mismatch::new(&probe, &trace, cause))?;
            if !accepted {
                return Ok(false);
            }
            // A host need not send a packet to the entry point of an end that is not local.
            committed |=
                !trace.commits.is_empty() && sides.iter().any(|side| expected.local.contains(side));
            probe.packet = trace.exits.remove(0).packet;
        }
        let tracks = self.layout.conntrack != Conntrack::Host;
        if tracks && probe.tracking == Tracking::New && !expected.local.is_empty() && !committed {
            return Err(Mismatch::new(
                &probe,
                &Trace::default(),
                "it is accepted, but not committed",
            ));
        }
        Ok(true)
    }

    fn check_exit(
        &self,
        entered: &Packet,
        trace: &Trace,
        wanted: Option<u8>,
        denials: &[&RuleOrigin],
    ) -> Result<(), String> {
        let tables: Vec<u8> = trace.exits.iter().map(|exit| exit.table).collect();
        if tables != wanted.as_slice() || !trace.outputs.is_empty() {
            let why = Expected::describe(denials);
            return Err(format!("it reaches tables {tables:?}, not {wanted:?}; {why} denies it"));
        }
        let Some(Exit { packet, stack, .. }) = trace.exits.first() else { return Ok(()) };
        if *stack != 0 {
            return Err(format!("{stack} values are left on the stack"));
        }

        let mut owned = self.layout.owned.iter().copied();
        let mut restored =
            owned.clone().fold(entered.clone(), |packet, register| packet.with(register, 0));
        if let Some(lowest) = owned.next().filter(|_| !denials.is_empty()) {
            let cookie = packet.get(lowest);
            let named = self.compiler.rule(cookie as u64);
            if !named.as_ref().is_some_and(|named| denials.contains(&named)) {
                let named = Expected::describe(&Vec::from_iter(&named));
                return Err(format!("the exit names {named}, not {}", Expected::describe(denials)));
            }
            restored = restored.with(lowest, cookie);
        }
        let comparable = |packet: &Packet| match self.layout.conntrack {
            // To commit, the stage may track the packet again.
            Conntrack::Host if trace.tracked.is_empty() => packet.clone(),
            // The stage's own tracking overwrites the `ct_*` fields.
            Conntrack::Host | Conntrack::Stage(_) => packet.clone().tracked(&Tracking::Invalid),
        };
        if comparable(packet) != comparable(&restored) {
            return Err(format!("it leaves as {packet}, not as {restored}"));
        }
        Ok(())
    }

    fn check_conntrack(
        &self,
        probe: &Probe,
        trace: &Trace,
        may_commit: bool,
    ) -> Result<(), String> {
        let (zone, is_the_hosts) = match self.layout.conntrack {
            Conntrack::Stage(Zone::Fixed(zone)) => (zone, false),
            Conntrack::Stage(Zone::Field(subfield)) => (probe.packet.get(subfield) as u16, false),
            Conntrack::Host => (HOST_ZONE, true),
        };
        let tracked = &trace.tracked;
        let is_in_another_zone = is_the_hosts && tracked.iter().any(|&other| other != zone);
        if is_in_another_zone || !is_the_hosts && tracked.is_empty() {
            return Err(format!("it is tracked in {tracked:?}, and its host gives it zone {zone}"));
        }
        self.zones.borrow_mut().check(probe, trace, Some(zone))?;
        if !may_commit && !trace.commits.is_empty() {
            return Err("it is denied, but committed".to_owned());
        }
        Ok(())
    }
}
