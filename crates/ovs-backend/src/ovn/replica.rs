//! A copy of the tables in which a plan has rows.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Map, Value, json};
use tenantflow_compile::ovn::{Datum, Key, Table};

use super::hazard::{DNS_RECORDS, Hazard};
use super::{Description, wire};
use crate::ovsdb::Update;

/// The keys in `external_ids` that make a row ours.
pub(super) const OWNER: &str = "tenantflow-owner";
pub(super) const ID: &str = "tenantflow-id";
pub(super) const GLOBAL: &str = "NB_Global";

/// A row of the database, whoever owns it.
pub(super) struct Stored {
    pub table: Table,
    /// In the order of [`Table::columns`].
    pub columns: Vec<Datum>,
    pub hazard: Option<Hazard>,
}

impl Stored {
    fn get(&self, column: &str) -> Option<&Datum> {
        self.columns.get(self.table.columns().iter().position(|it| it.0 == column)?)
    }

    pub fn text(&self, column: &str) -> Option<&str> {
        if let Datum::Text(text) = self.get(column)? { Some(text) } else { None }
    }

    /// The strings or UUIDs in a column that is a set.
    pub fn members(&self, column: &str) -> impl Iterator<Item = &String> + Clone + use<'_> {
        let members = match self.get(column) {
            Some(Datum::Set(all) | Datum::Ports(all) | Datum::Rows(_, all)) => Some(all),
            _ => None,
        };
        members.into_iter().flatten()
    }

    pub fn ports(&self) -> impl Iterator<Item = &String> + Clone {
        self.members("ports")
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
            let columns = table.columns().iter().map(|it| it.0).chain([DNS_RECORDS]);
            let columns = columns.filter(|it| self.has_column(table, it));
            (table.name().to_owned(), json!({"columns": Vec::from_iter(columns)}))
        }));
        requests.insert(GLOBAL.to_owned(), json!({"columns": ["nb_cfg", "hv_cfg", "options"]}));
        requests.into()
    }

    /// Returns whether a table of the plan has changed.
    pub fn apply(&mut self, update: Update) -> bool {
        let tables = HashMap::<_, _>::from_iter(Table::ALL.iter().map(|&it| (it.name(), it)));
        let mut changed = false;
        for row in update.rows {
            let Some(&table) = tables.get(row.table.as_str()) else {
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
        self.rows
            .iter()
            .filter(move |(_, row)| row.table == table && row.external_id(OWNER).is_none())
    }

    pub fn describe(&self) -> Description {
        let is_workload = |row: &&Stored| {
            row.table == Table::SwitchPort
                && row.text("type") == Some("")
                && row.external_id(OWNER).is_none()
        };
        let ports = self.rows.values().filter(is_workload).filter_map(|row| row.text("name"));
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
