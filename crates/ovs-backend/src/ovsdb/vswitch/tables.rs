//! A copy of the columns that describe bridges, ports and interfaces.
//!
//! Either one transaction or a monitor fills it, so it always shows the database at one moment.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Bridge, Interface};
use crate::ovsdb::transaction::select;
use crate::ovsdb::{Error, Update, datum};

/// Leaves out statistics, which would wake a monitor every few seconds.
const COLUMNS: [(&str, &[&str]); 3] = [
    ("Bridge", &["name", "fail_mode", "datapath_id", "datapath_type", "ports"]),
    ("Port", &["name", "interfaces"]),
    ("Interface", &["name", "type", "ofport", "error", "external_ids"]),
];

/// Rows by table and UUID.
#[derive(Debug, Default)]
pub(super) struct Tables(HashMap<String, HashMap<String, Value>>);

/// An interface, and where it belongs.
pub(super) struct Placement<'a> {
    pub bridge: &'a str,
    pub port: &'a str,
    pub port_uuid: &'a str,
    pub interface_uuid: &'a str,
    pub interface: &'a Value,
}

impl Tables {
    pub fn selections() -> [Value; 3] {
        COLUMNS.map(|(table, columns)| select(table, json!([]), &[columns, &["_uuid"]].concat()))
    }

    pub fn from_selections(results: Vec<Value>) -> Self {
        let tables = COLUMNS.iter().zip(results).map(|((table, _), mut result)| {
            let rows = result.get_mut("rows").and_then(Value::as_array_mut).into_iter().flatten();
            let rows =
                rows.filter_map(|row| Some((row["_uuid"][1].as_str()?.to_owned(), row.take())));
            (table.to_string(), rows.collect())
        });
        Self(tables.collect())
    }

    pub fn monitor_requests() -> Value {
        COLUMNS.iter().map(|&(table, columns)| (table, json!({"columns": columns}))).collect()
    }

    pub fn apply(&mut self, update: Update) {
        if update.is_snapshot {
            self.0.clear();
        }
        for change in update.rows {
            let table = self.0.entry(change.table).or_default();
            match change.new {
                Some(row) => table.insert(change.uuid, row),
                None => table.remove(&change.uuid),
            };
        }
    }

    pub fn bridge(&self, name: &str) -> Result<Bridge, Error> {
        let row = self.bridge_row(name)?;
        let interfaces = self.placements(row).map(|place| Interface::read(place.interface));
        Ok(Bridge::read(row, interfaces.collect()))
    }

    pub fn bridge_row(&self, name: &str) -> Result<&Value, Error> {
        self.rows("Bridge").find(|row| row["name"] == name).ok_or_else(|| self.no_such_bridge(name))
    }

    pub fn no_such_bridge(&self, name: &str) -> Error {
        let names = self.rows("Bridge").filter_map(|row| datum::string(&row["name"]));
        let mut existing: Vec<String> = names.collect();
        existing.sort();
        Error::NoSuchBridge { name: name.to_owned(), existing }
    }

    /// The port or interface with this name, on any bridge.
    pub fn find(&self, name: &str) -> Option<Placement<'_>> {
        let mut all = self.rows("Bridge").flat_map(|bridge| self.placements(bridge));
        all.find(|place| place.port == name || place.interface["name"] == name)
    }

    fn placements<'a>(&'a self, bridge: &'a Value) -> impl Iterator<Item = Placement<'a>> {
        self.follow(&bridge["ports"], "Port").flat_map(move |(port_uuid, port)| {
            let interfaces = self.follow(&port["interfaces"], "Interface");
            interfaces.filter_map(move |(interface_uuid, interface)| {
                let (bridge, port) = (bridge["name"].as_str()?, port["name"].as_str()?);
                Some(Placement { bridge, port, port_uuid, interface_uuid, interface })
            })
        })
    }

    fn follow<'a>(
        &'a self,
        references: &'a Value,
        table: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let table = self.0.get(table);
        datum::uuids(references).filter_map(move |uuid| Some((uuid, table?.get(uuid)?)))
    }

    fn rows(&self, table: &str) -> impl Iterator<Item = &Value> {
        self.0.get(table).into_iter().flat_map(HashMap::values)
    }
}
