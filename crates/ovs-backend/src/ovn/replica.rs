//! A copy of the northbound tables in which a plan has rows, and what a planner needs to know of
//! them.
//!
//! A monitor keeps the copy current, so comparing it with a plan costs no round trip. It holds
//! every owner's rows, and a row is ours only if its `external_ids` name our owner.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use tenantflow_cluster::Diagnostic;
use tenantflow_compile::ovn::{Datum, Key, Settings, Table};

use super::hazard::{DNS_RECORDS, Hazard};
use super::wire;
use crate::ovsdb::Update;

/// The keys in `external_ids` that make a row ours.
pub(super) const OWNER: &str = "tenantflow-owner";
pub(super) const ID: &str = "tenantflow-id";
pub(super) const GLOBAL: &str = "NB_Global";

/// What a planner needs to know of a database.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// Whether its schema has ACL tiers, as from OVN 23.06 on.
    pub has_tiers: bool,
    /// A warning for each kind of option or row there that defeats policy.
    pub hazards: Vec<Diagnostic>,
    /// The names of the workloads' logical ports, other than ours.
    pub ports: BTreeSet<String>,
    drops_by_default: bool,
    /// Whether an ACL of the integrator's drops at priority 0 or 1.
    drops_at_lowest_priority: bool,
}

impl Description {
    /// Leaves the settings no tiers if the database has none, and keeps our ACLs off the
    /// integrator's switches if they would change what those drop.
    pub fn fit(&self, settings: &mut Settings) {
        if !self.has_tiers {
            settings.tiers = 0..=0;
        }
        // OVN drops by default only on a switch that has an ACL.
        if self.drops_by_default || settings.tiers.len() == 1 && self.drops_at_lowest_priority {
            settings.closes_new_ports = false;
        }
    }
}

/// A row of the database, whoever owns it.
pub(super) struct Stored {
    pub table: Table,
    /// In the order of [`Table::columns`].
    pub columns: Vec<Datum>,
    pub hazard: Option<Hazard>,
}

impl Stored {
    fn get(&self, column: &str) -> Option<&Datum> {
        self.columns.get(self.table.columns().iter().position(|(name, _)| *name == column)?)
    }

    pub fn text(&self, column: &str) -> Option<&str> {
        if let Datum::Text(text) = self.get(column)? { Some(text) } else { None }
    }

    /// The strings or UUIDs in a column that is a set.
    pub fn members(&self, column: &str) -> impl Iterator<Item = &String> + Clone + use<'_> {
        self.get(column).and_then(wire::members).into_iter().flatten()
    }

    pub fn ports(&self) -> impl Iterator<Item = &String> + Clone {
        self.members("ports")
    }

    /// Whether a logical switch port is a VM's or a pod's, which have no type.
    pub fn is_workload(&self) -> bool {
        self.text("type") == Some("")
    }

    pub fn value(&self, column: &str, key: &str) -> Option<&str> {
        let Datum::Map(map) = self.get(column)? else { return None };
        map.get(key).map(String::as_str)
    }

    pub fn external_id(&self, key: &str) -> Option<&str> {
        self.value("external_ids", key)
    }
}

pub(super) struct Replica {
    pub owner: String,
    schema: Value,
    /// By UUID.
    pub rows: BTreeMap<String, Stored>,
    pub global: Value,
}

impl Replica {
    pub fn new(owner: &str, schema: Value) -> Self {
        Self { owner: owner.to_owned(), schema, rows: BTreeMap::new(), global: Value::Null }
    }

    pub fn has_column(&self, table: Table, column: &str) -> bool {
        self.schema["tables"][table.name()]["columns"].get(column).is_some()
    }

    /// What to monitor.
    pub fn requests(&self) -> Value {
        let mut requests = Map::from_iter(Table::ALL.iter().map(|&table| {
            let columns = table.columns().iter().map(|&(name, _)| name).chain([DNS_RECORDS]);
            let columns = columns.filter(|column| self.has_column(table, column));
            (table.name().to_owned(), json!({"columns": Vec::from_iter(columns)}))
        }));
        requests.insert(GLOBAL.to_owned(), json!({"columns": ["nb_cfg", "hv_cfg", "options"]}));
        requests.into()
    }

    /// Returns whether a table of the plan has changed.
    pub fn apply(&mut self, update: Update) -> bool {
        let mut changed = false;
        for row in update.rows {
            let Some(&table) = Table::ALL.iter().find(|table| table.name() == row.table) else {
                self.global = row.new.unwrap_or_default();
                continue;
            };
            changed = true;
            let Some(new) = row.new else {
                self.rows.remove(&row.uuid);
                continue;
            };
            let columns = table.columns().iter().map(|(name, like)| wire::read(&new[name], like));
            let hazard = Hazard::of_row(table, &new, &self.schema);
            self.rows.insert(row.uuid, Stored { table, columns: columns.collect(), hazard });
        }
        changed
    }

    /// A row's key, if it is ours.
    pub fn key(&self, row: &Stored) -> Option<Key> {
        let id = row.external_id(ID).unwrap_or_default();
        (row.external_id(OWNER)? == self.owner).then(|| Key { table: row.table, id: id.to_owned() })
    }

    /// The last change that was numbered, and the last that every chassis has.
    pub fn progress(&self) -> Option<(i64, i64)> {
        self.global["nb_cfg"].as_i64().zip(self.global["hv_cfg"].as_i64())
    }

    /// The rows of a table that no tenantflow owns, with their UUIDs.
    pub fn integrators(&self, table: Table) -> impl Iterator<Item = (&String, &Stored)> {
        let unowned = self.rows.iter().filter(|(_, row)| row.external_id(OWNER).is_none());
        unowned.filter(move |(_, row)| row.table == table)
    }

    pub fn describe(&self) -> Description {
        let workloads = self.integrators(Table::SwitchPort).filter(|(_, port)| port.is_workload());
        let ports = workloads.filter_map(|(_, port)| port.text("name"));
        let hazards = self.rows.values().filter_map(|row| row.hazard);
        let hazards = BTreeSet::from_iter(hazards.chain(Hazard::of_global(&self.global)));
        let drops_at_lowest_priority = self.integrators(Table::Acl).any(|(_, acl)| {
            matches!(acl.get("priority"), Some(Datum::Integer(0 | 1)))
                && matches!(acl.text("action"), Some("drop" | "reject"))
        });
        Description {
            drops_by_default: hazards.contains(&Hazard::DefaultDrop),
            drops_at_lowest_priority,
            has_tiers: self.has_column(Table::Acl, "tier"),
            hazards: hazards.into_iter().map(Hazard::warning).collect(),
            ports: ports.map(str::to_owned).collect(),
        }
    }
}
