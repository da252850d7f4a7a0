//! Describes what a host pipeline gives the policy stage: tables, registers, a cookie and conntrack
//! zones. The stage is a guest, and touches nothing that its [`Layout`] does not name.

mod check;
mod entry;
mod file;
mod pod_zones;
mod provider;

use std::collections::{BTreeMap, BTreeSet};

use tenantflow_cluster::{DEFAULT_NETWORK, Mode};

pub use entry::{Passage, Passages};
pub use pod_zones::PodZones;
pub(crate) use pod_zones::has_standalone_network_among;
pub use provider::ProviderLayout;

use crate::flow::{Field, FlowTable, Match, Meter, Register, Subfield, Term, Zone};

use crate::ovs::pipeline::control;

/// Who runs the connection tracker for policy. That zone must do no NAT.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conntrack {
    /// The stage tracks every IP packet, in this zone or one of the [`PodZones`], and commits what it
    /// accepts.
    Stage(Zone),
    /// The host tracks packets before each entry. After the last exit it commits new connections,
    /// and every fragment: that holds later fragments back until their first one is accepted.
    Host,
}

/// How the stage tells the networks of pods' attachments apart.
///
/// Networks whose addresses overlap also need a conntrack zone each.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Networks {
    /// Where the host puts the id of a packet's network.
    pub field: Subfield,
    /// The id of each network, by name.
    pub ids: BTreeMap<String, u32>,
}

/// The tables, registers and conventions with which the policy stage is a guest in a pipeline.
///
/// It deserializes from the layout file, in which every field is optional.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(try_from = "file::LayoutFile", into = "file::LayoutFile")]
#[non_exhaustive]
pub struct Layout {
    /// The stage's inner tables: at least [`Layout::MIN_TABLES`]. More hold more ordered rules.
    pub tables: BTreeSet<u8>,
    /// The entries, and the exits for accepted packets.
    pub passages: Passages,
    /// The host's table to which denied packets go, or `None` to drop them. The lowest owned
    /// register then holds the low 32 bits of the denying rule's cookie, or 0 for a packet that
    /// belongs to no valid connection.
    pub deny: Option<u8>,
    /// The registers that the stage may overwrite, at least two. It leaves them zero.
    pub owned: BTreeSet<Register>,
    /// The registers that the stage may use if it restores them. It passes over any that
    /// `host_origin` or `networks` names, and needs [`Layout::MIN_REGISTERS`] in all.
    pub borrowed: BTreeSet<Register>,
    /// The value that every flow's cookie has under `cookie_mask`.
    pub cookie: u64,
    /// The cookie bits that mark flows as ours. The low 32 bits must be clear: they name rules.
    pub cookie_mask: u64,
    /// What marks a packet that this node originates, in `in_port`, `pkt_mark`, `metadata` or a
    /// register. With `None`, no packet has the node's exemption.
    pub host_origin: Option<Term>,
    /// Who runs the connection tracker.
    pub conntrack: Conntrack,
    /// The zones in which the stage tracks local pods' connections, in place of that of `conntrack`.
    pub pod_zones: PodZones,
    /// The networks, or `None` if all packets are on the default network.
    pub networks: Option<Networks>,
    /// How packets that a rule denies are logged, or `None` to log nothing. Each tenant has two meters
    /// of this rate, for denials and for audits, among the 8192 ids from this one on.
    pub log: Option<Meter>,
    /// How packets that a rule rejects get to the program that answers them, or `None` to drop them.
    /// Each tenant has two meters of this rate, for what its pods send and for what is sent to them,
    /// among the 8192 ids from this one on.
    pub reject: Option<Meter>,
    /// The bit of `ct_mark` that the host sets, in the policy zone, on accepted connections to the
    /// addresses of DNS answers. For those, an answer's expired addresses still count.
    pub answer_mark: Option<u8>,
    /// Where the flows of provider networks go, or `None` for no such flows.
    pub provider: Option<ProviderLayout>,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            tables: (11..50).collect(),
            passages: Passages::Both(Passage { entry: 10, accept: 50 }),
            deny: None,
            owned: Register::ALL.into(),
            borrowed: Register::ALL.into(),
            cookie: 0x7466 << 48,
            cookie_mask: 0xffff << 48,
            host_origin: None,
            conntrack: Conntrack::Stage(Zone::Fixed(Self::DEFAULT_ZONE)),
            pod_zones: PodZones::Auto,
            networks: None,
            log: None,
            reject: None,
            answer_mark: None,
            provider: None,
        }
    }
}

