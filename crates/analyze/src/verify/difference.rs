//! A packet on which flows and policy differ.

use std::fmt;

use tenantflow_compile::Conntrack;
use tenantflow_compile::flow::{Field, Flow, FlowTable};
use tenantflow_evaluate::{Connection, Service};
use tenantflow_model::{Protocol, RuleOrigin, Side};

use super::scope::Scope;
use super::session::Miss;
use super::terrain::Terrain;
use crate::{Interpreter, Packet, RunError, Tracking};

/// What the flows do wrong with a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Policy denies it, and they let it through.
    Allowed,
    /// Policy allows it, and they drop it.
    Denied,
    /// Policy allows it, and they send it elsewhere, twice or changed.
    Misdelivered,
    /// Policy denies it, and they commit its connection.
    Committed,
    /// They do not track its connection as it is, in one zone that no other network has.
    Untracked,
    /// They send it round a loop, empty the stack, or have an action that cannot be followed.
    Astray,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allowed => "policy denies this packet, but the flows let it through",
            Self::Denied => "policy allows this packet, but the flows drop it",
            Self::Misdelivered => "policy allows this packet, but the flows send it elsewhere, twice or changed",
            Self::Committed => "policy denies this packet, but the flows commit its connection",
            Self::Untracked => "the flows do not track this packet's connection as it is, in one zone of its network",
            Self::Astray => "the flows send this packet round a loop, empty the stack, or have an action that cannot be followed",
        })
    }
}

/// A counterexample.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// What is wrong.
    pub fault: Fault,
    /// The packet's connection.
    pub connection: Connection,
    /// Which of its packets that is.
    pub tracking: Tracking,
    /// The packet, as it enters.
    pub packet: Packet,
    /// The table that it enters.
    pub table: u8,
    /// The rule that denies it on this node, or else those that accept it. None if no rule decides.
    pub rules: Vec<RuleOrigin>,
    /// The last flow that it hits which names a rule, or else the last of all.
    pub flow: Option<Flow>,
    /// A flow of the same priority that it matches too. The switch may choose either.
    pub tie: Option<Flow>,
    is_tracked: bool,
}

impl Difference {
    pub(super) fn new(miss: Miss, terrain: &Terrain, scope: &Scope, flows: &FlowTable) -> Self {
        let Miss { fault, packet, tracking, passage, judged } = miss;
        let (family, reply) = (terrain.family, tracking == Tracking::Reply);
        let [source, destination] = [Field::source(family), Field::destination(family)]
            .map(|it| family.address(packet.get(it)));
        let (client, server, port) = if reply {
            (destination, source, Field::TcpSrc)
        } else {
            (source, destination, Field::TcpDst)
        };
        let number = packet.get(Field::IpProto) as u8;
        let protocol = Protocol::from_number(number);
        let service = protocol
            .map_or(Service::Other(number), |it| Service::Port(it, packet.get(port) as u16));

        let rule = |side| {
            if side == Side::Egress {
                terrain.rule(client, side, server, service)
            } else {
                terrain.rule(server, side, client, service)
            }
        };
        let mut rules = Vec::from_iter(judged.into_iter().filter_map(rule));
        if let Some(denying) = rules.iter().position(|it| it.1) {
            rules = vec![rules.swap_remove(denying)];
        }

        let exits = (0..=u8::MAX).filter(|&it| scope.is_exit(passage, it));
        let (flow, tie) = match Interpreter::new(flows).with_exits(exits).run(
            passage.entry,
            packet.clone(),
            &tracking,
        ) {
            Ok(trace) => {
                let mut hits = trace
                    .hits
                    .iter()
                    .map(|it| it.flow)
                    .filter(|it| Some(it.key().table()) != scope.layout.counter_table());
                (
                    hits.clone()
                        .rfind(|it| tenantflow_compile::flow::rule_number(it) != 0)
                        .or(hits.next_back())
                        .cloned(),
                    None,
                )
            }
            Err(RunError::Ambiguous(one, other)) => (Some(*one), Some(*other)),
            Err(RunError::StackUnderflow(flow) | RunError::Unsupported(flow)) => {
                (Some(*flow), None)
            }
            Err(RunError::Limit { .. }) => (None, None),
        };
        let (connection, rules) = (
            Connection::new(client, server, service).on(terrain.network),
            rules.into_iter().map(|it| it.0).collect(),
        );
        Self {
            fault,
            connection,
            tracking,
            packet,
            table: passage.entry,
            rules,
            flow,
            tie,
            is_tracked: scope.layout.conntrack == Conntrack::Host,
        }
    }

    /// The arguments with which `ovs-appctl` traces the packet on a bridge.
    pub fn trace(&self, bridge: &str) -> Vec<String> {
        let command = if self.table == 0 { "ofproto/trace" } else { "ofproto/trace-packet-out" };
        let mut arguments = vec![command.to_owned(), bridge.to_owned(), self.packet.to_string()];
        let state = match self.tracking {
            Tracking::New => "trk,new",
            Tracking::Reply => "trk,est,rpl",
            _ => "trk,est",
        };
        arguments.extend(
            ["--ct-next", state].map(str::to_owned).into_iter().filter(|_| !self.is_tracked),
        );
        arguments.extend((self.table != 0).then(|| format!("resubmit(,{})", self.table)));
        arguments
    }
}
