//! Reads the API server's answer out of a failed request's error.
//!
//! An error has a [`Status`] only if the server answered, so a lost connection never passes for a refusal.

use kube::core::Status;

/// The server's answer, if it gave one.
pub fn status(error: &anyhow::Error) -> Option<&Status> {
    let kube::Error::Api(status) = error.downcast_ref()? else { return None };
    Some(status)
}

pub fn code<T>(outcome: &anyhow::Result<T>) -> Option<u16> {
    Some(status(outcome.as_ref().err()?)?.code)
}

/// Turns a refusal with this HTTP status into `None`, as when an object is gone already (404) or
/// another writer was first (409).
pub fn tolerate<T>(code: u16, outcome: kube::Result<T>) -> kube::Result<Option<T>> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == code => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub fn describe(error: &anyhow::Error) -> String {
    match status(error) {
        Some(status) => format!("{} (status {})", status.message, status.code),
        None => error.root_cause().to_string(),
    }
}
