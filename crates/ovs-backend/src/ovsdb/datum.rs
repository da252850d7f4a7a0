//! Reads column values in OVSDB's notation (RFC 7047, section 5.1).
//!
//! A value of the wrong shape reads as empty, as does a column that an older schema lacks. No value
//! makes these functions panic.

use std::collections::BTreeMap;
use std::slice;

use serde_json::Value;

/// A set's members. An optional value is a set too, and a set of one is sent as that one alone.
pub(crate) fn set(value: &Value) -> &[Value] {
    if value[0] == "set" {
        return value[1].as_array().map_or(&[], Vec::as_slice);
    }
    if value.is_null() { &[] } else { slice::from_ref(value) }
}

pub(crate) fn strings(value: &Value) -> impl Iterator<Item = String> {
    set(value).iter().filter_map(Value::as_str).map(str::to_owned)
}

pub(crate) fn string(value: &Value) -> Option<String> {
    strings(value).next()
}

pub(crate) fn uuids(value: &Value) -> impl Iterator<Item = &str> {
    set(value).iter().filter_map(|uuid| uuid[1].as_str())
}

pub(crate) fn map(value: &Value) -> BTreeMap<String, String> {
    let pairs = value[1].as_array().into_iter().flatten();
    pairs.filter_map(|pair| string(&pair[0]).zip(string(&pair[1]))).collect()
}
