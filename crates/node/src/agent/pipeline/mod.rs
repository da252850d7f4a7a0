//! The agent's stages around the library's.
//!
//! ```text
//! PROVIDER ─▶ admit ─▶ undo SNAT ─▶ Service ─▶ route ─▶ POLICY ─▶ undo DNAT, or SNAT ─▶ DNS ─▶ PROVIDER ─▶ output
//! ```
//!
//! Policy is about real addresses. So whatever reveals one comes before it, and whatever hides one
//! after it, for replies as for requests. A packet that no flow of a table matches is dropped.
//!
//! Each pod has a conntrack zone for translations, and the host has one. A packet passes its
//! sender's before policy and its receiver's after it, so policy sees the same ports both ways.

mod dns;
mod frame;
mod nodes;
mod pods;
mod punt;
mod services;

use std::net::IpAddr;

use tenantflow::backend::NatZones;
use tenantflow::compile::flow::{
    Action, CtState, Field, Flow, FlowTable, Match, Meter, Nat, Register, Subfield, Term, Zone,
};
use tenantflow::compile::{
    Config, Conntrack, Layout, Networks, Passage, Passages, PodZones, ProviderLayout,
};
use tenantflow::model::{Cidr, DEFAULT_NETWORK, Family};

pub use dns::{Interception, RESOLVER};
pub use nodes::Routed;
pub use pods::LocalPod;
pub use punt::{Punt, RESPONDER, resume};

use super::cluster::Member;
use super::settings::Settings;

#[derive(Clone, Copy)]
enum Table {
    /// Notes where a packet comes from, and lets a pod send only as itself.
    Admit = 1,
    /// Checks the sources of the host's and the tunnel's packets.
    Guard,
    /// Gives the replies of hairpinned connections their real destination.
    UndoSnat,
    /// Picks out what may be for a Service, and commits the rest in its sender's zone.
    Service,
    /// Loads the port of a new connection.
    Balance,
    /// Translates to the endpoint that `Frontend` has picked.
    Endpoint,
    /// Picks the output port, the MAC and the tunnel's far end.
    Route,
    /// Reads the port of UDP that is for no pod.
    Outside,
    /// Drops it if that is the tunnel's.
    TunnelPort,
    /// The stage has the tables from here to the next.
    Policy = 10,
    /// Gives what is on a provider network back to the provider stage.
    Accepted = 50,
    /// Picks out connections to the addresses of DNS answers.
    Answer,
    /// Gives replies the Service's address back, and hides the source of a hairpin.
    UndoDnat,
    /// After `Service`, asks conntrack for the endpoint of an open connection.
    Lookup,
    /// Hands the resolver's answers to the agent.
    Dns,
    /// Puts what the provider stage does not take on the pod network, before `Admit`.
    Enter,
    /// Notes that what a router brings comes from the outside, before `Route`.
    Inbound,
    /// Marks what `Answer` has picked out, in the zone that policy tracks it in.
    Mark,
    /// After `UndoDnat`, notes in conntrack that a connection came from the host.
    FromHost,
    /// The provider stage takes what is for a router, and has the tables after the next.
    Provider = 60,
    Output,
    /// After `Balance`, finds the Service of an address and port, and picks an endpoint.
    Frontend = 190,
    /// Has the learnt flows that give a client its last endpoint.
    Affinity,
    /// Answers a pod that asks for its gateway's MAC.
    Neighbor,
    /// Hands a packet to the agent.
    Punt,
    /// On the userspace datapath, readies an ICMPv6 "packet too big" for `UndoDnat`'s translation.
    TooBig,
    /// After `Dns`, keeps each tenant to its share of the way to the agent.
    DnsMeter = 200,
    /// Between `Answer` and `Mark`, leaves out the packets that must not commit.
    Markable,
}

/// The table that the switch fills itself.
pub const LEARNED_TABLE: u8 = Table::Affinity as u8;

const POLICY_ZONE: u16 = 0x7400;
/// A connection to a Service is translated in a zone of its client's, so that it counts against the
/// limit of the client's tenant.
pub const SERVICE_ZONES: NatZones = NatZones { pod_offset: PodZones::COUNT, host: 0x7401 };
/// The first of the zones in which policy tracks pods' connections. Those for Services follow them.
const POD_ZONES: u16 = 0xa000;
const HAIRPIN_ZONE: Zone = Zone::Fixed(0x7402);
pub const ANSWER_MARK: u8 = 0;

/// Holds an [`Origin`], [`TO_SERVICE`], [`TO_NODE`] and [`sender_zone`].
const FLAGS: Register = Register::ALL[0];
/// The output port.
pub const OUTPUT: Register = Register::ALL[1];
/// Holds a value from one table to the next. The stage then overwrites it.
const SCRATCH: Register = Register::ALL[2];
/// The protocol and the port of a new connection to a Service.
const PORT: Register = Register::ALL[3];

/// The packet was sent to an address that a Service may have.
const TO_SERVICE: u128 = 0b100;
/// That address is a node's.
const TO_NODE: u128 = 0b1000;

/// In a pod's zone for Services, the bit of `ct_mark` that keeps a connection on its way by the
/// host, where the pod's packets would otherwise take a tunnel or a router.
const BY_HOST: u8 = 0;

