//! The row that has the format of our rows, and counts our transactions.

use serde_json::{Value, json};
use tenantflow_compile::ovn::{Datum, Key, Table};

use super::replica::{ID, OWNER, Replica, Stored};
use super::{Error, wire};

/// Its id. No plan has it.
pub(super) const STATE: &str = "state";

const FORMAT: (&str, &str) = ("tenantflow-format", "1");
const GENERATION: &str = "tenantflow-generation";
/// Whether the last transaction raised `nb_cfg`, which costs every chassis a write.
const NUMBERED: &str = "tenantflow-numbered";

pub(super) struct State<'a> {
    owner: &'a str,
    name: String,
    row: Option<&'a Stored>,
}

/// Fails if our rows are not for this version to change.
pub(super) fn read(replica: &Replica) -> Result<State<'_>, Error> {
    let name = format!("{}_{STATE}", replica.owner);
    let mut sets = replica.rows.values().filter(|it| it.table == Table::AddressSet);
    let row = sets.find(|it| it.text("name") == Some(&name));
    if let Some(row) = row {
        replica.key(row).ok_or(Error::Taken(Key { table: row.table, id: name.clone() }))?;
        if let Some(format) = row.external_id(FORMAT.0).filter(|&it| it != FORMAT.1) {
            return Err(Error::Format(format.to_owned()));
        }
    }
    Ok(State { owner: &replica.owner, name, row })
}

impl State<'_> {
    pub fn is_numbered(&self) -> bool {
        self.row.is_none_or(|row| row.external_id(NUMBERED) == Some("true"))
    }

    /// How many transactions of ours the database has had, unless it has none of our rows.
    pub fn generation(&self) -> Option<u64> {
        self.row
            .map(|row| row.external_id(GENERATION).and_then(|text| text.parse().ok()).unwrap_or(0))
    }

    /// Operations that fail if another transaction of ours has come between our reading and this
    /// one. One whose outcome was unknown, and which a stalled server commits late, would otherwise
    /// double rows or undo newer changes.
    pub fn fence(&self, keeps_row: bool, numbered: bool) -> [Value; 2] {
        let (Self { owner, name, row }, table) = (self, Table::AddressSet.name());
        let (next, numbered) =
            (self.generation().unwrap_or(0).wrapping_add(1).to_string(), numbered.to_string());
        let ids =
            [(OWNER, *owner), (ID, STATE), FORMAT, (GENERATION, &next), (NUMBERED, &numbered)];
        let ids = wire::write(&Datum::Map(ids.map(|it| (it.0.to_owned(), it.1.to_owned())).into()));

        let place = json!([["name", "==", name]]);
        let seen = row
            .and_then(|it| it.columns.last())
            .map(|ids| json!({"external_ids": wire::write(ids)}));
        let check = json!({
            "op": "wait", "table": table, "where": place, "timeout": 0,
            "columns": ["external_ids"], "until": "==", "rows": seen.as_slice(),
        });
        let advance = match row {
            _ if !keeps_row => json!({"op": "delete", "table": table, "where": place}),
            Some(_) => {
                json!({"op": "update", "table": table, "where": place, "row": {"external_ids": ids}})
            }
            None => {
                json!({"op": "insert", "table": table, "row": {"name": name, "external_ids": ids}})
            }
        };
        [check, advance]
    }
}
