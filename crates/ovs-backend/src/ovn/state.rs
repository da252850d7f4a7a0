//! The row that records the format of our rows and counts our transactions.
//!
//! Every transaction of ours first checks that this row is as we read it, and then advances the
//! count. So a transaction that was built from an old reading fails, and changes nothing. The row
//! is an address set that no ACL names.

use serde_json::{Value, json};
use tenantflow_compile::ovn::{Datum, Key, Table};

use super::replica::{ID, OWNER, Replica, Stored};
use super::{Error, wire};
use crate::ovsdb::transaction::{insert, named, update};

/// Its id. No plan has it.
pub(super) const STATE: &str = "state";

const FORMAT: (&str, &str) = ("tenantflow-format", "1");
const GENERATION: &str = "tenantflow-generation";
/// Whether the last transaction raised `nb_cfg`, which costs every chassis a write.
const NUMBERED: &str = "tenantflow-numbered";

pub(super) struct State<'a> {
    owner: &'a str,
    name: String,
    pub uuid: Option<&'a String>,
    row: Option<&'a Stored>,
}

/// Fails if our rows are not for this version to change.
pub(super) fn read(replica: &Replica) -> Result<State<'_>, Error> {
    let name = name(replica);
    let mut sets = replica.rows.iter().filter(|(_, row)| row.table == Table::AddressSet);
    at(
        replica,
        sets.find(|(_, set)| set.text("name") == Some(&name)).map(|(uuid, _)| uuid.as_str()),
    )
}

fn name(replica: &Replica) -> String {
    format!("{}_{STATE}", replica.owner)
}

/// As [`read`], for a caller that knows the row's UUID, or that there is no row.
pub(super) fn at<'a>(replica: &'a Replica, uuid: Option<&str>) -> Result<State<'a>, Error> {
    let name = name(replica);
    let (uuid, row) = uuid.and_then(|uuid| replica.rows.get_key_value(uuid)).unzip();
    if let Some(row) = row {
        replica.key(row).ok_or(Error::Taken(Key { table: row.table, id: name.clone() }))?;
        if let Some(format) = row.external_id(FORMAT.0).filter(|&format| format != FORMAT.1) {
            return Err(Error::Format(format.to_owned()));
        }
    }
    Ok(State { owner: &replica.owner, name, uuid, row })
}

impl State<'_> {
    pub fn is_numbered(&self) -> bool {
        self.row.is_none_or(|row| row.external_id(NUMBERED) == Some("true"))
    }

    /// How many transactions of ours the database has had, unless it has none of our rows.
    pub fn generation(&self) -> Option<u64> {
        // Someone may have spoilt the count. The fence compares the text, so starting over is safe.
        Some(self.row?.external_id(GENERATION).and_then(|text| text.parse().ok()).unwrap_or(0))
    }

    /// Operations that fail if another transaction of ours has come between our reading and this
    /// one. One whose outcome was unknown, and which a stalled server commits late, would otherwise
    /// double rows or undo newer changes.
    pub fn fence(&self, keeps_row: bool, numbered: bool) -> [Value; 2] {
        let Self { owner, name, row, .. } = self;
        let table = Table::AddressSet.name();
        let next = self.generation().map_or(1, |last| last.wrapping_add(1)).to_string();
        let numbered = numbered.to_string();
        let ids =
            [(OWNER, *owner), (ID, STATE), FORMAT, (GENERATION, &next), (NUMBERED, &numbered)];
        let ids =
            wire::write(&Datum::Map(ids.map(|(key, value)| (key.into(), value.into())).into()));

        let place = named(name);
        let seen = row.and_then(|row| row.columns.last());
        let seen = seen.map(|ids| json!({"external_ids": wire::write(ids)}));
        let check = json!({
            "op": "wait", "table": table, "where": place, "timeout": 0,
            "columns": ["external_ids"], "until": "==", "rows": seen.as_slice(),
        });
        let advance = match row {
            _ if !keeps_row => json!({"op": "delete", "table": table, "where": place}),
            Some(_) => update(table, place, json!({"external_ids": ids})),
            None => insert(table, STATE, json!({"name": name, "external_ids": ids})),
        };
        [check, advance]
    }
}
