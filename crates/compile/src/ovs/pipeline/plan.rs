//! Makes a layout concrete: the number of each table, and the role of each register. A [`Plan`] is
//! made only from a layout that has passed its checks, so it has a number for every table that a
//! flow can need.

use std::collections::BTreeMap;

use tenantflow_cluster::{Side, SwitchPort};

use super::control::Bits;
use super::{Chain, Table};
use crate::flow::{Action, Flow, FlowKey, Match, Register, Subfield, Zone};
use crate::ovs::encode::{FreeBits, Identity};
use crate::ovs::layout::has_standalone_network_among;
use crate::ovs::provider::Table as ProviderTable;
use crate::{Config, Conntrack, Layout, Passage, Passages, Pipeline};

/// What the standalone pipeline has beyond the stage.
#[derive(Clone, Copy)]
pub(crate) struct Standalone {
    pub uplink: u16,
    pub host: u16,
    /// The default network's zone. A network's id is its zone.
    pub zone: u16,
    /// In how many low bits the zones of other networks differ from it.
    pub zone_bits: u8,
}

pub(crate) struct Plan {
    /// The layout that the stage sees, which the standalone pipeline has completed.
    pub layout: Layout,
    pub standalone: Option<Standalone>,
    numbers: BTreeMap<Table, u8>,
    /// How many tables each ordered tier of each side has.
    chain_length: usize,
    /// Owned. It names a rule to its counter, and the denying rule at the exit.
    pub rule: Register,
    /// Owned, so that it needs no saving across conntrack.
    pub control: Register,
    pub client: Vec<Register>,
    /// Lookups write here, also for the client.
    pub server: Vec<Register>,
    /// The address being looked up, the most significant part first. It overlaps `client`, and in a
    /// small layout `control`: both are loaded after the lookups.
    pub scratch: Vec<Register>,
    /// The borrowed registers among all of these.
    pub borrowed: Vec<Register>,
}

impl Plan {
    pub fn new(config: &Config) -> Result<Self, String> {
        let mut layout = config.layout.clone();
        layout.check()?;
        let standalone = match config.pipeline {
            Pipeline::StageOnly => None,
            Pipeline::Standalone { uplink, host } => Some(host_stage(&mut layout, uplink, host)?),
        };
        let chain_length = 1 + (layout.tables.len() - Layout::MIN_TABLES) / 4;
        let mut numbers = number_stage(&layout, chain_length);
        if standalone.is_some() {
            number_standalone(&mut layout, &mut numbers)?;
        }
        if let Some(stage) = &layout.provider {
            stage.check(&layout)?;
            let entries = [
                (ProviderTable::Ingress, stage.ingress.entry),
                (ProviderTable::Egress, stage.egress.entry),
            ];
            let inner = ProviderTable::INNER.iter().copied().zip(stage.tables.iter().copied());
            for (table, number) in inner.chain(entries) {
                numbers.insert(Table::Provider(table), number);
            }
        }

        let pool: Vec<Register> = layout.owned.iter().copied().chain(layout.borrowable()).collect();
        let rule = pool[0];
        let control = pool[1];
        let width = ((pool.len() - 1) / 2).min(Identity::MAX_REGISTERS);
        let rest: Vec<Register> =
            pool.iter().copied().filter(|&register| register != control).collect();
        let (server, others) = rest.split_at(width);
        let client = &others[..width];
        let scratch: Vec<Register> = others.iter().copied().chain([control]).take(4).collect();
        let used = |register: &Register| {
            [server, client, &scratch].iter().any(|set| set.contains(register))
        };
        let borrowed = layout.borrowable().filter(used).collect();
        let client = client.to_vec();
        let server = server.to_vec();
        Ok(Self {
            layout,
            standalone,
            numbers,
            chain_length,
            rule,
            control,
            client,
            server,
            scratch,
            borrowed,
        })
    }

    pub fn number(&self, table: Table) -> u8 {
        self.numbers[&table]
    }

    pub fn table(&self, number: u8) -> Option<Table> {
        self.numbers.iter().find(|(_, have)| **have == number).map(|(&table, _)| table)
    }

    /// The tables of a chain, in order.
    pub fn tables_of(&self, chain: Chain) -> impl ExactSizeIterator<Item = Table> + use<> {
        chain.tables(self.chain_length)
    }

    pub fn resubmit(&self, table: Table) -> Action {
        Action::Resubmit(self.number(table))
    }

    pub fn control(&self, (offset, bits): Bits) -> Subfield {
        Subfield::trusted(self.control, offset, bits)
    }

    /// The identity of the pod whose side is judged.
    pub fn subject(&self, side: Side) -> &[Register] {
        if side == Side::Egress { &self.client } else { &self.server }
    }

    /// The identity of the other end.
    pub fn peer(&self, side: Side) -> &[Register] {
        if side == Side::Egress { &self.server } else { &self.client }
    }

    /// The free bits of an empty identity.
    pub fn free_bits(&self) -> FreeBits {
        FreeBits::new(self.server.len())
    }

