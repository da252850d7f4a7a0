//! Converts a plan's values to and from OVSDB's notation (RFC 7047, section 5.1).
//!
//! Both directions match every kind of [`Datum`], so a new kind does not compile until it can be
//! read and written.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tenantflow_compile::ovn::Datum;

use crate::ovsdb::datum;

/// Begins a reference to a row that the same transaction inserts. No UUID does.
pub(super) const NEW: &str = "new";

/// Reads a value of the same type as `like`. References become UUIDs.
pub(super) fn read(value: &Value, like: &Datum) -> Datum {
    let uuids = || datum::uuids(value).map(str::to_owned).collect();
    match like {
        Datum::Integer(_) => Datum::Integer(value.as_i64().unwrap_or_default()),
        Datum::Optional(_) => Datum::Optional(datum::set(value).first().and_then(Value::as_i64)),
        Datum::Boolean(_) => Datum::Boolean(*value == true),
        Datum::Text(_) => Datum::Text(datum::string(value).unwrap_or_default()),
        Datum::Set(_) => Datum::Set(datum::strings(value).collect()),
        Datum::Map(_) => Datum::Map(datum::map(value)),
        Datum::Rows(table, _) => Datum::Rows(*table, uuids()),
        Datum::Ports(_) => Datum::Ports(uuids()),
    }
}

/// Applies a column's difference from `monitor_cond` (ovsdb-server(7), section 4.1.14). It toggles the members of a
/// column that may have several, and replaces any other value.
pub(super) fn patch(datum: &mut Datum, difference: &Value, has_several: bool) {
    match (read(difference, datum), datum) {
        (Datum::Map(toggled), Datum::Map(map)) => {
            for (key, value) in toggled {
                if map.remove(&key).as_ref() != Some(&value) {
                    map.insert(key, value);
                }
            }
        }
        (
            Datum::Set(toggled) | Datum::Rows(_, toggled) | Datum::Ports(toggled),
            Datum::Set(members) | Datum::Rows(_, members) | Datum::Ports(members),
        ) if has_several => {
            for member in toggled {
                if !members.remove(&member) {
                    members.insert(member);
                }
            }
        }
        (new, datum) => *datum = new,
    }
}

/// Writes a value whose references are UUIDs, or begin with [`NEW`].
pub(super) fn write(datum: &Datum) -> Value {
    match datum {
        Datum::Integer(integer) => json!(integer),
        Datum::Optional(integer) => json!(["set", integer.as_slice()]),
        Datum::Boolean(boolean) => json!(boolean),
        Datum::Text(text) => json!(text),
        Datum::Set(set) => json!(["set", set]),
        Datum::Map(map) => json!(["map", Vec::from_iter(map)]),
        Datum::Rows(_, rows) | Datum::Ports(rows) => {
            json!(["set", Value::from_iter(rows.iter().map(|row| reference(row)))])
        }
    }
}

pub(super) fn reference(row: &str) -> Value {
    json!([if row.starts_with(NEW) { "named-uuid" } else { "uuid" }, row])
}

/// The strings or references of a value that is a set of them.
pub(super) fn members(datum: &Datum) -> Option<&BTreeSet<String>> {
    let (Datum::Set(members) | Datum::Ports(members) | Datum::Rows(_, members)) = datum else {
        return None;
    };
    Some(members)
}

/// What a value that is a map has for a key.
pub(super) fn value<'a>(datum: &'a Datum, key: &str) -> Option<&'a str> {
    let Datum::Map(map) = datum else { return None };
    map.get(key).map(String::as_str)
}
