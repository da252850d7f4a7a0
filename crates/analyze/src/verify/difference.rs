//! A difference is a packet on which flows and policy disagree, with the rule and the flow at fault.
//!
//! The checker finds the packet. The interpreter then runs it alone, to name the flow.

use std::fmt;

use tenantflow_cluster::{Icmp, Protocol, RuleOrigin, Side};
use tenantflow_compile::flow::{Field, Flow, FlowTable, rule_number};
use tenantflow_compile::{Conntrack, Passage};
use tenantflow_evaluate::{Connection, Service};

use super::scope::Scope;

use super::specification::Specification;
use crate::{Interpreter, Packet, RunError, Tracking};

/// What the flows do wrong with a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    Unexecutable,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allowed => "policy denies this packet, but the flows let it through",
            Self::Denied => "policy allows this packet, but the flows drop it",
            Self::Misdelivered => "policy allows this packet, but the flows send it elsewhere, twice or changed",
            Self::Committed => "policy denies this packet, but the flows commit its connection",
            Self::Untracked => "the flows do not track this packet's connection as it is, in one zone of its network",
            Self::Unexecutable => "the flows send this packet round a loop, empty the stack, or have an action that cannot be followed",
        })
    }
}

/// What the checker knows of a packet that the flows treat wrongly.
pub(super) struct Counterexample {
    pub fault: Fault,
    pub packet: Packet,
    pub tracking: Tracking,
    pub entry_point: Passage,
    /// The sides that this entry point judges for it, and that have no exemption.
    pub judged: Vec<Side>,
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
    pub(super) fn new(
        example: Counterexample,
        spec: &Specification,
        scope: &Scope,
        flows: &FlowTable,
    ) -> Self {
        let Counterexample { fault, packet, tracking, entry_point, judged } = example;
        let [source, destination] = [Field::source, Field::destination]
            .map(|field| spec.family.address(packet.get(field(spec.family))));
        let (client, server, port) = match tracking == Tracking::Reply {
            true => (destination, source, Field::TcpSrc),
            false => (source, destination, Field::TcpDst),
        };
        let number = packet.get(Field::IpProto) as u8;
        let service = match (Protocol::from_number(number), packet.icmp()) {
            (Some(protocol), _) => Service::Port(protocol, packet.get(port) as u16),
            (None, Some(reply)) if tracking == Tracking::Reply => {
                Service::Icmp(Icmp::answered_by(reply))
            }
            (None, Some(request)) => Service::Icmp(request),
            (None, None) => Service::Other(number),
        };
        let connection = Connection::new(client, server, service).on(spec.network);

        let mut rules = Vec::new();
        for (rule, denies) in
            judged.into_iter().filter_map(|side| spec.deciding_rule(&connection, side))
        {
            if denies {
                rules = vec![rule];
                break;
            }
            rules.push(rule);
        }

        let table = entry_point.entry;
        let exits = (0..=u8::MAX).filter(|&table| scope.is_exit(entry_point, table));
        let interpreter = Interpreter::new(flows).with_exits(exits);
        let (flow, tie) = match interpreter.run(table, packet.clone(), &tracking) {
            Ok(trace) => {
                let mut hits = Vec::from_iter(trace.hits.iter().map(|hit| hit.flow));
                hits.retain(|flow| Some(flow.key().table()) != scope.layout.counter_table());
                let flow = hits.iter().rfind(|flow| rule_number(flow) != 0).or(hits.last());
                (flow.copied().cloned(), None)
            }
            Err(RunError::Ambiguous(one, other)) => (Some(*one), Some(*other)),
            Err(RunError::StackUnderflow(flow) | RunError::Unsupported(flow)) => {
                (Some(*flow), None)
            }
            Err(RunError::Limit { .. }) => (None, None),
        };
        let is_tracked = scope.layout.conntrack == Conntrack::Host;
        Self { fault, connection, tracking, packet, table, rules, flow, tie, is_tracked }
    }

    /// The arguments with which `ovs-appctl` traces the packet on a bridge.
    pub fn trace(&self, bridge: &str) -> Vec<String> {
        let command = if self.table == 0 { "ofproto/trace" } else { "ofproto/trace-packet-out" };
        let mut arguments = vec![command.to_owned(), bridge.to_owned(), self.packet.to_string()];
        if !self.is_tracked {
            let state = match self.tracking {
                Tracking::New => "trk,new",
                Tracking::Reply => "trk,est,rpl",
                Tracking::Established
                | Tracking::RelatedToServer(_)
                | Tracking::RelatedToClient(_)
                | Tracking::Invalid => "trk,est",
            };
            arguments.extend(["--ct-next", state].map(str::to_owned));
        }
        arguments.extend((self.table != 0).then(|| format!("resubmit(,{})", self.table)));
        arguments
    }
}
