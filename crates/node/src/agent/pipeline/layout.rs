//! Numbers the pipeline's tables, registers and conntrack zones.
//!
//! Every number that the agent's flows use is given out here, and [`config`] tells the compiler which ones its
//! stages may have. So the agent's flows and the compiler's never share a table or overwrite each other's state.

use tenantflow::backend::NatZones;
use tenantflow::compile::flow::{Field, Meter, Register, Subfield, Term, Zone};
use tenantflow::compile::{
    Config, Conntrack, Layout, Networks, Passage, Passages, PodZones, ProviderLayout,
};
use tenantflow::dns;
use tenantflow::model::DEFAULT_NETWORK;

use crate::agent::settings::Settings;

#[derive(Clone, Copy)]
pub enum Table {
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
    /// Translates to the endpoint that has been picked.
    Endpoint,
    /// Picks the output port, the MAC and the tunnel's far end.
    Route,
    /// Reads the port of UDP that is for no pod.
    Outside,
    /// Drops the packet if it goes to the tunnel's UDP port.
    TunnelPort,
    /// The stage has the tables from here to the next.
    Stage = 10,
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
    /// The provider stage's entry for what a router may carry. That stage owns the tables after `Output`.
    Provider = 60,
    Output,
    /// After `Balance`, finds the Service of an address and port.
    Frontend = 190,
    /// Has the learnt flows that give a client its last endpoint.
    Affinity,
    /// Answers a pod that asks for its gateway's MAC.
    Neighbor,
    /// Hands a packet to the agent.
    Punt,
    /// On the userspace datapath, readies an ICMPv6 error for `UndoDnat`'s translation.
    Icmpv6Error,
    /// After `Frontend`, hashes a new connection to one of so many endpoints.
    Pick,
    /// On an old userspace datapath, picks out the first packets that no Service has translated.
    Untranslated,
    /// After that, commits one, and moves its port if a Service's connection has it.
    Collision,
    /// After `Dns`, keeps each tenant to its share of the way to the agent.
    DnsMeter = 200,
    /// Between `Answer` and `Mark`, leaves out the packets that must not commit.
    Markable,
    /// Enters the stage, with all but the answers to rejected packets.
    Policy,
}

/// The table that the switch fills itself.
pub const LEARNED_TABLE: u8 = Table::Affinity as u8;

pub const POLICY_ZONE: u16 = 0x7400;
/// A connection to a Service is translated in a zone of its client's, so that it counts against the
/// limit of the client's tenant.
pub const SERVICE_ZONES: NatZones = NatZones { pod_offset: PodZones::COUNT, host: 0x7401 };
/// The first of the zones in which policy tracks pods' connections. Those for Services follow them.
const POD_ZONES: u16 = 0xa000;
pub const HAIRPIN_ZONE: Zone = Zone::Fixed(0x7402);
/// In a zone for policy, the bit of `ct_mark` on a connection that a DNS answer has let open.
const ANSWER_MARK: u8 = 0;

/// Holds an [`Origin`], [`TO_SERVICE`], [`TO_NODE`] and [`sender_zone`].
pub const FLAGS: Register = Register::ALL[0];
/// The output port.
pub const OUTPUT: Register = Register::ALL[1];
/// Holds a value from one table to the next. The stage then overwrites it.
pub const SCRATCH: Register = Register::ALL[2];
/// The protocol and the port of a new connection to a Service.
pub const PORT: Register = Register::ALL[3];

/// The packet was sent to an address that a Service may have.
pub const TO_SERVICE: u128 = 0b100;
/// That address is a node's.
pub const TO_NODE: u128 = 0b1000;

/// In a pod's zone for Services, the bit of `ct_mark` that keeps a connection on its way by the
/// host, where the pod's packets would otherwise take a tunnel or a router.
pub const BY_HOST: u8 = 0;
/// In the same zone, the bit that tells a connection without a reply from one that has no entry.
pub const COMMITTED: u8 = 1;

/// Where a packet has entered the bridge.
#[derive(Clone, Copy)]
pub enum Origin {
    Pod,
    Tunnel,
    /// The host itself sent it.
    Host,
    /// The host or a router has passed it on for someone else.
    Forwarded,
}

impl Origin {
    pub fn term(self) -> Term {
        Term::masked(FLAGS, self as u128, 0b11)
    }
}

/// Bits of a field. They are constants, so a mistake shows at the agent's first start.
pub fn bits(field: impl Into<Field>, offset: u8, bits: u8) -> Subfield {
    Subfield::new(field, offset, bits).expect("the layout names bits that the field has")
}

/// The value of [`PORT`].
pub fn port_key(protocol: u8, port: u16) -> u128 {
    u128::from(protocol) << 16 | u128::from(port)
}

/// The id of the packet's network, which is also its zone for policy.
pub fn network() -> Subfield {
    bits(Field::Metadata, 0, 16)
}

/// The zone of the sender's connections to Services, or 0 if it uses none of this node's.
pub fn sender_zone() -> Subfield {
    bits(FLAGS, 16, 16)
}

/// The same for the receiver.
pub fn receiver_zone() -> Subfield {
    bits(Field::Metadata, 48, 16)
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

pub fn dns_layout() -> dns::Layout {
    dns::Layout {
        cookie: Layout::default().cookie,
        marking: [Table::Answer, Table::Markable, Table::Mark].map(|table| table as u8),
        after_marking: Table::UndoDnat as u8,
        intercepting: [Table::Dns as u8, Table::DnsMeter as u8],
        after_intercepting: Table::Provider as u8,
        register: SCRATCH,
        answer_mark: ANSWER_MARK,
    }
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
    let (entry, accept) = (Table::Stage as u8, Table::Accepted as u8);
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
    layout.log =
        (settings.log_denials > 0).then(|| Meter::new(Meter::default().id, settings.log_denials));
    layout.reject =
        (settings.reject_rate > 0).then(|| Meter::new(Layout::REJECT.id, settings.reject_rate));
    Config::stage(&settings.node, layout)
}