impl Layout {
    /// The fewest inner tables that the stage works with.
    pub const MIN_TABLES: usize = 19;
    /// The fewest registers, owned and borrowed together, that the stage works with.
    pub const MIN_REGISTERS: usize = 6;
    /// A value for `reject` whose ids follow those of the default `log`.
    pub const REJECT: Meter = Meter::new(0x9400, 100);
    /// How many ids the meters take, from that of `log` on, and from that of `reject`.
    pub(crate) const METERS: u32 = 8192;

    /// Completes it as the standalone pipeline does for the stage, with `zone` for the default network.
    #[doc(hidden)]
    pub fn embed(&mut self, host_port: u16, zone: u16) {
        let field = Subfield::trusted(Field::Metadata, 0, 16);
        self.host_origin = Some(Term::new(Field::InPort, host_port.into()));
        self.conntrack = Conntrack::Stage(Zone::Field(field));
        self.networks =
            Some(Networks { field, ids: [(DEFAULT_NETWORK.into(), zone.into())].into() });
    }

    /// The tables in which the stages may have flows: the inner ones and the entries.
    #[doc(hidden)]
    pub fn filled_tables(&self) -> BTreeSet<u8> {
        let entries = self.entry_points().into_iter().map(|point| point.entry);
        let provider = self.provider.iter().flat_map(ProviderLayout::filled_tables);
        self.tables.iter().copied().chain(entries).chain(provider).collect()
    }

    /// The table that has one flow for each rule, with its cookie, to count what the rule decides.
    pub fn counter_table(&self) -> Option<u8> {
        self.tables.last().copied()
    }

    /// Whether the rules' counters among `flows` show that another layout made them. Their registers
    /// would then be misread.
    #[doc(hidden)]
    pub fn is_contradicted_by(&self, flows: &FlowTable) -> bool {
        let counters = flows.unordered().filter(|flow| {
            Some(flow.key().table()) == self.counter_table()
                && flow.cookie() & self.cookie_mask == self.cookie
                && flow.cookie() != self.cookie
        });
        let mut fields = counters
            .flat_map(|flow| flow.key().matches().terms())
            .map(|term| term.field)
            .peekable();
        let rule = self.owned.first().map(|&register| Field::Reg(register));
        fields.peek().is_some() && !fields.any(|field| Some(field) == rule)
    }

    /// The cookie and the mode of the rule that had a packet logged, from the packet's registers.
    #[doc(hidden)]
    pub fn logged_by(&self, fields: &Match) -> Option<(u64, Mode)> {
        let mut owned = self.owned.iter().map(|&register| fields.reported(register.into()) as u64);
        let rule = owned.next()?;
        let control = owned.next()?;
        let audits = control >> control::DRY_RUN.0 & 1 == 1;
        Some((self.cookie | rule, if audits { Mode::Audit } else { Mode::Enforce }))
    }

    #[doc(hidden)]
    pub fn entry_points(&self) -> Vec<Passage> {
        match self.passages {
            Passages::Both(point) => vec![point],
            Passages::PerSide { egress, ingress } => vec![egress, ingress],
        }
    }

    /// The tables that the stage fills or sends packets to.
    pub(crate) fn named_tables(&self) -> impl Iterator<Item = u8> {
        let ends = self.entry_points().into_iter().flat_map(|point| [point.entry, point.accept]);
        self.tables.iter().copied().chain(ends).chain(self.deny)
    }

    /// The borrowed registers that the stage does not have to read while it runs.
    pub(crate) fn borrowable(&self) -> impl Iterator<Item = Register> {
        let lent = self.borrowed.difference(&self.owned).copied();
        lent.filter(|&register| self.inputs().all(|(_, field)| field != register.into()))
    }

    fn inputs(&self) -> impl Iterator<Item = (&'static str, Field)> {
        let networks = self.networks.as_ref().map(|networks| ("networks", networks.field.field()));
        self.host_origin.map(|term| ("hostOrigin", term.field)).into_iter().chain(networks)
    }

    /// What selects the packets of a network, or `None` if the layout has no id for it.
    pub(crate) fn network(&self, name: &str) -> Option<Match> {
        let Some(Networks { field, ids }) = &self.networks else {
            return (name == DEFAULT_NETWORK).then(Match::any);
        };
        ids.get(name).map(|&id| Match::any().exact(*field, id.into()))
    }
}

impl Networks {
    /// Networks with these ids in `field`. The default network must be among them.
    pub fn new(field: Subfield, ids: BTreeMap<String, u32>) -> Self {
        Self { field, ids }
    }
}