    /// The packets of the network with this id.
    pub fn network(&self, id: u32) -> Match {
        let field = self.layout.networks.as_ref().map(|networks| networks.field);
        field.map_or(Match::any(), |field| Match::any().exact(field, id.into()))
    }

    pub fn key(&self, table: Table, priority: u16, matches: Match) -> FlowKey {
        FlowKey::trusted(self.number(table), priority, matches)
    }

    /// A flow that belongs to no rule.
    pub fn flow(
        &self,
        table: Table,
        priority: u16,
        matches: Match,
        actions: impl Into<Box<[Action]>>,
    ) -> Flow {
        Flow::trusted(self.key(table, priority, matches), self.layout.cookie, actions)
    }
}

/// Completes `layout` with what the standalone pipeline decides as the stage's host.
fn host_stage(layout: &mut Layout, uplink: u16, host: u16) -> Result<Standalone, String> {
    let valid = |port| (1..=SwitchPort::MAX_OFPORT).contains(&port);
    // The bridge's own port, LOCAL, is a natural host port.
    if uplink == host || !valid(uplink) || !(valid(host) || host == 0xfffe) {
        return Err(format!(
            "the uplink, {uplink}, and the host port, {host}, must be two ports from 1 to {}",
            SwitchPort::MAX_OFPORT
        ));
    }
    let for_a_host =
        |setting| format!("{setting} is for the stage alone, not the standalone pipeline");
    let Conntrack::Stage(Zone::Fixed(zone)) = layout.conntrack else {
        return Err(for_a_host("conntrack that is not in a fixed zone"));
    };
    let settings = [
        ("an entry for each side", !matches!(layout.passages, Passages::Both(_))),
        ("an exit for denied packets", layout.deny.is_some()),
        ("a mark of host origin", layout.host_origin.is_some()),
        ("a network field", layout.networks.is_some()),
        ("table 0", layout.named_tables().any(|table| table == 0)),
    ];
    if let Some((setting, _)) = settings.into_iter().find(|&(_, set)| set) {
        return Err(for_a_host(setting));
    }
    if layout.first_pod_zone().is_some_and(|first| has_standalone_network_among(first, zone)) {
        return Err(format!(
            "podZones: the standalone pipeline needs them on the other side of 32768 from its zone, \
             {zone}, and clear of zone {}",
            zone ^ 0x8000
        ));
    }
    layout.embed(host, zone);
    let zone_bits = if layout.provider.is_some() { 10 } else { 16 };
    let ends = [zone & !0x3ff, zone | 0x3ff].map(u32::from);
    if layout.provider.iter().any(|stage| ends.iter().any(|&end| stage.has_zone(end))) {
        return Err(format!("provider: its zones must not come within 1024 of the zone {zone}"));
    }
    Ok(Standalone { uplink, host, zone, zone_bits })
}

fn number_stage(layout: &Layout, chain_length: usize) -> BTreeMap<Table, u8> {
    let side = |side| {
        let tiers = Chain::of(side).into_iter().flat_map(|chain| chain.tables(chain_length));
        [Table::Dispatch(side)].into_iter().chain(tiers)
    };
    let inner = Table::PRELUDE.into_iter().chain(Side::ALL.into_iter().flat_map(side));
    let inner = inner.chain([Table::Verdict, Table::Log]).zip(layout.tables.iter().copied());
    let entries = layout.entry_points().into_iter().enumerate();
    let entries = entries.map(|(direction, point)| (Table::Entry(direction), point.entry));
    let counters = layout.counter_table().map(|number| (Table::Count, number));
    inner.chain(entries).chain(counters).collect()
}

fn number_standalone(layout: &mut Layout, numbers: &mut BTreeMap<Table, u8>) -> Result<(), String> {
    let Passage { entry, mut accept } = layout.entry_points()[0];
    let is_named = |number| {
        layout.named_tables().any(|table| table == number)
            || layout.provider.as_ref().is_some_and(|stage| stage.tables.contains(&number))
    };
    let mut free: Vec<u8> = (0..=Flow::MAX_TABLE).filter(|&number| !is_named(number)).collect();
    let needed = if layout.provider.is_some() { 6 } else { 4 };
    if free.len() < needed || free[0] != 0 {
        return Err(format!(
            "the standalone pipeline needs {needed} tables that the layout leaves free, 0 among them"
        ));
    }
    let mut take_after = |table: Option<u8>| {
        free.remove(free.iter().position(|&number| Some(number) > table).unwrap_or(0))
    };
    let first = layout.provider.is_some().then(|| take_after(None));
    for table in [Table::PortSecurity, Table::UplinkGuard, Table::NeighborGuard] {
        numbers.insert(table, take_after(None));
    }
    if let Some((stage, first)) = layout.provider.as_mut().zip(first) {
        stage.ingress = Passage { entry: first, accept: numbers[&Table::PortSecurity] };
        stage.egress = Passage { entry: accept, accept: take_after(Some(accept)) };
        (stage.inbound, accept) = (entry, stage.egress.accept);
    }
    numbers.extend([(Table::Deliver, accept), (Table::Local, take_after(Some(accept)))]);
    Ok(())
}
