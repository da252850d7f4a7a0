//! Reads the settings of a bridge that its flows depend on, and sets its prefix tries.
//!
//! We mark the `Flow_Table` rows that we make, and never replace a row without that mark.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Bridge, DATABASE, Vswitch};
use crate::ovsdb::transaction::{insert, mutate, named, select};
use crate::ovsdb::{Error, datum};

/// The key in `external_ids` that marks a `Flow_Table` row as ours.
const OWNER: &str = "tenantflow";

#[derive(Debug)]
pub(crate) struct Settings {
    /// Without its interfaces.
    pub bridge: Bridge,
    /// The fields with prefix tries of each table that has a row, or `None` if that is another owner's.
    pub prefixes: BTreeMap<u8, Option<Vec<String>>>,
}

impl Vswitch {
    /// The settings of every bridge.
    pub(crate) async fn settings(&self) -> Result<Vec<Settings>, Error> {
        let bridge_columns = ["name", "fail_mode", "datapath_id", "datapath_type", "flow_tables"];
        let bridges = select("Bridge", json!([]), &bridge_columns);
        let tables = select("Flow_Table", json!([]), &["_uuid", "prefixes", "external_ids"]);
        let results = self.client.transact(DATABASE, [bridges, tables]).await?;
        let rows = |at: usize| results.get(at).and_then(|result| result["rows"].as_array());
        let prefixes = |uuid: &Value| {
            let row = rows(1)?.iter().find(|row| row["_uuid"] == *uuid)?;
            let is_ours = datum::map(&row["external_ids"]).contains_key(OWNER);
            is_ours.then(|| datum::strings(&row["prefixes"]).collect())
        };
        let read = |row: &Value| {
            let tables = row["flow_tables"][1].as_array().into_iter().flatten();
            let tables = tables
                .filter_map(|pair| Some((pair[0].as_u64()?.try_into().ok()?, prefixes(&pair[1]))));
            Settings { bridge: Bridge::read(row, Vec::new()), prefixes: tables.collect() }
        };
        Ok(rows(0).into_iter().flatten().map(read).collect())
    }

    /// Gives each table a row of ours with these prefix tries. Only one that had ours loses a row.
    pub(crate) async fn set_prefixes(
        &self,
        settings: &Settings,
        tables: &BTreeMap<u8, Vec<&str>>,
    ) -> Result<(), Error> {
        let mut operations = Vec::new();
        for (table, fields) in tables {
            let name = format!("table{table}");
            let row = json!({"prefixes": ["set", fields], "external_ids": ["map", [[OWNER, ""]]]});
            let replaced = Vec::from_iter(settings.prefixes.get(table).map(|_| table));
            let delete = json!(["flow_tables", "delete", ["set", replaced]]);
            let add = json!(["flow_tables", "insert", ["map", [[table, ["named-uuid", name]]]]]);
            operations.push(insert("Flow_Table", &name, row));
            operations.push(mutate("Bridge", named(&settings.bridge.name), json!([delete, add])));
        }
        self.apply(operations).await
    }
}
