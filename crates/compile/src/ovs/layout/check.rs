//! Checks that a layout can work, before any flow is made. It refuses one in which two uses share a
//! table, a register or a zone, because the stage would then corrupt its host or misjudge packets.
//! Each error names the setting at fault.

use std::collections::BTreeSet;

use tenantflow_cluster::DEFAULT_NETWORK;

use super::{Conntrack, Layout, Networks, Passage, Passages, ProviderLayout};
use crate::flow::{Field, Flow, Match, Meter, Zone};

impl Layout {
    pub(crate) fn check(&self) -> Result<(), String> {
        self.check_tables()?;
        self.check_registers()?;
        self.check_pod_zones()?;
        if self.cookie_mask as u32 != 0 || self.cookie & !self.cookie_mask != 0 {
            return Err("the cookie must lie within its mask, and the mask must leave the low \
                        32 bits clear for rules"
                .to_owned());
        }
        if self.cookie == 0 {
            return Err("the cookie cannot be 0, which every flow without one has".to_owned());
        }
        if let Some(term) = self.host_origin {
            if term.mask == 0 {
                return Err("hostOrigin has an empty mask, so it would mark every packet".into());
            }
            Flow::new(0, 0, term.into(), []).map_err(|error| format!("hostOrigin: {error}"))?;
        }
        if self.answer_mark.is_some_and(|bit| bit >= 32) {
            return Err("answerMark: ct_mark has bits 0 to 31".to_owned());
        }
        let ids = 1..=Meter::MAX_ID - Self::METERS;
        for (setting, meter) in [("log", self.log), ("reject", self.reject)] {
            if meter.is_some_and(|meter| meter.rate == 0 || !ids.contains(&meter.id)) {
                let room = format!("with room for {} ids", Self::METERS);
                return Err(format!(
                    "{setting}: the meter's id and rate must be from 1 up, {room}"
                ));
            }
        }
        if self
            .log
            .zip(self.reject)
            .is_some_and(|(log, reject)| log.id.abs_diff(reject.id) < Self::METERS)
        {
            return Err(format!("reject: its meter must be {} ids from that of log", Self::METERS));
        }
        self.networks.as_ref().map_or(Ok(()), Networks::check)
    }

    fn check_tables(&self) -> Result<(), String> {
        if let Some(table) = self.named_tables().find(|&table| table > Flow::MAX_TABLE) {
            return Err(format!("table {table} is over {}", Flow::MAX_TABLE));
        }
        if self.tables.len() < Self::MIN_TABLES {
            let (have, need) = (self.tables.len(), Self::MIN_TABLES);
            return Err(format!("the stage needs {need} tables, and has {have}"));
        }
        let points = self.entry_points();
        let mut ours = self.tables.clone();
        if let Some(point) = points.iter().find(|point| !ours.insert(point.entry)) {
            return Err(format!("table {} is an entry and has another use too", point.entry));
        }
        // The egress exit may lead straight into the ingress entry.
        let chained = matches!(points[..], [first, second] if first.accept == second.entry);
        let exits = points[usize::from(chained)..].iter().map(|point| point.accept);
        if let Some(exit) = exits.chain(self.deny).find(|exit| ours.contains(exit)) {
            return Err(format!("table {exit} is an exit, so it cannot be one of the stage's"));
        }
        if let Some(point) = points.iter().find(|point| Some(point.accept) == self.deny) {
            return Err(format!("table {} takes accepted and denied packets", point.accept));
        }
        Ok(())
    }

