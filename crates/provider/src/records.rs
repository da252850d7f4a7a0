//! Reads the cluster's AllocationRecords at the start of a pass, and makes the next ones at its end.
//!
//! An allocation is freed only when its holder has gone or asks for something else. One whose holder
//! has a fault is not in force, but stays, so that mending the fault brings the same address back.

use std::collections::BTreeSet;

use tenantflow_objects::{
    Allocation, AllocationRecord, AttachmentDefinition, Code, Diagnostic, Object, Objects, Source,
};

use crate::catalog::{network_key, record_key, segment_name};
use crate::ipam::{Holder, Ipam};
use crate::resolver::Resolver;
use crate::selection::{self, Selection};

impl Resolver<'_> {
    /// Takes in the networks' ids, and the allocations that are still asked for.
    pub fn restore_records(&mut self) {
        for record in self.cluster.allocation_records().filter(|record| !record.unreadable) {
            let network = record.network.as_str();
            if let Some((other, id)) = self.ids.iter().find(|&(_, &id)| id == record.id) {
                let message = format!("{} also has the id {id}", record_key(other));
                let error = Diagnostic::error(Code::SegmentConflict, message);
                self.report(error, &record_key(network), &record.source);
            } else {
                self.ids.insert(network, record.id);
            }
            for allocation in record.allocations.iter().filter(|held| is_needed(held, self.cluster))
            {
                match self.ipams.entry(network).or_default().restore(allocation) {
                    Ok(()) => {
                        _ = self.recorded.insert((network, Holder::of(allocation)), allocation)
                    }
                    Err(fault) => self.report(*fault, &allocation.holder, &record.source),
                }
            }
        }
    }

    /// The records that the cluster is to have. One that has an error stays as it is.
    pub fn next_records(&mut self) -> Vec<AllocationRecord> {
        let (unreadable, readable): (Vec<_>, Vec<_>) =
            self.cluster.allocation_records().partition(|record| record.unreadable);
        // A network has a record while it is in service or has allocations. One that is out of
        // service keeps its record, and so its id.
        let mut names = BTreeSet::from_iter(self.catalog.networks.keys().copied());
        let in_use = self.ipams.iter().filter(|(_, ipam)| ipam.allocations().next().is_some());
        names.extend(in_use.map(|(&name, _)| name));
        let recorded = readable.into_iter().map(|record| record.network.as_str());
        names.extend(recorded.filter(|&name| self.topology.networks.contains(name)));

        let taken = BTreeSet::from_iter(self.cluster.allocation_records().map(|record| record.id));
        let max_id = AllocationRecord::MAX_ID;
        let mut free_ids = (1..=max_id).filter(|id| !taken.contains(id));
        let mut records = Vec::from_iter(unreadable.into_iter().cloned());
        for name in names {
            let Some(id) = self.ids.get(name).copied().or_else(|| free_ids.next()) else {
                let message = format!("there are {max_id} provider networks, which is the limit");
                self.report(
                    Diagnostic::error(Code::Limit, message),
                    &network_key(name),
                    &Source::default(),
                );
                continue;
            };
            let old = self.catalog.record(name);
            let segment = self.catalog.networks.get(name).map(|network| segment_name(network.spec));
            let allocations = self.ipams.get(name).into_iter().flat_map(Ipam::allocations);
            records.push(AllocationRecord {
                network: name.to_owned(),
                id,
                segment: segment.or(old.map(|old| old.segment.clone())).unwrap_or_default(),
                allocations: allocations.cloned().collect(),
                unreadable: false,
                source: old.map(|old| old.source.clone()).unwrap_or_default(),
            });
        }
        records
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
        other => other.is_some(),
    }
}
