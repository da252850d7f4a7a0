//! What a failed request says.

use kube::core::Status;

/// The server's answer, if it gave one.
pub fn status(error: &anyhow::Error) -> Option<&Status> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status),
        _ => None,
    }
}

pub fn code<T>(outcome: &anyhow::Result<T>) -> Option<u16> {
    Some(status(outcome.as_ref().err()?)?.code)
}

pub fn describe(error: &anyhow::Error) -> String {
    match status(error) {
        Some(status) => format!("{} (status {})", status.message, status.code),
        None => error.root_cause().to_string(),
    }
}