    fn check_registers(&self) -> Result<(), String> {
        let zone = match self.conntrack {
            Conntrack::Stage(Zone::Field(zone)) if zone.bits() != 16 => {
                return Err(format!("the zone {zone} must have 16 bits"));
            }
            Conntrack::Stage(Zone::Field(zone)) => Some(("conntrack", zone.field())),
            Conntrack::Stage(Zone::Fixed(_)) | Conntrack::Host => None,
        };
        for (setting, field) in self.inputs().chain(zone) {
            #[expect(clippy::wildcard_enum_match_arm, reason = "any other field is refused")]
            match field {
                Field::Reg(register) if self.owned.contains(&register) => {
                    return Err(format!("{setting} reads {register}, so the stage cannot own it"));
                }
                Field::Reg(_) | Field::Metadata | Field::PktMark | Field::InPort => {}
                _ => {
                    return Err(format!(
                        "{setting} must be in in_port, pkt_mark, metadata or a register, \
                         not {field}"
                    ));
                }
            }
        }
        let (owned, borrowed) = (self.owned.len(), self.borrowable().count());
        if owned < 2 || owned + borrowed < Self::MIN_REGISTERS {
            return Err(format!(
                "the stage needs 2 registers of its own and {} in all; it owns {owned} and can \
                 borrow {borrowed}",
                Self::MIN_REGISTERS
            ));
        }
        Ok(())
    }
}

impl Networks {
    fn check(&self) -> Result<(), String> {
        if !self.ids.contains_key(DEFAULT_NETWORK) {
            return Err(format!("networks has no id for {DEFAULT_NETWORK:?}"));
        }
        let mut taken = BTreeSet::new();
        for (name, &id) in &self.ids {
            if !taken.insert(id) {
                return Err(format!("two networks have the id {id}"));
            }
            if Flow::new(0, 0, Match::any().exact(self.field, id.into()), []).is_err() {
                return Err(format!("the id of network {name:?} does not fit {}", self.field));
            }
        }
        Ok(())
    }
}

impl ProviderLayout {
    /// `layout` is as the policy stage sees it.
    pub(crate) fn check(&self, layout: &Layout) -> Result<(), String> {
        let require =
            |holds: bool, cause: &str| holds.then_some(()).ok_or(format!("provider: {cause}"));
        let Some(networks) =
            layout.networks_as_zones().filter(|_| matches!(layout.passages, Passages::Both(_)))
        else {
            let cause = "it needs one entry, and `networks` in the field that is also the zone";
            return require(false, cause);
        };
        require(self.zones.checked_add(Self::ZONES - 1).is_some(), "its 8192 zones do not fit")?;
        let shares_zone = networks.ids.values().any(|&id| self.has_zone(id));
        require(!shares_zone, "a network's id is one of its 8192 zones")?;

        let scratch = self.scratch.field();
        let is_apart = |field, mask: u128| field != scratch || mask & self.scratch.mask() == 0;
        let is_unowned =
            matches!(scratch, Field::Reg(register) if !layout.owned.contains(&register));
        let is_free = (is_unowned || scratch == Field::Metadata)
            && is_apart(networks.field.field(), networks.field.mask())
            && layout.host_origin.is_none_or(|origin| is_apart(origin.field, origin.mask));
        let cause = "scratch must be 32 bits of metadata or a register, with no other use";
        require(is_free && self.scratch.bits() == 32, cause)?;

        let cause = format!("it needs {} tables", Self::MIN_TABLES);
        require(self.tables.len() >= Self::MIN_TABLES, &cause)?;
        let Passage { entry, accept } = layout.entry_points()[0];
        let mut filled = BTreeSet::from_iter(layout.tables.iter().copied().chain([entry]));
        let is_own = |table| table <= Flow::MAX_TABLE && filled.insert(table);
        let cause = "one of its tables has another use, or is over 253";
        require(self.filled_tables().all(is_own), cause)?;
        let is_hosts = |table: u8| table <= Flow::MAX_TABLE && !filled.contains(&table);
        let exits = [self.ingress.accept, self.egress.accept].into_iter().chain(layout.deny);
        let accept = (accept != self.egress.entry).then_some(accept);
        let inbound = (self.inbound != entry).then_some(self.inbound);
        let mut exits = exits.chain(accept).chain(inbound);
        require(exits.all(is_hosts), "an exit must be one of the host's tables")
    }
}
