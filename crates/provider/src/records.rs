//! Reads the cluster's AllocationRecords at the start of a pass, and makes the next ones at its end.
//!
//! An allocation is freed only when its holder has gone or asks for something else. One whose holder
//! has a fault is not in force, but stays, so that mending the fault brings the same address back.

use std::collections::BTreeSet;

use tenantflow_objects::{
    Allocation, AllocationRecord, AttachmentDefinition, Code, Diagnostic, Object, Objects,
    ProviderNetwork, Source,
};

use crate::catalog::{network_key, record_key, segment_name};
use crate::ipam::{Holder, Ipam};
use crate::packing::Packing;
use crate::resolver::Resolver;
use crate::selection::{self, Selection};

impl Resolver<'_> {
    /// Takes in the networks' ids, and the allocations that are still asked for.
    pub fn restore_records(&mut self) {
        let mut records = Vec::from_iter(self.cluster.allocation_records());
        // Of two networks with one id, one that is in use keeps it.
        records.sort_by_key(|record| record.allocations.is_empty());
        for record in records.into_iter().filter(|record| !record.unreadable) {
            let network = record.network.as_str();
            let same_id =
                self.ids.iter().find(|&(&other, &id)| id == record.id && other != network);
            if let Some((other, id)) = same_id {
                let message = format!("{} also has the id {id}", record_key(other));
                let error = Diagnostic::error(Code::SegmentConflict, message);
                self.report(error, &record_key(&record.name), &record.source);
            } else {
                self.ids.entry(network).or_insert(record.id);
            }
            for allocation in record.allocations.iter().filter(|held| is_needed(held, self.cluster))
            {
                let mut next = allocation.clone();
                next.reserved_until.take_if(|_| self.cluster.get(&allocation.holder).is_some());
                match self.ipams.entry(network).or_default().restore(next) {
                    Ok(()) => {
                        self.packings.entry(network).or_default().note(allocation, record);
                        self.recorded.insert((network, Holder::of(allocation)), allocation);
                    }
                    Err(fault) => self.report(*fault, &allocation.holder, &record.source),
                }
            }
        }
        // Records are written one by one, so an address that went from one to another could be in both.
        for (network, ipam) in &mut self.ipams {
            if self.catalog.records(network).len() > 1 {
                ipam.keep_freed();
            }
        }
    }

    /// The records that the cluster is to have. Those of a network stay as they are while one has an error.
    pub fn next_records(&mut self) -> Vec<AllocationRecord> {
        let all = || self.cluster.allocation_records();
        let is_frozen =
            |network: &str| self.catalog.records(network).iter().any(|record| record.unreadable);
        let mut records =
            Vec::from_iter(all().filter(|record| is_frozen(&record.network)).cloned());
        // A network has a record while it is in service or has allocations. One that is out of
        // service keeps its records, and so its id.
        let mut names = BTreeSet::from_iter(self.catalog.networks.keys().copied());
        let in_use = self.ipams.iter().filter(|(_, ipam)| ipam.allocations().next().is_some());
        names.extend(in_use.map(|(&name, _)| name));
        let recorded = all().map(|record| record.network.as_str());
        names.extend(recorded.filter(|&name| self.topology.networks.contains(name)));
        names.retain(|name| !is_frozen(name));

        let taken = BTreeSet::from_iter(all().map(|record| record.id));
        let max_id = AllocationRecord::MAX_ID;
        let mut free_ids = (1..=max_id).filter(|id| !taken.contains(id));
        for name in names {
            if let Some(id) = self.ids.get(name).copied().or_else(|| free_ids.next()) {
                records.extend(self.records_of(name, id));
            } else {
                let message = format!("there are {max_id} provider networks, which is the limit");
                let error = Diagnostic::error(Code::Limit, message);
                self.report(error, &network_key(name), &Source::default());
            }
        }
        records.sort_by(|one, other| one.name.cmp(&other.name));
        records
    }

    fn records_of(&self, network: &str, id: u16) -> Vec<AllocationRecord> {
        let old = self.catalog.records(network);
        let listed = self.cluster.find::<ProviderNetwork>(&network_key(network));
        let is_listed = |name: &String| listed.is_some_and(|spec| spec.records.contains(name));
        let numbered = (2_u32..).map(|number| format!("{network:.240}.{number}"));
        let numbered = numbered.filter(|name| !self.topology.networks.contains(name));
        let mut free_names = ([network.to_owned()].into_iter().chain(numbered))
            .filter(|name| self.cluster.get(&record_key(name)).is_none());
        let mut further = || free_names.next().expect("the numbers never end");
        let first = old.is_empty().then(&mut further);
        let names = old.iter().map(|record| record.name.clone()).chain(first);
        let allocations = self.ipams.get(network).into_iter().flat_map(Ipam::allocations);
        let unpacked = Packing::default();
        let divided =
            self.packings.get(network).unwrap_or(&unpacked).divide(allocations, names, further);

        let segment = self.catalog.networks.get(network).map(|network| segment_name(network.spec));
        let segment = segment.or(old.first().map(|old| old.segment.clone())).unwrap_or_default();
        let records = divided.into_iter().enumerate().filter_map(|(index, (name, allocations))| {
            let old = old.get(index);
            // A further record goes only once it is stored empty, and its network has ceased to list it.
            let was_used = old.is_some_and(|old| !old.allocations.is_empty());
            let stays = index == 0 || !allocations.is_empty() || was_used || is_listed(&name);
            stays.then(|| AllocationRecord {
                name,
                network: network.to_owned(),
                id,
                segment: segment.clone(),
                allocations,
                unreadable: false,
                source: old.map(|old| old.source.clone()).unwrap_or_default(),
            })
        });
        records.collect()
    }
}

/// Whether the holder still asks for an allocation. One whose request cannot be read might.
fn is_needed(allocation: &Allocation, cluster: &Objects) -> bool {
    let asks_for_it = |selection: &Selection| {
        selection.interface == allocation.interface
            && !cluster.find(&selection.definition).is_some_and(AttachmentDefinition::is_foreign)
    };
    match cluster.get(&allocation.holder) {
        Some(Object::Pod(pod)) => {
            !pod.finished && selection::parse(pod).map_or(true, |all| all.iter().any(asks_for_it))
        }
        Some(Object::AttachmentDefinition(definition)) => {
            definition.unreadable || !definition.address_pairs.is_empty()
        }
        other => other.is_some() || allocation.reserved_until.is_some(),
    }
}
