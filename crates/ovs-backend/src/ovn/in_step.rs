//! Writes a remote pod's change at a cost that does not grow with the database.
//!
//! After a comparison of all rows has found no difference, the database stays equal to the plan for as long as
//! each change to it is one of our own. A delta that changes only addresses can then be sent as it is. This
//! module does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::{Value, json};
use tenantflow_compile::ovn::{Datum, Delta, Key, Member, Plan, Table};

use super::difference::at;
use super::hazard::Hazard;
use super::replica::{Changed, Replica};
use super::state::{self, State};
use super::{switches, wire};
use crate::ovsdb::transaction::mutate;

pub(super) struct InStep {
    /// The UUID of the row with our generation.
    pub state: String,
    generation: u64,
    /// The UUIDs of our address sets.
    address_sets: HashMap<Key, String>,
    /// The names of all logical ports.
    ports: HashSet<String>,
    pub bypasses: BTreeSet<Hazard>,
}

impl InStep {
    /// `replica` must have just been found equal to `plan`.
    pub fn new(plan: &Plan, replica: &Replica, state: &State) -> Option<Self> {
        let of_table = |table| replica.rows.iter().filter(move |(_, row)| row.table == table);
        let address_sets = of_table(Table::AddressSet)
            .filter_map(|(uuid, row)| Some((replica.key(row)?, uuid.clone())));
        let ports = of_table(Table::SwitchPort).filter_map(|(_, port)| port.text("name"));
        Some(Self {
            state: state.uuid?.clone(),
            generation: state.generation()?,
            address_sets: address_sets.collect(),
            ports: ports.map(str::to_owned).collect(),
            bypasses: switches::bypasses(plan, replica),
        })
    }

    pub fn expect_next_generation(&mut self) {
        self.generation = self.generation.wrapping_add(1);
    }

    /// Whether the replica still has the plan after these changes to it.
    pub fn holds(&self, changed: Changed, plan: &Plan, replica: &Replica) -> bool {
        let is_as_planned = |(uuid, address): &(String, String)| {
            let stored = replica.rows.get(uuid)?;
            let Some(key) = replica.key(stored) else { return Some(true) };
            let has_it = wire::members(stored.get("addresses")?)?.contains(address);
            Some(plan.get(&key)?.has_address(address) == has_it)
        };
        let generation =
            state::at(replica, Some(&self.state)).ok().and_then(|state| state.generation());
        !changed.other
            && generation == Some(self.generation)
            && changed.external_ids.iter().all(|uuid| *uuid == self.state)
            && changed.addresses.iter().all(|change| is_as_planned(change) == Some(true))
    }

    /// One operation for each address set that `delta` changes, or `None` if it changes more. `plan` has the delta.
    pub fn operations(&self, delta: &Delta, plan: &Plan) -> Option<Vec<Value>> {
        if !delta.put.is_empty() || !delta.delete.is_empty() {
            return None;
        }
        let mut sets = BTreeMap::<_, [BTreeSet<String>; 2]>::new();
        for mutation in &delta.mutate {
            match &mutation.member {
                // An address may come and go within one delta.
                Member::Address(address) => {
                    let stays = plan.get(&mutation.key)?.has_address(address);
                    sets.entry(self.address_sets.get(&mutation.key)?).or_default()
                        [usize::from(stays)]
                    .insert(address.clone());
                }
                Member::Elsewhere(port, _) if !self.ports.contains(port) => {}
                Member::Elsewhere(..) | Member::Port(_) | Member::Planned(_) => return None,
            }
        }
        let operation = |(uuid, members): (&String, [BTreeSet<String>; 2])| {
            let changes = ["delete", "insert"]
                .into_iter()
                .zip(members)
                .filter(|(_, members)| !members.is_empty());
            let mutations = changes.map(|(mutator, members)| {
                json!(["addresses", mutator, wire::write(&Datum::Set(members))])
            });
            mutate(Table::AddressSet.name(), json!([at(uuid)]), mutations.collect())
        };
        Some(sets.into_iter().map(operation).collect())
    }
}
