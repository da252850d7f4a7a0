//! The scope is the part of a bridge that the proof is about: its tables, entry points and exits.
//!
//! It comes from the configuration alone, so the flows have no say in what is checked.

use std::collections::BTreeSet;

use tenantflow_cluster::DEFAULT_NETWORK;
use tenantflow_compile::flow::{Field, Flow, FlowTable, Term, Zone};
use tenantflow_compile::{Config, Conntrack, Layout, Networks, Passage, Passages, Pipeline};

/// The part of a bridge that is verified.
pub(super) struct Scope {
    pub layout: Layout,
    /// The uplink and the host port, if that is the whole standalone pipeline.
    pub standalone: Option<[u16; 2]>,
    /// The tables of the policy stage.
    tables: BTreeSet<u8>,
}

impl Scope {
    pub fn new(config: &Config) -> Self {
        let mut layout = config.layout.clone();
        let mut standalone = None;
        let has_provider = layout.provider.take().is_some();
        if let Pipeline::Standalone { uplink, host, .. } = config.pipeline {
            layout.host_origin = Some(Term::new(Field::InPort, host.into()));
            standalone = (!has_provider).then_some([uplink, host]);
            // The provider stage does NAT, so only the policy stage can be followed.
            if let (true, Conntrack::Stage(Zone::Fixed(zone))) = (has_provider, layout.conntrack) {
                layout.embed(host, zone);
            }
        }
        Self { tables: layout.filled_tables(), layout, standalone }
    }

    pub fn has_table(&self, table: u8) -> bool {
        self.standalone.is_some() || self.tables.contains(&table)
    }

    /// What the host sets for a packet of a network, or `None` if the stage gets none.
    pub fn network(&self, name: &str) -> Option<Option<Term>> {
        match &self.layout.networks {
            Some(Networks { field, ids, .. }) => {
                ids.get(name).map(|&id| Some(Term::new(*field, id.into())))
            }
            None => (self.standalone.is_some() || name == DEFAULT_NETWORK).then_some(None),
        }
    }

    /// Each way in, with whether it judges the sender's side and whether the receiver's.
    pub fn entry_points(&self) -> Vec<(Passage, [bool; 2])> {
        match self.layout.passages {
            Passages::Both(entry_point) if self.standalone.is_some() => {
                vec![(Passage { entry: 0, ..entry_point }, [true; 2])]
            }
            Passages::Both(entry_point) => vec![(entry_point, [true; 2])],
            Passages::PerSide { egress, ingress } => {
                vec![(egress, [true, false]), (ingress, [false, true])]
            }
        }
    }

    pub fn is_exit(&self, entry_point: Passage, table: u8) -> bool {
        self.standalone.is_none() && (table == entry_point.accept || !self.has_table(table))
    }
}

/// Whether [`verify`](super::verify) reads this table. Others may hold anything.
pub fn reads_table(config: &Config, table: u8) -> bool {
    Scope::new(config).has_table(table)
}

/// The uplink and the host port that the flows of a standalone pipeline were made for. It lets both
/// send anything, and has further guards for the uplink.
pub fn uplink_and_host(flows: &FlowTable) -> Option<(u16, u16)> {
    let port = |flow: &Flow| Some(flow.key().matches().term(Field::InPort)?.value as u16);
    let is_bare =
        |flow: &&Flow| flow.key().matches().terms().len() == 1 && !flow.actions().is_empty();
    let bare = Vec::from_iter(flows.iter().filter(is_bare).filter(|flow| port(flow).is_some()));
    let level = |flow: &Flow| (flow.key().table(), flow.key().priority());
    let mut levels = bare.chunk_by(|left, right| level(left) == level(right));
    let Some(&[one, other]) = levels.rfind(|flows| flows.len() == 2) else { return None };
    let in_table = || flows.unordered().filter(|flow| flow.key().table() == one.key().table());
    let uses = |wanted| in_table().filter(|flow| port(flow) == port(wanted)).count();
    if uses(one) > uses(other) { port(one).zip(port(other)) } else { port(other).zip(port(one)) }
}
