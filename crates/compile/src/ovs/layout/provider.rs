//! What a host pipeline gives the provider stage.

use std::collections::BTreeSet;

use tenantflow_model::provider::AllocationRecord;

use super::{Conntrack, Layout, Passage, Passages};
use crate::flow::{Field, Flow, Subfield, Zone};
use crate::ovs::provider::Table;

/// Where the provider stage goes. It stands first and last in its host's pipeline.
///
/// The policy stage must have one passage, and take its zone from the field of `networks`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProviderLayout {
    /// Every packet starts here. Those of no provider network go on to the host.
    pub ingress: Passage,
    /// Every packet that policy has accepted comes here: at once if it is on a provider network, and
    /// otherwise before its output. Those that no router takes go on to the host.
    pub egress: Passage,
    /// The host's table for packets from the outside to a local pod. They have yet to pass policy.
    pub inbound: u8,
    /// The inner tables: at least [`ProviderLayout::MIN_TABLES`].
    pub tables: BTreeSet<u8>,
    /// The first of the stage's [`ProviderLayout::ZONES`] conntrack zones. They are network ids too.
    pub zones: u16,
    /// 32 bits that the stage may overwrite in packets that it takes, and that policy leaves alone.
    pub scratch: Subfield,
}

impl Default for ProviderLayout {
    fn default() -> Self {
        Self {
            ingress: Passage { entry: 0, accept: 1 },
            egress: Passage { entry: 60, accept: 61 },
            inbound: 9,
            tables: (62..100).collect(),
            zones: 0x8000,
            scratch: Subfield::trusted(Field::Metadata, 16, 32),
        }
    }
}

const _: () = assert!(Table::INNER.len() <= ProviderLayout::MIN_TABLES);

impl ProviderLayout {
    /// The fewest inner tables. Some are kept for later versions.
    pub const MIN_TABLES: usize = 32;
    /// How many zones the stage has: one for policy and one for NAT, for each network.
    pub const ZONES: u16 = 2 * (AllocationRecord::MAX_ID + 1);

    /// The conntrack zone in which the network with this id is translated.
    pub fn nat_zone(&self, id: u16) -> u16 {
        self.zones.wrapping_add(id.wrapping_mul(2)).wrapping_add(1)
    }

    pub(crate) fn has_zone(&self, zone: u32) -> bool {
        zone.checked_sub(self.zones.into()).is_some_and(|it| it < Self::ZONES.into())
    }

    pub(crate) fn filled_tables(&self) -> impl Iterator<Item = u8> {
        self.tables.iter().copied().chain([self.ingress.entry, self.egress.entry])
    }

    /// `layout` is as the policy stage sees it.
    pub(crate) fn check(&self, layout: &Layout) -> Result<(), String> {
        let require =
            |holds: bool, cause: &str| holds.then_some(()).ok_or(format!("provider: {cause}"));
        let networks = layout
            .networks
            .as_ref()
            .filter(|it| layout.conntrack == Conntrack::Stage(Zone::Field(it.field)));
        let Some(networks) = networks.filter(|_| matches!(layout.passages, Passages::Both(_)))
        else {
            return require(
                false,
                "it needs one entry, and `networks` in the field that is also the zone",
            );
        };
        require(self.zones.checked_add(Self::ZONES - 1).is_some(), "its 8192 zones do not fit")?;
        require(
            networks.ids.values().all(|&id| !self.has_zone(id)),
            "a network's id is one of its 8192 zones",
        )?;

        let is_apart = |field: Field, mask: u128| {
            field != self.scratch.field() || mask & self.scratch.mask() == 0
        };
        let is_free = match self.scratch.field() {
            Field::Reg(register) => !layout.owned.contains(&register),
            field => field == Field::Metadata,
        };
        let is_free = is_free && is_apart(networks.field.field(), networks.field.mask());
        let is_free = is_free && layout.host_origin.is_none_or(|it| is_apart(it.field, it.mask));
        require(
            is_free && self.scratch.bits() == 32,
            "scratch must be 32 bits of metadata or a register, with no other use",
        )?;

        require(
            self.tables.len() >= Self::MIN_TABLES,
            &format!("it needs {} tables", Self::MIN_TABLES),
        )?;
        let entry = layout.entry_points()[0].entry;
        let mut filled = BTreeSet::from_iter(layout.tables.iter().copied().chain([entry]));
        require(
            self.filled_tables().all(|it| it <= Flow::MAX_TABLE && filled.insert(it)),
            "one of its tables has another use, or is over 253",
        )?;
        let is_hosts = |table: u8| table <= Flow::MAX_TABLE && !filled.contains(&table);
        let exits = [self.ingress.accept, self.egress.accept].into_iter().chain(layout.deny);
        let accept = Some(layout.entry_points()[0].accept).filter(|&it| it != self.egress.entry);
        let inbound = Some(self.inbound).filter(|&it| it != entry);
        require(
            exits.chain(accept).chain(inbound).all(is_hosts),
            "an exit must be one of the host's tables",
        )
    }
}