#[derive(Clone, Copy)]
enum Origin {
    Pod,
    Tunnel,
    /// The host itself sent it.
    Host,
    Forwarded,
}

impl Origin {
    fn term(self) -> Term {
        Term::masked(FLAGS, self as u128, 0b11)
    }
}

fn network() -> Subfield {
    Subfield::new(Field::Metadata, 0, 16).unwrap_or(Field::Metadata.into())
}

/// The zone of the sender's connections to Services, or 0 if it uses none of this node's.
fn sender_zone() -> Subfield {
    Subfield::new(FLAGS, 16, 16).unwrap_or(FLAGS.into())
}

/// The same for the receiver.
fn receiver_zone() -> Subfield {
    Subfield::new(Field::Metadata, 48, 16).unwrap_or(Field::Metadata.into())
}

/// Whether policy tracks connections of the pod network in this zone.
pub fn is_policy_zone(zone: u16) -> bool {
    zone == POLICY_ZONE || (POD_ZONES..POD_ZONES + PodZones::COUNT).contains(&zone)
}

/// Whether connections to Services are translated in it.
pub fn is_service_zone(zone: u16) -> bool {
    let policy_zone = zone.checked_sub(SERVICE_ZONES.pod_offset).filter(|&zone| zone >= POD_ZONES);
    zone == SERVICE_ZONES.host || policy_zone.is_some_and(is_policy_zone)
}

pub fn provider_layout() -> ProviderLayout {
    let mut layout = ProviderLayout::default();
    layout.ingress = Passage { entry: 0, accept: Table::Enter as u8 };
    layout.egress = Passage { entry: Table::Provider as u8, accept: Table::Output as u8 };
    layout.inbound = Table::Inbound as u8;
    layout
}

/// What the stages may use, and what they must know of these stages.
pub fn config(settings: &Settings) -> Config {
    let mut layout = Layout::default();
    let (entry, accept) = (Table::Policy as u8, Table::Accepted as u8);
    layout.passages = Passages::Both(Passage { entry, accept });
    layout.tables = (entry + 1..accept).collect();
    layout.owned.retain(|register| ![FLAGS, OUTPUT].contains(register));
    // A network's id is its zone.
    layout.conntrack = Conntrack::Stage(Zone::Field(network()));
    layout.networks =
        Some(Networks::new(network(), [(DEFAULT_NETWORK.into(), POLICY_ZONE.into())].into()));
    layout.pod_zones = PodZones::From(POD_ZONES);
    layout.provider = Some(provider_layout());
    layout.host_origin = Some(Origin::Host.term());
    layout.answer_mark = Some(ANSWER_MARK);
    layout.log = settings.log_denials.map(|rate| Meter::new(Meter::default().id, rate));
    Config::stage(&settings.node, layout)
}

/// All that the flows depend on, but for other nodes, pods, Services and DNS answers.
#[derive(PartialEq)]
pub struct Pipeline {
    own: Member,
    host: u16,
    tunnel: u16,
    tunnel_udp: u16,
    is_userspace: bool,
    resolvers: Vec<IpAddr>,
    dns_rate: u32,
}

impl Pipeline {
    pub fn new(
        settings: &Settings,
        own: Member,
        [host, tunnel]: [u16; 2],
        is_userspace: bool,
        resolvers: Vec<IpAddr>,
    ) -> Self {
        Self {
            own,
            host,
            tunnel,
            tunnel_udp: settings.tunnel().1,
            is_userspace,
            resolvers,
            dns_rate: settings.dns_rate,
        }
    }

    /// Has the connections to an address outlast its answer. See [`Layout::answer_mark`].
    pub fn answer(&self, address: IpAddr, is_current: bool) -> FlowTable {
        let mut flows = Flows::default();
        if is_current {
            flows.add(Table::Answer, 100, Match::destination(address), [next(Table::Markable)]);
        }
        flows.0
    }
}

#[derive(Default)]
struct Flows(FlowTable);

impl Flows {
    /// Objects can ask for what no flow can do, or for the same flow twice. The first stands.
    fn add(
        &mut self,
        table: Table,
        priority: u16,
        matches: Match,
        actions: impl Into<Box<[Action]>>,
    ) {
        // Those of the stage's cookie go in its bundles.
        static COOKIE: std::sync::LazyLock<u64> =
            std::sync::LazyLock::new(|| Layout::default().cookie);
        let flow = Flow::new(table as u8, priority, matches, actions);
        if let Err(error) = flow.and_then(|flow| self.0.insert(flow.with_cookie(*COOKIE))) {
            tracing::warn!(%error, "a flow is left out");
        }
    }
}

fn next(table: Table) -> Action {
    Action::Resubmit(table as u8)
}

fn translate(zone: Zone, nat: Nat, table: Table) -> Action {
    Action::Translate { zone, table: table as u8, nat }
}

/// A valid, tracked packet that has these flags too.
fn tracked(flags: u128) -> Term {
    let flags = flags | CtState::TRACKED;
    Term::masked(Field::CtState, flags, flags | CtState::INVALID)
}

fn each_family() -> impl Iterator<Item = (Family, Match)> {
    Family::ALL.into_iter().map(|family| (family, Match::ip(family)))
}

fn icmp(family: Family) -> Match {
    Match::protocol(family, if family == Family::V4 { 1 } else { 58 })
}
