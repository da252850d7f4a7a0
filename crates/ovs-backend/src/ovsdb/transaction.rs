//! Builds a transaction's operations (RFC 7047, section 5.2), and reads its results.
//!
//! The server reports a failed transaction as a successful call, so every reply must go through
//! [`check`].

use serde_json::{Value, json};

use super::{Error, ServerError};

/// The condition that selects the row with this name.
pub(crate) fn named(name: &str) -> Value {
    json!([["name", "==", name]])
}

pub(crate) fn select(table: &str, conditions: Value, columns: &[&str]) -> Value {
    json!({"op": "select", "table": table, "where": conditions, "columns": columns})
}

/// The rest of the transaction can refer to the new row as `["named-uuid", name]`.
pub(crate) fn insert(table: &str, name: &str, row: Value) -> Value {
    json!({"op": "insert", "table": table, "uuid-name": name, "row": row})
}

pub(crate) fn update(table: &str, conditions: Value, row: Value) -> Value {
    json!({"op": "update", "table": table, "where": conditions, "row": row})
}

pub(crate) fn mutate(table: &str, conditions: Value, mutations: Value) -> Value {
    json!({"op": "mutate", "table": table, "where": conditions, "mutations": mutations})
}

/// The failure among `results`, if there is one.
pub(super) fn check(operations: &[Value], results: &[Value]) -> Result<(), Error> {
    let failed = results.iter().enumerate().find(|(_, result)| !result["error"].is_null());
    let Some((index, result)) = failed else {
        return Ok(());
    };
    let error = ServerError::read(result);
    // A failure to commit comes as one result too many.
    Err(match operations.get(index) {
        Some(operation) => Error::Operation { index, operation: describe(operation), error },
        None => Error::Commit(error),
    })
}

/// Whether the operations could change the database.
pub(super) fn writes(operations: &[Value]) -> bool {
    let reads = |operation: &Value| matches!(operation["op"].as_str(), Some("select" | "wait"));
    !operations.iter().all(reads)
}

fn describe(operation: &Value) -> String {
    let kind = operation["op"].as_str().unwrap_or("malformed");
    match operation["table"].as_str() {
        Some(table) => format!("{kind} on {table}"),
        None => kind.to_owned(),
    }
}
