//! The writers of the kinds share these helpers to produce manifests as JSON values. Each helper
//! writes the form that the reader accepts.

use std::fmt::Debug;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use serde_json::Value;
use tenantflow_net::Protocol;

/// A time in RFC 3339 form, or the nearest that has one.
pub fn timestamp(time: SystemTime) -> String {
    let nearest = if time < UNIX_EPOCH { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::try_from(time).unwrap_or(nearest).to_string()
}

/// A list of the values in their text form.
pub fn strings(values: &[impl ToString]) -> Value {
    values.iter().map(ToString::to_string).collect()
}

/// A mapping less its entries that say nothing: null, false and empty lists.
pub fn sparse(mut mapping: Value) -> Value {
    let is_empty = |value: &Value| value.as_array().is_some_and(Vec::is_empty);
    if let Value::Object(entries) = &mut mapping {
        entries.retain(|_, value| !(value.is_null() || *value == false || is_empty(value)));
    }
    mapping
}

/// The protocol in upper case, as Kubernetes writes it.
pub fn protocol(protocol: Protocol) -> String {
    protocol.name().to_ascii_uppercase()
}

/// The name of an enum's variant. The model's variants have the names that manifests use.
pub fn variant(variant: impl Debug) -> String {
    format!("{variant:?}")
}
