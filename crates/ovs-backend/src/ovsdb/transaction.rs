//! Reads a transaction's results. The server reports a failed one as a successful call.

use serde_json::Value;

use super::{Error, ServerError};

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
